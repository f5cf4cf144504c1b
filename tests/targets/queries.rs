//! The commands that work on these programs, and those that say that they do not.

use crate::support::target::{APPLE_LLD, LD64, LLD_LINK, MINGW_GCC, OUTPUT, Target};
use crate::support::{Scratch, Trial};
use crate::{MARKED_MAIN, trials};

const ONE_OF_EACH: [Target; 4] = [LLD_LINK, MINGW_GCC, APPLE_LLD, LD64];

pub fn all() -> Vec<Vec<Trial>> {
    vec![
        trials("queries::marks", &ONE_OF_EACH, marks),
        trials("queries::the_build_id_is_the_formats_own", &[LLD_LINK, APPLE_LLD], the_build_id_is_the_formats_own),
        trials("queries::the_model_of_the_code_is_refused", &[LLD_LINK, APPLE_LLD], the_model_of_the_code_is_refused),
    ]
}

fn marks(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    assert_eq!(dir.map("main.o").marks[0].name, "main");
    target.link_wrapped(dir, "--store=maps", "main.o");
    let address = format!("{:#x}", dir.map(OUTPUT).only("main").address.unwrap());
    assert!(dir.run(format!("ldmark lookup {OUTPUT} main")).stdout.contains(&address));
    assert!(dir.run(format!("ldmark lookup {OUTPUT} {address}")).stdout.contains("main"));
    dir.run(format!(
        "ldmark verify {OUTPUT} --require main && cp {OUTPUT} old && cp {OUTPUT}.ldmark.json old.ldmark.json"
    ));
    dir.run(format!("ldmark diff old {OUTPUT}"));
    dir.run(format!("llvm-strip-22 {OUTPUT} -o installed"));
    assert!(dir.run("LDMARK_STORE=maps ldmark lookup installed main").stdout.contains(&address));

    target.compile(
        dir,
        "main.c",
        &MARKED_MAIN.replace("MARKED", "BEACON(2); MARKED").replace("return", "BEACON(3); return"),
        "",
    );
    dir.run(target.link_command("main.o"));
    dir.attempt(format!("ldmark verify {OUTPUT}")).assert_refused(&[OUTPUT]);
    dir.attempt(format!("LDMARK_STORE=maps ldmark lookup {OUTPUT} main")).assert_refused(&[OUTPUT]);
    target.link_wrapped(dir, "", "main.o");
    assert_eq!(dir.attempt(format!("ldmark diff old {OUTPUT}")).status.code(), Some(1));
}

fn the_build_id_is_the_formats_own(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "-g");
    let id = target.link(dir, "", "-g main.o").output.build_id;
    let shown = match target.is_apple() {
        true => dir.run(format!("llvm-objdump-22 -p {OUTPUT} | grep ' uuid'")).stdout,
        false => dir.run(format!("llvm-readobj-22 --coff-debug-directory {OUTPUT} | grep PDBGUID")).stdout,
    };
    // The first half of a GUID is printed in another byte order.
    assert!(shown.to_lowercase().replace('-', "").contains(&id[16..32]), "{id} is not {shown}");
}

fn the_model_of_the_code_is_refused(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    for option in ["--emit=calls", "--emit=blocks,fixups", "--select=call"] {
        dir.attempt(format!("ldmark run {option} -- {}", target.link_command("main.o")))
            .assert_refused(&["only for ELF"]);
    }
    target.link_wrapped(dir, "", "main.o");
    for file in [OUTPUT, "main.o"] {
        for command in ["calls", "blocks", "fixups", "disasm"] {
            dir.attempt(format!("ldmark {command} {file}")).assert_refused(&[file, "only for ELF"]);
        }
    }
    dir.attempt(format!("ldmark shuffle {OUTPUT} --seed 1 -o mixed")).assert_refused(&[OUTPUT, "only for ELF"]);
}
