//! Control flow that is easy to misread, each case in a few lines. Labels in the source say what is right.

use std::collections::BTreeSet;

use crate::fixtures::{compile_program, decoded_toolchains, old_and_new_linkers};
use crate::support::{CLANG, Cpu, GCC, Linker, Map, Scratch, Toolchain, objdump, scenario};

/// A program of assembly, with the addresses of its labels.
struct Assembled {
    map: Map,
    labels: std::collections::BTreeMap<String, std::ops::Range<u64>>,
}

impl Assembled {
    /// `body` is the function `start`, and `rest` follows it.
    #[track_caller]
    fn new(dir: &Scratch, tools: Toolchain, body: &str, rest: &str) -> Assembled {
        let source = format!(".globl start\n.type start, %function\nstart:\n{body}\n.size start, . - start\n{rest}\n");
        tools.compile(dir, "case.s", &source, "-Wa,--noexecstack");
        let map =
            tools.link(dir, "--emit=calls,blocks,fixups --select=exit:start", "-nostdlib -static -Wl,-e,start case.o");
        Assembled { map, labels: objdump::symbols(dir, tools.cpu, "app") }
    }

    fn at(&self, labels: &str) -> BTreeSet<u64> {
        labels.split_whitespace().map(|label| self.labels[label].start).collect()
    }

    /// The successors of the block that holds a label.
    fn after(&self, label: &str) -> BTreeSet<u64> {
        let address = self.labels[label].start;
        let block = self.map.blocks.iter().find(|block| address.wrapping_sub(block.address) < block.size).unwrap();
        assert!(!block.open, "{block:#x?}");
        block.successors.iter().copied().collect()
    }

    fn calls(&self) -> BTreeSet<u64> {
        self.map.calls.iter().map(|call| call.address).collect()
    }
}

scenario!(an_index_that_a_callee_can_change_is_not_constant, on[GCC]);
fn an_index_that_a_callee_can_change_is_not_constant(dir: &Scratch, tools: Toolchain) {
    let body = "sub $24, %rsp; lea table(%rip), %rax; mov %rax, 8(%rsp); movl $1, (%rsp); mov %rsp, %rdi
        called: call other
        mov (%rsp), %ecx; mov 8(%rsp), %rdx; movslq (%rdx,%rcx,4), %rax; add %rdx, %rax
        jump: jmp *%rax
        zero: inc %eax
        one: inc %eax
        two: add $24, %rsp; ret";
    let rest =
        ".type other, @function\nother: ret\n.section .rodata\ntable: .long zero - table, one - table, two - table";
    let case = Assembled::new(dir, tools, body, rest);
    assert_eq!(case.after("jump"), case.at("zero one two"));
    assert_eq!(case.calls(), case.at("called"));
}

scenario!(a_jump_that_nothing_explains_is_open, on[GCC]);
fn a_jump_that_nothing_explains_is_open(dir: &Scratch, tools: Toolchain) {
    let case =
        Assembled::new(dir, tools, "push %rbx; test %esi, %esi; jz 1f; jmp *%rdi; 1: pop %rbx; tail: jmp *%rdi", "");
    let open: Vec<bool> = case.map.blocks.iter().map(|block| block.open).collect();
    assert_eq!((open, case.calls()), (vec![false, true, false], case.at("tail")));
}

scenario!(a_table_is_not_lost_with_its_entry, on[GCC]);
fn a_table_is_not_lost_with_its_entry(dir: &Scratch, tools: Toolchain) {
    let body = "lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; xchg %rax, %rcx; jmp *%rcx
        zero: inc %eax
        one: ret";
    let case = Assembled::new(dir, tools, body, ".section .rodata\ntable: .long zero - table, one - table");
    let jump = &case.map.blocks[0];
    assert!(jump.open && case.calls().is_empty(), "{jump:#x?}");
    assert_eq!(jump.successors.iter().copied().collect::<BTreeSet<_>>(), case.at("zero one"));
}

