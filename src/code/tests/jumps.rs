//! Where indirect jumps go.

use super::program::Program;

/// Follows a jump through the four-entry table, with `before` ahead of it.
fn switch_after(before: &str) -> String {
    Program::x86(&format!(
        "f:      {before}
        .Ljump:  ff 24 c5 abs32=.Ltable   # jmp *table(,%rax,8)
        .L0:     ff c0                    # inc %eax
        .L1:     ff c0
        .L2:     ff c0
        .L3:     ff c0
        .Lout:   c3
        .rodata
        .Ltable: abs64=.L0 abs64=.L1 abs64=.L2 abs64=.L3"
    ))
    .after(".Ljump")
}

const BOUNDED: &str = ".L0 .L1";
const UNBOUNDED: &str = ".L0 .L1 .L2 .L3";

#[test]
fn a_range_check_gives_the_length_of_a_table() {
    // cmp $1,%eax; ja out
    assert_eq!(switch_after("83 f8 01  77 rel8=.Lout"), BOUNDED);
}

#[test]
fn a_range_check_of_a_copy_counts() {
    // cmp $1,%edi; mov %edi,%eax; ja out
    assert_eq!(switch_after("83 ff 01  89 f8  77 rel8=.Lout"), BOUNDED);
}

#[test]
fn a_range_check_in_memory_counts() {
    // cmpl $1,(%rdi); ja out; mov (%rdi),%eax
    assert_eq!(switch_after("83 3f 01  77 rel8=.Lout  8b 07"), BOUNDED);
    // The same, with mov %esi,8(%rdi) before the branch.
    assert_eq!(switch_after("83 3f 01  89 77 08  77 rel8=.Lout  8b 07"), BOUNDED);
}

#[test]
fn a_range_check_of_another_value_does_not_count() {
    // cmp $1,%eax; mov %esi,%eax; ja out
    assert_eq!(switch_after("83 f8 01  89 f0  77 rel8=.Lout"), UNBOUNDED);
    // cmpl $1,(%rdi); mov %rsi,%rdi; ja out; mov (%rdi),%eax
    assert_eq!(switch_after("83 3f 01  48 89 f7  77 rel8=.Lout  8b 07"), UNBOUNDED);
    // cmpl $1,(%rdi); mov %esi,(%rdi); ja out; mov (%rdi),%eax
    assert_eq!(switch_after("83 3f 01  89 37  77 rel8=.Lout  8b 07"), UNBOUNDED);
    // mov (%rdi),%ecx; mov %rsi,%rdi; cmp $1,%ecx; ja out; mov (%rdi),%eax
    assert_eq!(switch_after("8b 0f  48 89 f7  83 f9 01  77 rel8=.Lout  8b 07"), UNBOUNDED);
    // mov (%rdi),%eax; mov %rsi,%rdi; cmpl $1,(%rdi); ja out
    assert_eq!(switch_after("8b 07  48 89 f7  83 3f 01  77 rel8=.Lout"), UNBOUNDED);
}

#[test]
fn a_range_check_of_a_stack_slot_lasts_until_something_may_write_to_it() {
    // cmpl $1,8(%rsp); ja out; ...; mov 8(%rsp),%eax
    let with = |between: &str| switch_after(&format!("83 7c 24 08 01  77 rel8=.Lout  {between}  8b 44 24 08"));
    // mov %esi,16(%rsp)
    assert_eq!(with("89 74 24 10"), BOUNDED);
    // lea 8(%rsp),%rdi; call change
    assert_eq!(with("48 8d 7c 24 08  e8 rel32=change"), UNBOUNDED);
    // addl $2,8(%rsp)
    assert_eq!(with("83 44 24 08 02"), UNBOUNDED);
    // lea 8(%rsp),%rdi; mov %esi,(%rdi)
    assert_eq!(with("48 8d 7c 24 08  89 37"), UNBOUNDED);
}

