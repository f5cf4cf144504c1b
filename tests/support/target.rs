//! The toolchains that build for Windows and macOS, and the ways to judge and run what they make.

use std::fmt;
use std::path::Path;

use super::beacon::{self, Place};
use super::{Cpu, Map, Scratch, Trial, trial};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// MinGW's gcc, with GNU ld.
    MinGwGcc,
    MinGwLld,
    LldLink,
    AppleLld,
    Ld64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub cpu: Cpu,
    pub style: Style,
}

pub const MINGW_GCC: Target = Target { cpu: Cpu::X86_64, style: Style::MinGwGcc };
pub const MINGW_LLD: Target = Target { cpu: Cpu::X86_64, style: Style::MinGwLld };
pub const LLD_LINK: Target = Target { cpu: Cpu::X86_64, style: Style::LldLink };
pub const APPLE_LLD: Target = Target { cpu: Cpu::Aarch64, style: Style::AppleLld };
pub const LD64: Target = Target { cpu: Cpu::Aarch64, style: Style::Ld64 };
pub const WINDOWS: [Target; 4] = [MINGW_GCC, MINGW_LLD, LLD_LINK, Target { cpu: Cpu::Aarch64, ..LLD_LINK }];
pub const MACOS: [Target; 4] =
    [APPLE_LLD, Target { cpu: Cpu::X86_64, ..APPLE_LLD }, LD64, Target { cpu: Cpu::X86_64, ..LD64 }];

/// What every link here is named. gcc would add the extension anyway.
pub const OUTPUT: &str = "app.exe";

/// With no SDK, this is all that there is of the C library.
const IMPORTS: [&str; 5] = ["puts", "abs", "rand", "putchar", "abort"];
const MINGW_GCC_FOLDER: &str = "/usr/lib/gcc/x86_64-w64-mingw32/12-win32";

impl Target {
    pub fn is_apple(self) -> bool {
        matches!(self.style, Style::AppleLld | Style::Ld64)
    }

    pub fn is_lld(self) -> bool {
        matches!(self.style, Style::MinGwLld | Style::LldLink | Style::AppleLld)
    }

    pub fn cc(self) -> String {
        let cpu = self.cpu;
        match self.style {
            Style::MinGwGcc => "x86_64-w64-mingw32-gcc".into(),
            Style::MinGwLld => "clang-22 --target=x86_64-w64-windows-gnu".into(),
            Style::LldLink => format!("clang-22 --target={cpu}-pc-windows-msvc"),
            Style::AppleLld | Style::Ld64 => format!("clang-22 --target={cpu}-apple-macos12 -isysroot sdk"),
        }
    }