scenario!(new_registers_are_followed, on[CLANG]);
fn new_registers_are_followed(dir: &Scratch, tools: Toolchain) {
    let body =
        "push2 %rbx, %r16; lea table(%rip), %r20; mov $0, %r12d; movslq (%r20,%r17,4), %r25; add %r20, %r25, %r30
        jump: jmp *%r30
        zero: inc %eax
        one: pop2 %r16, %rbx
        tail: jmp *%r18";
    let case = Assembled::new(dir, tools, body, ".section .rodata\ntable: .long zero - table, one - table");
    assert_eq!((case.after("jump"), case.calls()), (case.at("zero one"), case.at("tail")));
}

scenario!(code_is_told_from_data_by_its_use, on[GCC]);
fn code_is_told_from_data_by_its_use(dir: &Scratch, tools: Toolchain) {
    let body = "push %rbx; mov inside(%rip), %eax; lea step(%rip), %rbx; lea beside(%rip), %rcx
        jump: jmp *%rbx
        inside: .byte 0xe8, 0, 0, 0
        step: call start
        pop %rbx; ret";
    let case = Assembled::new(dir, tools, body, "beside: .long 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6, 0x5a827999");
    assert_eq!((case.after("jump"), case.calls()), (case.at("step"), case.at("step")));
    assert_eq!(case.map.data.iter().map(|data| data.address).collect::<BTreeSet<_>>(), case.at("inside beside"));
}

scenario!(blocks_start_where_only_a_detail_says_so, on[GCC]);
fn blocks_start_where_only_a_detail_says_so(dir: &Scratch, tools: Toolchain) {
    let body = "test %edi, %edi
        skip: jz unlocked
        locked: lock
        unlocked: incl (%rsi)
        inc %eax
        patched: inc %eax; ret";
    let case = Assembled::new(dir, tools, body, ".section patch_sites, \"a\"\n.long patched - .");
    assert_eq!(case.after("skip"), case.at("locked unlocked"));
    assert_eq!(case.after("unlocked"), case.at("patched"));
}

scenario!(every_way_out_is_selected, on[GCC]);
fn every_way_out_is_selected(dir: &Scratch, tools: Toolchain) {
    let body = "test %edi, %edi
        maybe: jz next
        js 1f; jc 2f; jo 3f; call next
        back: ret
        1: through: jmp *%rsi
        2: thunked: jmp __x86_return_thunk
        3: falling: inc %eax";
    let rest = ".type next, @function\nnext: ret\n.globl __x86_return_thunk\n.type __x86_return_thunk, @function\n__x86_return_thunk: ret";
    let case = Assembled::new(dir, tools, body, rest);
    assert_eq!(BTreeSet::from_iter(case.map.addresses("exit")), case.at("maybe back through thunked falling"));
    assert_eq!(case.after("falling"), case.at("next"));
}

scenario!(a_link_register_set_by_hand_makes_a_call, on[Cpu::Arm.gcc(Linker::Bfd)]);
fn a_link_register_set_by_hand_makes_a_call(dir: &Scratch, tools: Toolchain) {
    let body = "push {r4, lr}; mov lr, pc
        called: bx r0
        back: and r3, r0, #8; rsb r3, r3, #4
        jump: add pc, pc, r3
        near: nop; nop
        far: pop {r4, pc}";
    let case = Assembled::new(dir, tools, body, "");
    assert_eq!(case.map.calls.iter().filter_map(|call| call.return_address).collect::<BTreeSet<_>>(), case.at("back"));
    assert_eq!(case.after("jump"), case.at("near far"));
}