#[test]
fn a_callee_may_put_another_label_in_a_stack_slot() {
    let program = Program::x86(
        "f:      48 8d 05 rel32=.L0  50         # lea L0(%rip),%rax; push %rax
                 48 89 e7  48 8d 35 rel32=.L1   # mov %rsp,%rdi; lea L1(%rip),%rsi
                 e8 rel32=change
                 48 8b 04 24                    # mov (%rsp),%rax
        .Ljump:  ff e0
        .L0:     ff c0
        .L1:     5a c3",
    );
    assert_eq!(program.after(".Ljump"), ".L0 .L1");
}

#[test]
fn a_cold_part_may_come_back_behind_the_range_check() {
    let coming_back_to = |label: &str| {
        let program = Program::x86(&format!(
            "f:      83 f8 01  77 rel8=f.cold
            .Ljump:  ff 24 c5 abs32=.Ltable
            .L0:     ff c0
            .L1:     ff c0
            .L2:     ff c0
            .L3:     c3
            f.cold:  e8 rel32=choose  eb rel8={label}
            .rodata
            .Ltable: abs64=.L0 abs64=.L1 abs64=.L2 abs64=.L3"
        ));
        program.after(".Ljump")
    };
    assert_eq!(coming_back_to(".Ljump"), UNBOUNDED);
    assert_eq!(coming_back_to(".L3"), BOUNDED);
}

#[test]
fn a_mask_limits_a_table_of_distances() {
    let program = Program::x86(
        "f:      83 e7 01                 # and $1,%edi
                 48 8d 15 rel32=.Ltable   # lea table(%rip),%rdx
                 48 63 04 ba  48 01 d0    # movslq (%rdx,%rdi,4),%rax; add %rdx,%rax
        .Ljump:  ff e0
        .L0:     ff c0
        .L1:     ff c0
        .L2:     c3
        .rodata
        .Ltable: from32=.L0 from32=.L1 from32=.L2",
    );
    assert_eq!(program.after(".Ljump"), ".L0 .L1");
}

#[test]
fn a_table_is_followed_through_the_stack() {
    let program = Program::x86(
        "f:      48 8d 05 rel32=.Ltable   # lea table(%rip),%rax
                 50  31 c0  5a            # push %rax; xor %eax,%eax; pop %rdx
                 48 63 04 ba  48 01 d0
        .Ljump:  ff e0
        .L0:     ff c0
        .L1:     c3
        .rodata
        .Ltable: from32=.L0 from32=.L1",
    );
    assert_eq!(program.after(".Ljump"), ".L0 .L1");
}

#[test]
fn a_table_with_no_range_check_ends_where_a_counted_one_starts() {
    let program = Program::x86(
        "f:      ff 24 fd abs32=.Lfirst
        .L0:     ff c0
        .L1:     83 fe 01  77 rel8=.L3
        .Lnext:  ff 24 f5 abs32=.Lsecond
        .L2:     ff c0
        .L3:     c3
        .rodata
        .Lfirst:  abs64=.L0 abs64=.L1
        .Lsecond: abs64=.L2 abs64=.L3",
    );
    assert_eq!((program.after("f"), program.after(".Lnext")), (".L0 .L1".into(), ".L2 .L3".into()));
}

/// Each jump finds the table's address only through the edges of the jump before it.
#[test]
fn a_chain_of_jumps_is_followed_to_its_end() {
    const LENGTH: usize = 40;
    let mut code = String::from("f: 48 8d 1d rel32=.Ltable\n");
    let mut table = String::from(".rodata .Ltable:");
    for link in 0..LENGTH {
        // jmp *8*link(%rbx)
        code += &format!(".L{link}: ff a3 {:08x}\n", 8 * link);
        table += &format!(" abs64=.L{}", link + 1);
    }
    let program = Program::x86(&format!("{code} .L{LENGTH}: c3\n {table}"));
    assert_eq!(program.after(&format!(".L{}", LENGTH - 1)), format!(".L{LENGTH}"));
}

