//! Calls that never return.

use super::program::Program;

/// Whether a call of `g`, which `functions` define or import, is believed to come back.
fn g_returns(functions: &str) -> bool {
    let program = Program::x86(&format!("f: 74 rel8=.Lnext   .Lcall: e8 rel32=g   .Lnext: c3   {functions}"));
    program.after(".Lcall") == ".Lnext"
}

#[test]
fn only_an_import_with_a_contract_never_returns() {
    assert!(!g_returns("g: e8 rel32=abort c3"));
    assert!(!g_returns("g: e8 rel32=_ZSt20__throw_length_errorPKc c3"));
    assert!(g_returns("g: e8 rel32=errx c3"));
    assert!(g_returns(""));
}

#[test]
fn a_function_with_a_well_known_name_is_judged_by_its_code() {
    assert!(g_returns("g: e8 rel32=exit c3   exit: c3"));
    assert!(!g_returns("g: e8 rel32=longjmp c3   longjmp: 48 89 fc ff e6"));
}

#[test]
fn one_path_to_a_return_is_enough() {
    assert!(g_returns("g: 74 rel8=.Lout  e8 rel32=abort  .Lout: c3"));
    assert!(!g_returns("g: 74 rel8=.Lout  e8 rel32=abort  .Lout: e8 rel32=exit c3"));
}

#[test]
fn it_passes_along_calls_tail_calls_and_cold_parts() {
    assert!(!g_returns("g: e9 rel32=h   h: e9 rel32=h.cold   h.cold: e9 rel32=abort"));
    assert!(g_returns("g: e9 rel32=g.cold  .Lback: c3   g.cold: e9 rel32=.Lback"));
}

#[test]
fn recursion_returns_only_if_something_ends_it() {
    assert!(!g_returns("g: e8 rel32=h c3   h: e8 rel32=g c3"));
    assert!(g_returns("g: e8 rel32=h c3   h: 74 rel8=.Lout  e8 rel32=g  .Lout: c3"));
}

#[test]
fn an_endless_loop_and_a_last_trap_never_return() {
    assert!(!g_returns("g: f4 eb rel8=g"));
    assert!(!g_returns("g: 0f 0b"));
}

#[test]
fn control_may_go_on_after_a_trap() {
    assert!(g_returns("g: f4 c3"));
}

#[test]
fn whatever_is_unknown_may_return() {
    // A jump through a pointer, with and without a frame.
    assert!(g_returns("g: ff e7"));
    assert!(g_returns("g: 53 ff e7"));
    // Running off the end, after a call that may return.
    assert!(g_returns("g: e8 rel32=puts   h: c3"));
    // Code that nothing is known to lead to.
    assert!(g_returns("g: e9 rel32=abort  ff c0 c3"));
    // A label that another function may jump to.
    assert!(g_returns("g: 48 8d 3d rel32=.Lresume  e8 rel32=abort  .Lresume: c3"));
    // A definition that the link may replace.
    assert!(g_returns("g: e8 rel32=weak_handler c3   weak_handler: eb rel8=weak_handler"));
}

#[test]
fn a_retpoline_returns_although_its_call_does_not() {
    // call set; spin: pause; jmp spin; set: lea 8(%rsp),%rsp; ret
    assert!(g_returns("g: e8 rel32=.Lset  .Lspin: f3 90 eb rel8=.Lspin  .Lset: 48 8d 64 24 08 c3"));
}

#[test]
fn every_case_of_a_switch_counts() {
    let switch = |last_case: &str| {
        format!(
            "g: 83 ff 01  77 rel8=.L0  48 8d 15 rel32=.Ltable  48 63 04 ba  48 01 d0  ff e0
            .L0: e8 rel32=abort   .L1: {last_case}   .rodata .Ltable: from32=.L0 from32=.L1"
        )
    };
    assert!(g_returns(&switch("c3")));
    assert!(!g_returns(&switch("e8 rel32=exit")));
}

#[test]
fn the_code_after_the_call_is_a_block_of_its_own() {
    let program = Program::x86("f: e8 rel32=abort   .Ldead: 90 e8 rel32=exit   .Ldeader: 74 rel8=f   .Lend: c3");
    assert_eq!(program.block_starts(), "f .Ldead .Ldeader .Lend");
    assert_eq!([program.after("f"), program.after(".Ldead"), program.after(".Ldeader")], ["", "", "f .Lend"]);
}

#[test]
fn alignment_after_the_call_is_in_no_block() {
    let program = Program::x86("f: 74 rel8=.Lnext   .Lcall: e8 rel32=abort   .Lpadding: 0f 1f 00   .Lnext: c3");
    assert_eq!([program.after(".Lcall"), program.after(".Lpadding")], ["", "no block"]);
}