scenario!(retpolines_stand_for_what_they_replace, on[GCC]);
fn retpolines_stand_for_what_they_replace(dir: &Scratch, tools: Toolchain) {
    let describe = |flags: &str| {
        compile_program(dir, tools, "machine.c", &format!("-fcf-protection=none -fjump-tables {flags}"));
        // One pattern covers `apply` and `twice`. The first has no return, and a pattern for it alone would draw a warning.
        let map = tools.link(dir, "--emit=calls,blocks --select='return:[at][pw][pi][lc][ye]'", "-shared machine.o");
        let widest = |name: &str| {
            map.blocks.iter().filter(|block| block.function == name).map(|block| block.successors.len()).max()
        };
        let calls = map.calls.iter().filter(|call| call.function == "apply").map(|call| (call.kind.clone(), call.tail));
        (widest("mix"), widest("run_machine"), calls.collect::<Vec<_>>(), map.addresses("return").len())
    };
    let plain = describe("");
    assert!(plain.0 > Some(20) && plain.1 == Some(7) && plain.2 == [("indirect".into(), true)], "{plain:?}");
    assert_eq!(describe("-mindirect-branch=thunk -mindirect-branch-register -mfunction-return=thunk"), plain);
}

scenario!(a_wrapped_call_names_what_runs, on old_and_new_linkers());
fn a_wrapped_call_names_what_runs(dir: &Scratch, tools: Toolchain) {
    let own = "int puts(const char *); void greet(void) { puts(\"greet\"); } int main(void) { greet(); return 0; }";
    tools.compile(dir, "main.c", own, "-O0 -ffunction-sections");
    tools.compile(dir, "wrap.c", "int puts(const char *); void __wrap_greet(void) { puts(\"__wrap_greet\"); }", "");
    let map = tools.link(dir, "--emit=calls", "main.o wrap.o -Wl,--wrap=greet");
    let call = map.calls.iter().find(|call| call.function == "main").unwrap();
    assert_eq!(call.callee, tools.execute(dir, "app").trim_end());
    assert_eq!(
        map.functions
            .iter()
            .filter(|function| function.name.contains("init") && !function.name.contains("lib"))
            .count(),
        1
    );
}

scenario!(real_mode_code_is_uncovered, on[GCC]);
fn real_mode_code_is_uncovered(dir: &Scratch, tools: Toolchain) {
    let source = "__attribute__((noinline)) int half(int x) { return x / 2; } int start(int x) { return half(x) + 3; }";
    tools.compile(dir, "boot.c", source, "-m16 -fno-pic");
    let link = "ldmark-ld --ldmark-linker=ld --ldmark-emit=calls --ldmark-strict -m elf_i386 -e start boot.o -o app";
    dir.attempt(link).assert_refused(&["not covered", "does not decode"]);
}

scenario!(strings_among_the_code_are_data, on [Cpu::Thumb.gcc(Linker::Bfd), GCC]);
fn strings_among_the_code_are_data(dir: &Scratch, tools: Toolchain) {
    dir.write(
        "flash.ld",
        "SECTIONS { .text 0x8000 : { *(.text*) *(.rodata*) } /DISCARD/ : { *(.ARM.exidx* .eh_frame) } }",
    );
    tools.compile(dir, "a.c", "const char *start(void) { return \"of odd size\\n\"; }", "-Os -fno-pic");
    tools.compile(
        dir,
        "b.c",
        "const char *other(int x) { return x ? \"one that is aligned, and long enough for that\" : \"\"; }",
        "-fno-pic",
    );
    let map = tools.link(dir, "--emit=calls", "-nostdlib -static -Wl,--build-id=none,-e,start -T flash.ld a.o b.o");
    assert!(map.uncovered.is_empty() && map.coverage.data > 50, "{:?}", map.coverage);
}

scenario!(an_instruction_written_as_a_number_is_code, on [Cpu::Aarch64.gcc(Linker::Bfd), Cpu::Arm.gcc(Linker::Bfd)]);
fn an_instruction_written_as_a_number_is_code(dir: &Scratch, tools: Toolchain) {
    // Each is a call of the instruction after the next.
    let (call, load, back) = match tools.cpu {
        Cpu::Aarch64 => ("0x94000002", "ldr w0, pool", "ret"),
        _ => ("0xeb000000", "ldr r0, pool", "bx lr"),
    };
    let body = format!("{load}\nspelled: .word {call}\n{back}\n{load}\npool: .word {call}");
    let whole =
        format!(".type whole, %function\nwhole: .word {call}\nwritten: bl start\nafter: .word {call}\n{back}\n{back}");
    let case = Assembled::new(dir, tools, &body, &whole);
    assert_eq!(case.calls(), case.at("spelled whole written after"));
    assert_eq!(case.map.data.iter().map(|data| data.address).collect::<BTreeSet<_>>(), case.at("pool"));
}

