//! Which bytes are instructions.

use super::program::Program;

#[test]
fn what_an_instruction_loads_is_data() {
    let program = Program::x86(
        "f:       8b 05 rel32=.Lvalue  eb rel8=.Lnext   # mov value(%rip),%eax; jmp next
        .Lvalue:  e8 01 02 03                           # the start of a call, were it code
        .Lnext:   c3",
    );
    assert_eq!((program.data(), program.block_starts()), (".Lvalue .Lnext".into(), "f .Lnext".into()));
}

#[test]
fn both_words_of_a_double_literal_are_data() {
    // vldr d0,[pc] and ldrd r0,r1,[pc], each before bx lr. The literal's second word reads as bx lr too.
    for load in ["ed9f0b00", "e1cf00d0"] {
        let program = Program::arm(&format!("f: {load} e12fff1e   .Lvalue: 3ff00000 e12fff1e   g: e12fff1e"));
        assert_eq!((program.data(), program.block_starts()), (".Lvalue g".into(), "f g".into()));
    }
}

#[test]
fn a_table_among_the_code_is_data_and_its_targets_are_code() {
    let program = Program::x86(
        "f:      83 ff 01  77 rel8=.L1
        .Ljump:  ff 24 fd abs32=.Ltable
        .Ltable: abs64=.L0 abs64=.L1
        .L0:     ff c0
        .L1:     c3",
    );
    assert_eq!((program.data(), program.after(".Ljump")), (".Ltable .L0".into(), ".L0 .L1".into()));
}

#[test]
fn nameless_bytes_are_code_if_they_decode_and_end_well() {
    assert_eq!(Program::x86("f: c3   ?code: 31 c0 c3   g: c3").block_starts(), "f ?code g");
    assert_eq!(Program::x86("f: c3   ?text: 6c 6f 6c   g: c3").data(), "?text g");
}

#[test]
fn a_function_that_does_not_decode_is_uncovered() {
    assert_eq!(Program::x86("f: 31 c0 06 c3   g: c3").uncovered(), "f g");
}

#[test]
fn a_type_hash_is_data_whatever_it_decodes_as() {
    // The signature takes two bytes of the hash as a displacement, and the rest reads as `pop %rbx; ret`.
    let program = Program::x86("f: c3   ?hash: c105cafe 01 02 5b c3   g: c3");
    assert_eq!((program.data(), program.block_starts()), ("?hash g".into(), "f g".into()));
}

#[test]
fn code_for_32_bit_mode_is_uncovered() {
    // mov word,%ecx, whose absolute address would be a distance in 64-bit mode.
    assert_eq!(Program::x86("f: 8b 0d abs32=.Lword c3   g: c3   .rodata .Lword: 00").uncovered(), "f g");
    // dec %ecx; call g
    assert_eq!(Program::x86("f: 49 e8 rel32=g c3   g: c3").uncovered(), "f g");
}

#[test]
fn a_branch_that_a_linker_padded_is_code() {
    assert_eq!(Program::x86("f: 66 66 48 e8 rel32=g  40 e8 rel32=g  67 e8 rel32=g c3   g: c3").uncovered(), "");
}
