//! Lines that the tools wrote, and for the kernel's other CPUs, lines in the formats of its source.

use super::*;

/// All that the last line says, in a few words.
fn read(lines: &str) -> String {
    let mut parser = Parser::default();
    let line = lines.split('\n').map(|line| parser.read(line)).last().unwrap();
    let Some(frame) = line.frame() else { return format!("{line:x?}") };
    let mut parts = Vec::new();
    parts.extend(frame.module.map(|module| match module {
        ModuleName::File(path) => format!("in {path}"),
        other => format!("{other:?}"),
    }));
    parts.extend(frame.build_id.map(|id| format!("id {id}")));
    parts.extend(frame.number.map(|number| match number {
        Number::LinkTime(address) => format!("link {address}"),
        Number::RunTime(address) => format!("run {address}"),
        Number::Listed(address) => format!("listed {address}"),
        Number::FileOffset(offset) => format!("offset {offset:#x}"),
        Number::InMapping { address, start, size } => format!("run {address} of {start}+{size:#x}"),
    }));
    parts.extend(frame.symbol.map(|symbol| symbol.name.to_owned()));
    parts.extend(frame.symbol.and_then(|symbol| symbol.offset).map(|offset| format!("+{offset:#x}")));
    parts.extend(frame.symbol.and_then(|symbol| symbol.size).map(|size| format!("/{size:#x}")));
    parts.extend(frame.source.map(|source| format!("at {source}")));
    parts.extend(frame.is_return.then(|| "return".to_owned()));
    parts.join("; ")
}

#[track_caller]
fn assert_read(cases: &[(&str, &str)]) {
    for (lines, expected) in cases {
        assert_eq!(read(lines), *expected, "{lines}");
    }
}

#[test]
fn perf_samples() {
    assert_read(&[
        (
            "             app 12104  3171.921869:    1000000 cpu-clock:      55c29923fa6f V::operator++0x21 (/tmp/app)",
            "in /tmp/app; run 0x55c29923fa6f; V::operator+; +0x21",
        ),
        ("     55c29923fabc V::operator()", "run 0x55c29923fabc; V::operator()"),
        ("     55c29923fa6f (/tmp/my app (deleted))", "in /tmp/my app; run 0x55c29923fa6f"),
        ("              dd      55c29923fa6f add+0x21", "run 0x55c29923fa6f; add; +0x21"),
        (
            "12104      55c29923f6dd (anonymous namespace)::f+0x13",
            "run 0x55c29923f6dd; (anonymous namespace)::f; +0x13",
        ),
        ("cpu-clock:      55c29923fa6f both<int, long>", "run 0x55c29923fa6f; both<int, long>"),
        (
            "dd 2075 [001] 1658.730935: 250000 cpu-clock:u:  1139 crash+0x4 (/bin/dd)",
            "in /bin/dd; run 0x1139; crash; +0x4",
        ),
        ("dd 2075  1658.730935:  1139 [unknown]", "run 0x1139"),
        ("55d0c8a01169 work+0x30 (/tmp/app+0x169)", "in /tmp/app; offset 0x169; work; +0x30"),
        ("     55c29923f6f8 work+0x2e (/tmp/app)\n  shop.cc:8", "Remark"),
        ("app 12206  3174.850357:    5000000 cpu-clock: ", "Remark"),
        (
            " app 12104  3171.868699: PERF_RECORD_MMAP2 12104/12104: [0x7f616f91c000(0x2000) @ 0 00:00 0 0]: r-xp [vdso]",
            "Remark",
        ),
    ]);
}