scenario!(nothing_falls_into_the_next_sections_data, on[Cpu::Aarch64.gcc(Linker::Bfd)]);
fn nothing_falls_into_the_next_sections_data(dir: &Scratch, tools: Toolchain) {
    let case = Assembled::new(dir, tools, "last: mov x0, x1", ".section .text.table, \"ax\"\n.word 0x428a2f98");
    assert_eq!(case.after("last"), case.at(""));
}

/// The successors of the widest block of `function`, or `None` if a block of it is open.
fn cases_of(map: &Map, function: &str) -> Option<usize> {
    let blocks = map.blocks.iter().filter(|block| block.function == function);
    if blocks.clone().any(|block| block.open) { None } else { blocks.map(|block| block.successors.len()).max() }
}

scenario!(a_switch_with_no_range_check_loses_no_case, on decoded_toolchains());
fn a_switch_with_no_range_check_loses_no_case(dir: &Scratch, tools: Toolchain) {
    let source = r#"volatile int v;
        #define SWITCH(name, n) int name(int x) { switch (x) {                                       \
            case n: v = 1; return 0;       case n + 1: v += 9; return 1;   case n + 2: v *= 7; return 4;  \
            case n + 3: v -= 4; return 9;  case n + 4: v ^= 77; return 16; case n + 5: v <<= 2; return 25; \
            case n + 6: v |= 64; return 36; case n + 7: v &= 33; return 49; default: __builtin_unreachable(); } }
        SWITCH(negative, -2)
        SWITCH(positive, 3)
        int main(void) { return 0; }"#;
    tools.compile(dir, "main.c", source, "");
    let map = tools.link(dir, "--emit=calls,blocks", "main.o");
    for function in ["negative", "positive"] {
        assert!(!map.calls.iter().any(|call| call.function == function && call.tail), "{function}");
        // A compiler may use a tree of comparisons instead.
        assert!(matches!(cases_of(&map, function), None | Some(2 | 8..)), "{function}: {:#x?}", map.blocks);
    }
    assert!(cases_of(&map, "negative").is_some());
}

scenario!(a_case_that_no_table_lists_leaves_the_jump_open, on[GCC]);
fn a_case_that_no_table_lists_leaves_the_jump_open(dir: &Scratch, tools: Toolchain) {
    let body = "lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax
        zero: ret
        two: inc %eax; ret";
    let case = Assembled::new(dir, tools, body, ".section .rodata\ntable: .long zero - table, 1 << 30, two - table");
    assert_eq!(cases_of(&case.map, "start"), None);
}

scenario!(a_tail_call_after_a_goto_with_short_distances, on[GCC]);
fn a_tail_call_after_a_goto_with_short_distances(dir: &Scratch, tools: Toolchain) {
    let body = "movswq table(%rdi,%rdi), %rax; add $one, %rax
        jump: jmp *%rax
        zero: ret
        one: mov (%rsi), %rax
        tail: jmp *%rax";
    let case = Assembled::new(dir, tools, body, ".section .rodata\ntable: .short zero - one, 0, 0x7000");
    assert_eq!(case.after("jump"), case.at("zero one"));
    let last = case.map.blocks.last().unwrap();
    assert!(last.open || case.calls() == case.at("tail"), "{last:#x?}");
}

