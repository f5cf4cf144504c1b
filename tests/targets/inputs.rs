//! The ways in which an object can reach these linkers.

use crate::support::target::{APPLE_LLD, Code, LD64, LLD_LINK, MINGW_GCC, MINGW_LLD, OUTPUT, Target};
use crate::support::{Scratch, Trial};
use crate::{MARKED_MAIN, every_target, marked_function, trials};

pub fn all() -> Vec<Vec<Trial>> {
    vec![
        trials("inputs::twins_in_files_of_one_name", &every_target(), twins_in_files_of_one_name),
        trials(
            "inputs::a_library_that_an_object_asks_for",
            &[LLD_LINK, MINGW_LLD, APPLE_LLD, LD64],
            a_library_that_an_object_asks_for,
        ),
        trials("inputs::folders_of_libraries", &[LLD_LINK], folders_of_libraries),
        trials("inputs::a_members_namesake_is_no_input", &[APPLE_LLD, LD64], a_members_namesake_is_no_input),
        trials("inputs::lists_and_universal_files", &[APPLE_LLD, LD64], lists_and_universal_files),
        trials("inputs::a_partial_link_that_drops_marks_warns", &[LD64], a_partial_link_that_drops_marks_warns),
        vec![MINGW_GCC.trial("inputs::a_partial_link_of_gnu_ld", MINGW_GCC.runner_needs(), a_partial_link_of_gnu_ld)],
        trials("inputs::gccs_archives_with_lld", &[MINGW_LLD], gccs_archives_with_lld),
        trials("inputs::a_damaged_object_is_named", &[LLD_LINK, APPLE_LLD], a_damaged_object_is_named),
    ]
}

const CALLS_WORK: &str = "int work(void); int main(void) { return work(); }";

/// Nothing refers to them, so only the linker's map can tell them apart, and they follow in the order of the inputs.
fn twins_in_files_of_one_name(dir: &Scratch, target: Target) {
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        let source = marked_function("twin", 1)
            .replace("NOINLINE", "static __attribute__((used))")
            .replace("\"twin\"", &format!("\"{name}\""));
        target.compile(dir, &format!("{name}/twin.c"), &format!("{source} int in_{name} = 1;"), "");
    }
    target.compile(dir, "main.c", "int main(void) { return 0; }", "");
    let archiver = target.archiver();
    dir.run(format!("{archiver} qcs c/libtwin.a c/twin.o d/twin.o && {archiver} qcs e/libtwin.a e/twin.o"));
    let archives = ["c/libtwin.a", "e/libtwin.a"].map(|archive| target.whole_archive(archive)).join(" ");
    let apart = if target == LD64 { "-Wl,-no_deduplicate" } else { "" };
    let map =
        target.link(dir, "--strict", &format!("main.o a/twin.o b/twin.o {archives} {apart} {}", target.strip_flag()));
    let truth: Vec<_> = Code::read(dir, target.cpu).find(1).iter().map(|place| place.address).collect();
    assert_eq!(names.map(|name| map.only(name).address.unwrap()), truth[..]);
}