#[test]
fn perf_call_chains() {
    let leaf = "\t            26f8 hidden+0x2e (/tmp/app)";
    let kernel = "\tffffffff81000cb2 asm_exc_page_fault+0x22 ([kernel.kallsyms])";
    assert_read(&[
        (leaf, "in /tmp/app; offset 0x26f8; hidden; +0x2e"),
        (kernel, "Kernel; run 0xffffffff81000cb2; asm_exc_page_fault; +0x22"),
        (&format!("{leaf}\n  shop.cc:8\n\t            281a main+0x45"), "offset 0x281a; main; +0x45; return"),
        (&format!("{leaf}\n\n\t            281a"), "offset 0x281a"),
        (&format!("{kernel}\n{leaf}"), "in /tmp/app; offset 0x26f8; hidden; +0x2e"),
        (&format!("\t            26f8 mix+0x2e (inlined)\n{leaf}"), "in /tmp/app; offset 0x26f8; hidden; +0x2e"),
        ("\t              10 [unknown] ([unknown])", "in [unknown]; offset 0x10"),
    ]);
}

#[test]
fn glibc_backtraces() {
    assert_read(&[
        ("./app(+0x3727)[0x55c28596d727]", "in ./app; link 0x3727; return"),
        ("Dec 03 06:21:54 host app[7]: ./app(+0x3727) [0x55c28596d727]", "in ./app; link 0x3727; return"),
        ("./app(_Z4boomPii+0x26) [0x407313]", "in ./app; run 0x407313; _Z4boomPii; +0x26; return"),
        ("./app[0x401313]", "in ./app; link 0x401313; return"),
        ("./app() [0x401313]", "in ./app; link 0x401313; return"),
        ("[0x401fb3]", "run 0x401fb3; return"),
    ]);
}

#[test]
fn sanitizers() {
    assert_read(&[
        ("==1==ERROR: AddressSanitizer: SEGV on unknown address 0x0 (pc 0x1139 bp 0x7ffc sp 0x7ffc T0)", "run 0x1139"),
        ("    #0 0x560542de9835 in boom(int*) /tmp/m.c:1:20", "run 0x560542de9835; boom(int*); at /tmp/m.c:1"),
        (
            "    #4 0x560542d01360 in _start (/tmp/a (1)+0x2d360) (BuildId: c7b6)",
            "in /tmp/a (1); id c7b6; link 0x2d360",
        ),
        ("    #1 0x563bc44f01b6  (/tmp/a+0x11b6)", "in /tmp/a; link 0x11b6"),
        ("    #1 main /tmp/m.c:1 (a+0x11bd)", "in a; link 0x11bd"),
        ("SUMMARY: AddressSanitizer: SEGV (/tmp/a+0x11a0) ", "in /tmp/a; link 0x11a0"),
        ("(/usr/bin/app+0x1169)", "in /usr/bin/app; link 0x1169"),
    ]);
}

#[test]
fn gdb_and_rust() {
    assert_read(&[
        ("#0  0x0000555555557791 in boom (p=0x0) at shop.cc:11", "run 0x555555557791; boom; at shop.cc:11"),
        ("#1  0x0000000000001169 in work ()", "run 0x1169; work; return"),
        ("#12 0x00007ffff7a4624a in ?? () from /lib/libc.so.6", "in /lib/libc.so.6; run 0x7ffff7a4624a; return"),
        ("#1  <signal handler called>\n#2  0x0000000000001169 in work ()", "run 0x1169; work"),
        ("0x0000555555557791 in boom (p=0x0, n=3) at shop.cc:11", "run 0x555555557791; boom; at shop.cc:11"),
        ("=> 0x555555557791 <_Z4boomPii+144>:\tmovl   $0x1,(%rax)", "run 0x555555557791; _Z4boomPii; +0x90"),
        ("   0x0000555555557714 <+19>:\tjne    0x55555555778d <_Z4boomPii+140>", "run 0x555555557714"),
        ("rip            0x1139      0x1139 <boom(int*, int)+144>", "run 0x1139; boom(int*, int); +0x90"),
        ("$1 = (void (*)(void)) 0x1139 <main>", "run 0x1139; main; +0x0"),
        ("$2 = 0x555555557791", "run 0x555555557791"),
        (
            "  15:     0x56171ff2bada - r::main::h086b0cfd890a8ea9",
            "run 0x56171ff2bada; r::main::h086b0cfd890a8ea9; return",
        ),
    ]);
}