scenario!(an_alias_that_is_too_short_and_a_long_fill, on[GCC]);
fn an_alias_that_is_too_short_and_a_long_fill(dir: &Scratch, tools: Toolchain) {
    let rest = ".type a_short, @function\n.type long, @function\n.globl a_short\na_short:\nlong: call start; ret
        .size a_short, 1\n.size long, . - long
        .p2align 8\n.type constants, @object\nconstants: .long 0x428a2f98, 0x71374491\n.size constants, 8";
    let case = Assembled::new(dir, tools, "ret", rest);
    assert_eq!(case.calls(), case.at("long"));
    assert_eq!(case.map.data.iter().map(|data| data.address).collect::<BTreeSet<_>>(), case.at("constants"));
}

scenario!(a_table_on_a_path_that_cannot_be_taken_is_passed_over, on[GCC]);
fn a_table_on_a_path_that_cannot_be_taken_is_passed_over(dir: &Scratch, tools: Toolchain) {
    let body = "lea table(%rip), %rbx; test %esi, %esi; jz 1f; lea stray(%rip), %rbx; call other
        1: cmp $1, %edi; ja one; movslq (%rbx,%rdi,4), %rax; lea zero(%rip), %rcx; add %rcx, %rax
        jump: jmp *%rax
        zero: inc %eax
        one: ret";
    let rest = ".type other, @function\nother: inc %eax\ninside: hlt\n.size other, . - other
        .section .rodata\ntable: .long 0, one - zero\nstray: .long 0, inside - zero";
    let case = Assembled::new(dir, tools, body, rest);
    assert_eq!(case.after("jump"), case.at("zero one"));
}

scenario!(a_checked_index_that_is_then_lowered_starts_at_the_table, on[GCC]);
fn a_checked_index_that_is_then_lowered_starts_at_the_table(dir: &Scratch, tools: Toolchain) {
    let body = "cmp $2, %edi; ja one; add $-1, %edi; lea table(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax
        jump: jmp *%rax
        zero: inc %eax
        stray: inc %eax
        one: ret";
    let case = Assembled::new(
        dir,
        tools,
        body,
        ".section .rodata\n.long stray - table\ntable: .long zero - table, one - table",
    );
    assert_eq!(case.after("jump"), case.at("zero one"));
}

scenario!(a_split_function_has_only_its_own_landing_pads, on[CLANG]);
fn a_split_function_has_only_its_own_landing_pads(dir: &Scratch, tools: Toolchain) {
    let source = "#include <cstdio>
        template <int N> __attribute__((noinline)) int f(int x) { if (x == 99) throw N; return x & 1 ? printf(\"%d\", x * N) : x; }
        int main(int n, char **) { try { return f<3>(n) + f<5>(n) + f<7>(n) + f<9>(n + 98); } catch (int) {} }";
    tools.compile(dir, "split.cc", source, "-fbasic-block-sections=all");
    let assembly = dir.run(format!("{} -O2 -fPIC -fbasic-block-sections=all -S split.cc -o -", tools.cxx())).stdout;
    let pads: BTreeSet<&str> = assembly.lines().filter_map(|line| Some(line.split_once("jumps to ")?.1)).collect();
    let map = tools.link(dir, "--emit=blocks", "split.o -lstdc++");
    assert!(!pads.is_empty() && map.uncovered.is_empty());
    assert_eq!(map.blocks.iter().filter(|block| block.landing_pad).count(), pads.len());
}

scenario!(a_mark_in_32_bit_code_gets_no_64_bit_instruction, on[GCC]);
fn a_mark_in_32_bit_code_gets_no_64_bit_instruction(dir: &Scratch, tools: Toolchain) {
    let source = "#include \"ldmark.h\"\n.code32\n.globl start\nstart:
        LDMARK(\"count\")\nincl %eax\nLDMARK(\"load\")\nmovl word, %ecx\nLDMARK(\"stop\")\nhlt\n.data\nword: .long 0\n";
    tools.compile(dir, "boot.S", source, "-Wa,--noexecstack");
    let map = tools.link(dir, "", "-nostdlib -static -Wl,-e,start boot.o");
    assert_eq!(["count", "load", "stop"].map(|name| map.only(name).instruction.as_str()), ["", "", "hlt"]);
}