    /// The real linker's program.
    pub fn ld(self) -> &'static str {
        match self.style {
            Style::MinGwGcc => "x86_64-w64-mingw32-ld",
            Style::MinGwLld => "ld.lld-22",
            Style::LldLink => "lld-link-22",
            Style::AppleLld => "ld64.lld-22",
            Style::Ld64 => "ld64.apple",
        }
    }

    pub fn archiver(self) -> &'static str {
        match self.style {
            Style::MinGwGcc => "x86_64-w64-mingw32-gcc-ar",
            Style::MinGwLld | Style::LldLink => "llvm-ar-22",
            Style::AppleLld | Style::Ld64 => "llvm-ar-22 --format=darwin",
        }
    }

    pub fn needs(self) -> Vec<String> {
        let mut needs = vec!["clang-22", "llvm-objdump-22", self.ld()];
        if matches!(self.style, Style::MinGwGcc | Style::MinGwLld) {
            needs.push("x86_64-w64-mingw32-g++");
        }
        needs.into_iter().map(String::from).collect()
    }

    /// What [`Target::execute`] takes besides.
    pub fn runner_needs(self) -> Vec<String> {
        if self.runs_in_wine() { vec!["wine".into()] } else { self.cpu.gcc(super::Linker::Bfd).needs() }
    }

    /// A test named `NAME::TARGET`, in a folder that has the system's libraries.
    pub fn trial(self, name: &str, also: Vec<String>, body: impl FnOnce(&Scratch, Self) + Send + 'static) -> Trial {
        trial(format!("{name}::{self}"), [self.needs(), also].concat(), move |dir| {
            self.write_libraries(dir);
            body(dir, self)
        })
    }

    pub fn write_libraries(self, dir: &Scratch) {
        if self.is_apple() {
            let symbols = IMPORTS.map(|name| format!("_{name}")).join(", ");
            let targets = "targets: [ x86_64-macos, arm64-macos ]";
            let text = format!(
                "--- !tapi-tbd\ntbd-version: 4\n{targets}\ninstall-name: /usr/lib/libSystem.B.dylib\nexports:\n  - {targets}\n    \
                 symbols: [ dyld_stub_binder, __tlv_bootstrap, {symbols} ]\n...\n"
            );
            dir.write("sdk/usr/lib/libSystem.tbd", text);
        } else if self.style == Style::LldLink {
            dir.write("sdk/c.def", format!("LIBRARY msvcrt.dll\nEXPORTS\n{}\n", IMPORTS.join("\n")));
            let machine = if self.cpu == Cpu::Aarch64 { "arm64" } else { "x64" };
            dir.run(format!("lld-link-22 /def:sdk/c.def /machine:{machine} /out:sdk/c.lib"));
            self.compile(dir, "sdk/tls.c", "int _tls_index;", "");
            dir.run("llvm-ar-22 rc sdk/tls.lib sdk/tls.o");
        }
    }

    /// Writes `text` to `source` and compiles it, by default with `-O2`. Returns the object's name.
    #[track_caller]
    pub fn compile(self, dir: &Scratch, source: &str, text: &str, flags: &str) -> String {
        dir.write(source, text);
        let object = Path::new(source).with_extension("o").display().to_string();
        dir.run(format!("{} -O2 -fno-stack-protector -I. {flags} -c '{source}' -o '{object}'", self.cc()));
        object
    }

    /// The command that links [`OUTPUT`] without ldmark, and with no time in it.
    pub fn link_command(self, arguments: &str) -> String {
        let own = match self.style {
            Style::MinGwGcc => "-Wl,--no-insert-timestamp".into(),
            Style::MinGwLld => format!("-fuse-ld=lld -L{MINGW_GCC_FOLDER} -Wl,--no-insert-timestamp"),
            Style::LldLink => "-fuse-ld=lld -nostdlib -Wl,/entry:main,/subsystem:console,/Brepro,/libpath:sdk,/defaultlib:c,/defaultlib:tls".into(),
            Style::AppleLld => "-fuse-ld=lld".into(),
            // clang looks for `ld64.NAME`.
            Style::Ld64 => "-fuse-ld=apple -mlinker-version=900".to_owned(),
        };
        format!("{} {own} {arguments} -o {OUTPUT}", self.cc())
    }

    pub fn collect_flag(self) -> &'static str {
        match self.style {
            Style::MinGwGcc | Style::MinGwLld => "-Wl,--gc-sections",
            Style::LldLink => "-Wl,/opt:ref,/opt:noicf",
            Style::AppleLld | Style::Ld64 => "-Wl,-dead_strip",
        }
    }

    /// lld-link writes no symbols in any case.
    pub fn strip_flag(self) -> &'static str {
        match self.style {
            Style::MinGwGcc | Style::MinGwLld => "-s",
            Style::LldLink => "",
            Style::AppleLld | Style::Ld64 => "-Wl,-x",
        }
    }

    /// GNU ld cannot fold, and ld64 does so unasked.
    pub fn fold_flag(self) -> &'static str {
        match self.style {
            Style::MinGwLld | Style::AppleLld => "-Wl,--icf=all",
            Style::LldLink => "-Wl,/opt:icf",
            Style::MinGwGcc | Style::Ld64 => "",
        }
    }

    pub fn whole_archive(self, archive: &str) -> String {
        match self.style {
            Style::MinGwGcc | Style::MinGwLld => format!("-Wl,--whole-archive {archive} -Wl,--no-whole-archive"),
            Style::LldLink => format!("-Wl,/wholearchive:{archive}"),
            Style::AppleLld | Style::Ld64 => format!("-Wl,-force_load,{archive}"),
        }
    }

    /// Links under `ldmark run OPTIONS`, which must not warn.
    #[track_caller]
    pub fn link_wrapped(self, dir: &Scratch, options: &str, arguments: &str) -> super::Outcome {
        let outcome = dir.run(format!("ldmark run {options} -- {}", self.link_command(arguments)));
        assert!(!outcome.warns(), "{outcome}");
        outcome
    }

    /// Links with and without ldmark, checks that the build cannot tell the two apart, and returns the map.
    #[track_caller]
    pub fn link(self, dir: &Scratch, options: &str, arguments: &str) -> Map {
        let contents = || {
            dir.files()
                .into_iter()
                .filter(|name| !name.contains(".ldmark"))
                .map(|name| (std::fs::read(dir.path(&name)).ok(), name))
        };
        let differences = || {
            let plain = dir.run(self.link_command(arguments));
            let plain_files: Vec<_> = contents().collect();
            dir.remove(OUTPUT);
            let wrapped = self.link_wrapped(dir, options, arguments);
            let messages = (&wrapped.stdout, wrapped.foreign_stderr());
            assert_eq!(messages, (&plain.stdout, plain.foreign_stderr()), "{wrapped}");
            contents().filter(|file| !plain_files.contains(file)).map(|(_, name)| name).collect::<Vec<_>>()
        };
        let mut changed = differences();
        if changed == [OUTPUT] && self.varies_by_itself() {
            changed = differences();
        }
        assert!(changed.is_empty(), "{changed:?} differ from a plain link's, or were left behind: {arguments}");
        dir.map(OUTPUT)
    }

    /// On a busy machine Apple's ld64 gave 2 of 900 plain links another UUID, so a comparison gets a second try.
    pub fn varies_by_itself(self) -> bool {
        self.style == Style::Ld64
    }

    /// Asserts that the map puts each mark on every copy of its beacon, and nowhere else.
    #[track_caller]
    pub fn assert_marked(self, dir: &Scratch, marks: &[(&str, u32)]) {
        let map = dir.map(OUTPUT);
        let code = Code::read(dir, self.cpu);
        for &(name, number) in marks {
            let truth = code.find(number);
            assert!(!truth.is_empty(), "the test is broken: beacon {number} was not linked");
            let mut reported = beacon::reported(&map, name);
            reported.dedup();
            assert!(reported == truth, "{name} is at {truth:x?}, but the map has {:#x?}", map.marks);
        }
    }

    fn runs_in_wine(self) -> bool {
        !self.is_apple() && self.cpu == Cpu::X86_64
    }

    /// Runs [`OUTPUT`] and returns its status. Outside wine, it must import nothing and have no pointers in its data.
    pub fn execute(self, dir: &Scratch) -> i32 {
        let command = if self.runs_in_wine() {
            // wine's server outlives the test and its folder, and making a prefix takes seconds.
            let home = env!("CARGO_TARGET_TMPDIR");
            let settings =
                format!("TMPDIR={home} WINEPREFIX={home}/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=");
            format!("{settings} flock -o {home}/wine.lock wine {OUTPUT} >/dev/null 2>&1")
        } else {
            dir.write("load.c", include_str!("load.c"));
            dir.run(format!("{} -static load.c -o load", self.cpu.tool("gcc")));
            format!("{} ./load {OUTPUT}", self.cpu.emulator().unwrap_or_default())
        };
        dir.attempt(command).status.code().expect("the program ends by itself")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tools = match self.style {
            Style::MinGwGcc => "gcc-mingw",
            Style::MinGwLld => "clang-mingw",
            Style::LldLink => "clang-lld-link",
            Style::AppleLld => "clang-ld64-lld",
            Style::Ld64 => "clang-ld64",
        };
        f.pad(&format!("{}-{tools}", self.cpu))
    }
}