#[test]
fn the_kernel() {
    assert_read(&[
        (
            "[ 1805.009078] app[20732]: segfault at 5573c3609291 ip 00005573436062c4 sp 00007fff560220f0 error 4 in \
             app[12c4,557343606000+1000] likely on CPU 1 (core 1, socket 0)",
            "in app; offset 0x12c4",
        ),
        (
            "traps: app[123] trap divide error ip:401136 sp:7ffc5a3b1000 error:0 in app[401000+1000]",
            "in app; run 0x401136 of 0x401000+0x1000",
        ),
        ("segfault at 0 ip 0000000000001169", "run 0x1169"),
        ("[  12.345678] RIP: 0033:0x401136", "run 0x401136"),
        ("Dec 03 06:21:54 host kernel: RIP: 0010:probe+0x9/0x20 [shop]", "KernelModule(\"shop\"); probe; +0x9; /0x20"),
        ("<4>[    1.2345][  T123]  ? probe+0x9/0x20", "NoKernelModule; probe; +0x9; /0x20; return"),
        (" probe.cold+0x9/0x20 [shop 8d5e]", "KernelModule(\"shop\"); id 8d5e; probe.cold; +0x9; /0x20; return"),
        ("[Thu Dec  3 06:21:54 2026] pc : probe+0x9/0x20", "NoKernelModule; probe; +0x9; /0x20"),
        ("lr : probe+0x9/0x20", "NoKernelModule; probe; +0x9; /0x20; return"),
        ("[<0000000000001139>] dump", "run 0x1139; return"),
    ]);
}

#[test]
fn qemu_and_listings() {
    assert_read(&[
        (
            "Trace 0: 0x7fcef8a3ffc0 [0000000001009b31/0000005500000714/00000001/00000201] main",
            "run 0x5500000714; main",
        ),
        (
            "end_code    0x00000055000008c8\nstart_code  0x0000005500000000",
            "ProgramCode(Address(5500000000)..Address(55000008c8))",
        ),
        ("0000000000001139 T main", "listed 0x1139"),
        ("00001139 0000000b t ns::work(int, int)", "listed 0x1139"),
        ("0000000000001139 <main>:", "listed 0x1139"),
        ("    1139:\t55\tpush %rbp", "listed 0x1139"),
        ("    1139: 55          \tpushq\t%rbp", "listed 0x1139"),
        ("1169:  mov ...", "listed 0x1169"),
        ("\u{feff}0X1139\r", "run 0x1139"),
        ("add::up+0x4", "add::up; +0x4"),
    ]);
}

#[test]
fn other_text_has_no_address() {
    for line in [
        "main",
        "+1139",
        "0x",
        "the bad add",
        "1100 bytes in",
        "1200 items",
        "[ 1.139] 1139",
        "Dec 12 the order feed was 0x1130 bytes",
        "Dec:  1139",
        "total:                 1139",
        "wrote the buffer [0x1139]",
        "0x1139 bytes were lost",
        "#0  add (done=0x1139 <other>) at m.c:2",
        "   1: r::main",
        "rax = 0x0000000000001139  rbx = 0x00007fffab109698",
    ] {
        assert_eq!(read(line), "Unknown", "{line}");
    }
}

#[test]
fn a_line_that_is_cut_anywhere_is_still_read_safely() {
    let lines =
        "\t            26f8 é+0x2e (/é)|#1 0x1 in é (/é+0x1) (BuildId: é)|<4>[1.2][é] é+0x1/0x2 [é]|$1 = (é) 0x1 <é+1>";
    for line in lines.split('|') {
        assert!(Parser::default().read(line).frame().is_some(), "{line}");
        for (cut, _) in line.char_indices() {
            read(&line[..cut]);
            read(&line[cut..]);
        }
    }
}