#[test]
fn every_handler_of_a_threaded_interpreter_leads_to_all() {
    // movzbl (%rdi),%eax; add $1,%rdi; jmp *(%rbx,%rax,8)
    const DISPATCH: &str = "0f b6 07  48 83 c7 01  ff 24 c3";
    let handlers: Vec<String> = (0..30).map(|number| format!(".L{number}")).collect();
    let code: String = handlers.iter().map(|handler| format!("{handler}: {DISPATCH}\n")).collect();
    let table: String = handlers.iter().map(|handler| format!("abs64={handler} ")).collect();
    let program = Program::x86(&format!("f: 48 8d 1d rel32=.Ltable {DISPATCH}\n {code} .rodata .Ltable: {table}"));
    for handler in &handlers {
        assert_eq!(program.after(handler), handlers.join(" "));
    }
}

#[test]
fn a_pointer_may_lead_to_any_label_whose_address_is_taken() {
    let program = Program::x86(
        "f:      53  48 8d 05 rel32=.L1   # push %rbx; lea L1(%rip),%rax
        .Ljump:  ff 27                    # jmp *(%rdi)
        .L0:     ff c0
        .L1:     5b c3
        .rodata  abs64=.L0",
    );
    assert_eq!(program.after(".Ljump"), ".L0 .L1");
}

#[test]
fn code_that_nothing_leads_to_opens_a_jump_with_no_range_check() {
    let program = Program::x86(
        "f:      ff 24 fd abs32=.Ltable
        .L0:     c3
        .Lorphan: ff c0 c3
        .rodata
        .Ltable: abs64=.L0",
    );
    assert_eq!(program.after("f"), ".L0 open");
}

#[test]
fn a_table_that_no_jump_explains_goes_to_the_jump_that_lost_track() {
    let program = Program::x86(
        "f:      48 8d 15 rel32=.Ltable  48 63 04 ba  48 01 d0
                 48 91  ff e1             # xchg %rax,%rcx; jmp *%rcx
        .L0:     c3
        .rodata
        .Ltable: from32=.L0",
    );
    assert_eq!((program.after("f"), program.tail_calls()), (".L0 open".into(), String::new()));
}

/// `between` runs while the table's address is in `d10`.
fn switch_with_parked_table(between: &str) -> String {
    Program::aarch64(&format!(
        "f:      @275=.Ltable 90000009  @277=.Ltable 91000129   # adrp x9, table; add x9, x9, :lo12:table
                 9e67012a  d2800009       # fmov d10, x9; mov x9, 0
                 {between}
                 9e660149  38604920       # fmov x9, d10; ldrb w0, [x9, w0, uxtw]
                 10000061  8b208820       # adr x1, L0; add x0, x1, w0, sxtb 2
        .Ljump:  d61f0000                 # br x0
        .L0:     11000442                 # add w2, w2, 1
        .L1:     d65f03c0                 # ret
        .rodata
        .Ltable: 00 01"
    ))
    .after(".Ljump")
}

#[test]
fn a_table_is_followed_through_a_floating_point_register() {
    assert_eq!(switch_with_parked_table(""), ".L0 .L1");
    // fadd d11, d0, d1; mov x10, 0
    assert_eq!(switch_with_parked_table("1e61280b d280000a"), ".L0 .L1");
    // fadd d10, d0, d1
    assert!(switch_with_parked_table("1e61280a").ends_with("open"));
    // ldr q10, [x3]
    assert!(switch_with_parked_table("3dc0006a").ends_with("open"));
}

#[test]
fn a_jump_takes_over_what_the_search_for_an_earlier_one_found() {
    // The second jump's search meets the first one's at the first `jz`, and has another value from before that.
    let program = Program::x86(
        "f:       48 8d 05 rel32=.L0       # lea L0(%rip),%rax
                  74 rel8=.Llater
        .Lfirst:  ff e0
        .Llater:  74 rel8=.Lsecond
                  48 8d 05 rel32=.L1
        .Lsecond: ff e0
        .L0:      ff c0
        .L1:      c3",
    );
    assert_eq!([program.after(".Lfirst"), program.after(".Lsecond")], [".L0", ".L0 .L1"]);
}