fn a_library_that_an_object_asks_for(dir: &Scratch, target: Target) {
    target.compile(dir, "work.c", &marked_function("work", 1), "");
    let (library, request, folder) = match target.is_apple() {
        true => ("libwork.a", r#"__asm__(".linker_option \"-lwork\"");"#, "-Llib"),
        false => ("work.lib", r#"#pragma comment(lib, "work.lib")"#, "-Llib -fms-extensions"),
    };
    dir.run(format!("mkdir lib && {} rcs lib/{library} work.o && rm work.o", target.archiver()));
    for lto in if target.is_apple() { &[""][..] } else { &["", "-flto"] } {
        target.compile(dir, "main.c", &format!("{request}\n{CALLS_WORK}"), &format!("-fms-extensions {lto}"));
        target.link(dir, "--strict", &format!("main.o {folder}"));
        target.assert_marked(dir, &[("work", 1)]);
    }
}

fn folders_of_libraries(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", CALLS_WORK, "");
    for (beacon, folder) in
        [(1, "listed"), (2, "root/VC/Tools/MSVC/14.9/lib/x64"), (3, "root/VC/Tools/MSVC/14.10/lib/x64")]
    {
        target.compile(dir, "work.c", &marked_function("work", beacon), "");
        dir.run(format!("mkdir -p {folder} && llvm-ar-22 rcs {folder}/work.lib work.o"));
    }
    let link = format!("ldmark-ld --ldmark-strict main.o /defaultlib:work /entry:main /out:{OUTPUT}");
    dir.run(format!("LDMARK_LINKER={} LIB='none;listed' {link}", target.ld()));
    target.assert_marked(dir, &[("work", 1)]);
    dir.run(format!("LDMARK_LINKER={} {link} /winsysroot:root", target.ld()));
    target.assert_marked(dir, &[("work", 3)]);
}

/// lld lists the member by its bare name, which here is also that of another object.
fn a_members_namesake_is_no_input(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", CALLS_WORK, "");
    target.compile(dir, "work.c", &marked_function("work", 1), "");
    dir.run(format!("{} rcs libwork.a work.o", target.archiver()));
    target.compile(dir, "work.c", &marked_function("stranger", 2), "");
    let map = target.link(dir, "--strict", "main.o libwork.a");
    assert_eq!(map.marks.len(), 1);
    target.assert_marked(dir, &[("work", 1)]);
}

fn lists_and_universal_files(dir: &Scratch, target: Target) {
    target.compile(dir, "objects/main.c", CALLS_WORK, "");
    target.compile(dir, "own.c", &marked_function("work", 1), "");
    Target { cpu: crate::support::Cpu::X86_64, ..target }.compile(dir, "other.c", &marked_function("work", 2), "");
    dir.run(
        "llvm-lipo-22 -create other.o own.o -output objects/work.o && printf 'objects/main.o\nobjects/work.o\n' >list",
    );
    let map = target.link(dir, "--strict", "-Xlinker -filelist -Xlinker list -Wl,-dependency_info,deps");
    assert_eq!(map.marks.len(), 1);
    target.assert_marked(dir, &[("work", 1)]);
}

fn a_partial_link_that_drops_marks_warns(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    let outcome = dir.run(format!("ldmark-ld --ldmark-linker={} -arch arm64 -r main.o -o all.o", target.ld()));
    assert!(outcome.warns() && outcome.stderr.contains("drops marks"), "{outcome}");
}

/// It clears the flag that keeps the records out of the program.
fn a_partial_link_of_gnu_ld(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", &MARKED_MAIN.replace("return 0", "return 42"), "");
    dir.run(format!("{} -r main.o -o all.o", target.ld()));
    target.link(dir, "--strict", "all.o");
    target.assert_marked(dir, &[("main", 1)]);
    assert_eq!(target.execute(dir), 42);
}

/// lld's map leaves out the first function of a file from gcc, if that is static.
fn gccs_archives_with_lld(dir: &Scratch, target: Target) {
    let main =
        marked_function("first", 1).replace("NOINLINE", "static NOINLINE") + "int main(void) { return first() + 1; }";
    MINGW_GCC.compile(dir, "main.c", &main, "-ffunction-sections");
    let map = target.link(dir, "--strict --label='{__cxa_vec_*,main}'", "main.o --driver-mode=g++ -static");
    target.assert_marked(dir, &[("first", 1)]);
    assert_eq!((map.marks.len(), map.only("first").function.as_str()), (2, "first"));
}

fn a_damaged_object_is_named(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    let whole = dir.read("main.o");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..200 {
        let mut damaged = whole.clone();
        if round % 4 == 0 {
            damaged.truncate(random.usize(..whole.len()));
        } else {
            damaged[random.usize(..whole.len())] = random.u8(..);
        }
        dir.write("damaged.o", damaged);
        let outcome = dir.attempt("ldmark show damaged.o");
        if !outcome.status.success() {
            outcome.assert_refused(&["damaged.o"]);
        }
    }
    dir.write("damaged.o", &whole[..whole.len() / 2]);
    dir.attempt("ldmark show damaged.o").assert_refused(&["damaged.o"]);
}
