//! Tail calls, and the other edges that leave a function.

use super::program::Program;

#[test]
fn a_jump_to_another_function_is_a_tail_call_and_no_edge() {
    let program = Program::x86("f: e9 rel32=g   g: c3");
    assert_eq!((program.tail_calls(), program.after("f")), ("f".into(), String::new()));
}

#[test]
fn a_jump_to_a_cold_part_is_an_edge_and_no_tail_call() {
    let program = Program::x86("f: e9 rel32=f.cold   f.cold: c3");
    assert_eq!((program.tail_calls(), program.after("f")), (String::new(), "f.cold".into()));
}

#[test]
fn a_jump_through_a_pointer_is_a_tail_call_only_once_the_frame_is_gone() {
    let program = Program::x86(
        "f:      53  85 f6  74 rel8=.Lpop   # push %rbx; test %esi,%esi; jz pop
        .Lkept:  ff e7                      # jmp *%rdi
        .Lpop:   5b
        .Lgone:  ff e7",
    );
    assert_eq!((program.tail_calls(), program.after(".Lkept")), (".Lgone".into(), "open".into()));
}

#[test]
fn leave_releases_the_frame() {
    // push %rbp; mov %rsp,%rbp; sub %rsi,%rsp; leave; jmp *%rdi
    assert_eq!(Program::x86("f: 55  48 89 e5  48 29 f4  c9  .Ljump: ff e7").tail_calls(), ".Ljump");
}

#[test]
fn a_function_may_run_through_padding_into_the_next() {
    let program = Program::x86("f: ff c0   ?padding: 90 90   g: c3");
    assert_eq!((program.after("f"), program.after("?padding")), ("?padding".into(), "g".into()));
}

#[test]
fn a_jump_to_the_return_thunk_is_a_return() {
    assert_eq!(Program::x86("f: e9 rel32=__x86_return_thunk").tail_calls(), "");
}

#[test]
fn alignment_after_a_jump_is_in_no_block() {
    let program = Program::x86("f: eb rel8=.Lnext   .Lpadding: 0f 1f 00   .Lnext: c3");
    assert_eq!((program.block_starts(), program.after(".Lpadding")), ("f .Lnext".into(), "no block".into()));
}

#[test]
fn a_jump_over_a_prefix_starts_a_block_inside_the_instruction() {
    // jz past; lock incl (%rdi)
    assert_eq!(Program::x86("f: 74 rel8=.Lpast   .Llock: f0   .Lpast: ff 07  c3").block_starts(), "f .Llock .Lpast");
}
