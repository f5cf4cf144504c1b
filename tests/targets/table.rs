//! The table in the program, as the program reads it.

use crate::support::target::{APPLE_LLD, LD64, MINGW_GCC, OUTPUT, Target};
use crate::support::{Scratch, Trial};
use crate::{MARKED_MAIN, every_target, trials};

pub fn all() -> Vec<Vec<Trial>> {
    let running = |target: Target| {
        target.trial("table::the_program_finds_its_mark", target.runner_needs(), the_program_finds_its_mark)
    };
    vec![
        every_target().into_iter().map(running).collect(),
        trials("table::the_checksum_is_renewed", &[MINGW_GCC], the_checksum_is_renewed),
        trials("table::the_signature_is_renewed", &[APPLE_LLD, LD64], the_signature_is_renewed),
    ]
}

/// Returns 42 if the table leads to the beacon, and 7 if there is no table.
const FINDER: &str = r#"#include "beacon.h"
    RESERVE
    int main(void) {
        const void *found;
        MARKED("here", 5);
        if (!ldmark_own_table()) return 7;
        if (ldmark_find("here", &found, 1) != 1) return 1;
    #ifdef __aarch64__
        return *(const unsigned *)found == (0xf2e0001f | 0xb005 << 5) ? 42 : 2;
    #else
        return ((const unsigned char *)found)[3] == 5 && ((const unsigned char *)found)[6] == 0x6b ? 42 : 2;
    #endif
    }"#;

fn the_program_finds_its_mark(dir: &Scratch, target: Target) {
    let arguments = format!("main.o {} {}", target.collect_flag(), target.strip_flag());
    for (reserve, options, status) in [
        ("LDMARK_RESERVE(4096);", "", 42),
        ("", "--embed", 42),
        ("LDMARK_RESERVE(8);", "--embed --table=compact", 42),
        ("", "", 7),
    ] {
        target.compile(dir, "main.c", &FINDER.replace("RESERVE", reserve), "-ffreestanding -Wall -Wextra -Werror");
        target.link_wrapped(dir, &format!("--strict {options}"), &arguments);
        assert_eq!(target.execute(dir), status, "{reserve} {options}");
        if status == 42 {
            dir.run(format!("ldmark verify {OUTPUT} && rm {OUTPUT}.ldmark.json"));
        }
        target.assert_marked(dir, &[("here", 5)]);
    }
}

/// objcopy works out the checksum of what it writes.
fn the_checksum_is_renewed(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    target.link_wrapped(dir, "--embed", "main.o -s");
    dir.run(format!("SOURCE_DATE_EPOCH=0 x86_64-w64-mingw32-objcopy -p {OUTPUT} copy.exe"));
    let checksum = |file| dir.run(format!("x86_64-w64-mingw32-objdump -p {file} | grep CheckSum")).stdout;
    assert_eq!(checksum(OUTPUT), checksum("copy.exe"));
}

fn the_signature_is_renewed(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    target.link_wrapped(dir, "--embed", "main.o");
    let commands = dir.run(format!("llvm-objdump-22 -p {OUTPUT} | grep -A2 LC_CODE_SIGNATURE")).stdout;
    let signed_size: usize = commands.split_whitespace().last().unwrap().parse().unwrap();
    let bytes = dir.read(OUTPUT);
    let (signed, signature) = bytes.split_at(signed_size);
    let signature: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
    dir.write("signed", signed);
    let hashes = dir.run("split -b 4096 --filter=sha256sum signed | cut -c -64 | tr -d '\\n'").stdout;
    assert!(hashes.len() > 64 && signature.contains(&hashes), "a page does not match the signature");
}
