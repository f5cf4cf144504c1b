//! x86-64 inputs in which very many things share a name. Each function returns the linker's arguments for its input.

use super::{CLANG, GCC, Scratch};

/// An object of `count` functions, each in a section of its own named `.text`.
pub fn write_sections(dir: &Scratch, count: usize) -> String {
    let section = |n| format!(".section .text,\"ax\",@progbits,unique,{n}\n.globl f{n}\nf{n}: mov ${n}, %eax\nret\n");
    // GNU as takes minutes over so many sections of one name.
    CLANG.compile(dir, "same.s", &(0..count).map(section).collect::<String>(), "-Wa,--noexecstack")
}

/// An archive of `count` members named `same.o`, each with a function of its own.
pub fn write_members(dir: &Scratch, count: usize) -> String {
    const BLANK: &str = "QQQQQQQQ";
    let source = format!(".globl f{BLANK}\nf{BLANK}: ret\n.ascii \"{BLANK}\"\n");
    let template = dir.read(GCC.compile(dir, "same.s", &source, "-Wa,--noexecstack"));
    let blanks: Vec<usize> = memchr::memmem::find_iter(&template, BLANK).collect();
    let mut archive = b"!<arch>\n".to_vec();
    for n in 0..count {
        let mut member = template.clone();
        for &blank in &blanks {
            member[blank..][..BLANK.len()].copy_from_slice(format!("{n:08}").as_bytes());
        }
        archive.extend(format!("{:16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", "same.o/", 0, 0, 0, 644, member.len()).bytes());
        archive.extend(member);
        archive.resize(archive.len().next_multiple_of(2), b'\n');
    }
    dir.write("libsame.a", archive);
    "--whole-archive libsame.a --no-whole-archive".into()
}