/// The code of [`OUTPUT`], as llvm-objdump shows it.
pub struct Code {
    cpu: Cpu,
    start: Place,
    bytes: Vec<u8>,
}

impl Code {
    pub fn read(dir: &Scratch, cpu: Cpu) -> Code {
        let dump = dir.run(format!("llvm-objdump-22 -s -j .text -j __text {OUTPUT}")).stdout;
        let mut address = None;
        let mut bytes = Vec::new();
        // Each row is an address, four groups of digits, two spaces, and the same bytes as text.
        for (first, rest) in dump.lines().filter_map(|line| line.strip_prefix(' ')?.split_once(' ')) {
            address.get_or_insert_with(|| u64::from_str_radix(first, 16).unwrap());
            let digits = rest[..35].replace(' ', "");
            bytes.extend((0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()));
        }
        let file_offset = memchr::memmem::find(&dir.read(OUTPUT), &bytes).expect("the code is in the file") as u64;
        Code { cpu, start: Place { address: address.unwrap_or(0), file_offset }, bytes }
    }

    /// Every copy of a beacon, in order.
    pub fn find(&self, number: u32) -> Vec<Place> {
        let needle = beacon::encoding(self.cpu, number);
        let offsets = memchr::memmem::find_iter(&self.bytes, &needle).map(|offset| offset as u64);
        offsets
            .map(|offset| Place { address: self.start.address + offset, file_offset: self.start.file_offset + offset })
            .collect()
    }

    /// The target of the first call after `place`.
    pub fn next_callee(dir: &Scratch, place: Place) -> u64 {
        let range = format!("--start-address={} --stop-address={}", place.address, place.address + 64);
        let listing = dir.run(format!("llvm-objdump-22 -d --no-show-raw-insn {range} {OUTPUT}")).stdout;
        let target = listing.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "callq" | "bl", target, ..] => u64::from_str_radix(target.strip_prefix("0x")?, 16).ok(),
            _ => None,
        });
        target.unwrap_or_else(|| panic!("no direct call in {listing}"))
    }
}
