//! Chooses how a program is built and linked for Windows or macOS.

use fastrand::Rng;

use crate::attempt::Attempt;
use crate::build::object;
use crate::program::{Format, Program, pick};
use crate::support::Scratch;
use crate::support::target::{LD64, MACOS, MINGW_GCC, MINGW_LLD, OUTPUT, Style, Target, WINDOWS};

pub struct Build {
    pub target: Target,
    lto: &'static str,
    units: Vec<Unit>,
}

struct Unit {
    flags: String,
    is_bitcode: bool,
    is_archived: bool,
}

pub struct Link {
    target: Target,
    arguments: String,
    is_stripped: bool,
    certain_units: Vec<usize>,
}

impl Build {
    pub fn choose(rng: &mut Rng, program: &Program, format: Format) -> Build {
        let mut target = pick(rng, if format == Format::Pe { &WINDOWS } else { &MACOS });
        let mut lto = "";
        if program.uses_lto {
            // This ld64 cannot read the bitcode of so new a clang.
            if target.style == Style::Ld64 {
                target.style = Style::AppleLld;
            }
            lto = if target == MINGW_GCC { "-flto" } else { pick(rng, &["-flto", "-flto=thin"]) };
        }
        let usual_level = pick(rng, &["-O0", "-O1", "-O2", "-O2", "-Os", "-O3"]);
        let mut units = Vec::new();
        for index in 0..program.units.len() {
            let is_bitcode = program.uses_lto && rng.u8(..4) > 0;
            let flags = [
                pick(rng, &[usual_level, usual_level, usual_level, "-O0", "-O2"]),
                pick(rng, &["-ffunction-sections -fdata-sections", "-ffunction-sections", "-ffunction-sections", ""]),
                pick(rng, &["-g", "", "", ""]),
                if is_bitcode { lto } else { "" },
                // gcc would merge unmarked twins by itself, and the oracle could not follow the calls to them.
                if target == MINGW_GCC { "-fno-ipa-icf" } else { "" },
                "-w -fno-exceptions",
            ];
            units.push(Unit { flags: flags.join(" "), is_bitcode, is_archived: index > 0 && rng.u8(..5) < 2 });
        }
        Build { target, lto, units }
    }

    /// The linkers that take this build's objects.
    fn linkers(&self) -> Vec<Target> {
        match self.target.style {
            _ if !self.lto.is_empty() => vec![self.target],
            Style::MinGwGcc | Style::MinGwLld => vec![MINGW_GCC, MINGW_LLD],
            Style::LldLink => vec![self.target],
            Style::AppleLld | Style::Ld64 => {
                [Style::AppleLld, LD64.style].map(|style| Target { style, ..self.target }).into()
            }
        }
    }

    pub fn needs(&self) -> Vec<String> {
        self.linkers().into_iter().flat_map(Target::needs).collect()
    }

    fn indices(&self, wanted: impl Fn(&Unit) -> bool) -> Vec<usize> {
        (0..self.units.len()).filter(|&index| wanted(&self.units[index])).collect()
    }

    pub fn compile(&self, dir: &Scratch, program: &Program) {
        self.target.write_libraries(dir);
        for (index, (unit, build)) in program.units.iter().zip(&self.units).enumerate() {
            let source = format!("{index}/unit.{}", if unit.is_cxx { "cc" } else { "c" });
            // clang cannot write ARM64's unwind table for Windows around an alignment in a function.
            let is_arm_windows = self.target == WINDOWS[3];
            let text = if is_arm_windows { unit.text.replace(".p2align 4", "") } else { unit.text.clone() };
            self.target.compile(dir, &source, &text, &build.flags);
        }
        // ld64 refuses an archive with no symbols.
        let mut members = vec![self.target.compile(dir, "spare.c", "int spare = 1;", "")];
        members.extend(self.indices(|unit| unit.is_archived).into_iter().map(object));
        dir.run(format!("{} qcs libunits.a {}", self.target.archiver(), members.join(" ")));
    }
}

impl Link {
    pub fn choose(rng: &mut Rng, build: &Build, program: &Program) -> Link {
        let target = pick(rng, &build.linkers());
        let takes_every_member = rng.u8(..4) == 0;
        let mut loose = build.indices(|unit| !unit.is_archived);
        rng.shuffle(&mut loose);
        let mut words: Vec<String> = loose.into_iter().map(object).collect();
        let archive = match target.style {
            _ if takes_every_member => target.whole_archive("libunits.a"),
            Style::LldLink => pick(rng, &["libunits.a", "-Wl,/defaultlib:libunits.a"]).into(),
            _ => "-L. -lunits".into(),
        };
        let may_come_first = takes_every_member || target != MINGW_GCC;
        words.insert(if may_come_first { rng.usize(..=words.len()) } else { words.len() }, archive);

        let keep = match target.style {
            Style::MinGwGcc | Style::MinGwLld => "-Wl,-u,",
            Style::LldLink => "-Wl,/include:",
            Style::AppleLld | Style::Ld64 => "-Wl,-u,_",
        };
        for _ in 0..rng.usize(..4) {
            words.push(format!("{keep}{}", rng.choice(&program.entries).unwrap()));
        }
        let strip = pick(rng, &[target.strip_flag(), ""]);
        let flags = [
            build.lto,
            strip,
            pick(rng, &["-shared", "", "", ""]),
            pick(rng, &[target.collect_flag(), target.collect_flag(), ""]),
            pick(rng, &[target.fold_flag(), ""]),
            pick(rng, rarer_flags(target)),
            // In Microsoft's style, two weak definitions of a name are otherwise an error.
            if target.style == Style::LldLink { "-Wl,/lld-allow-duplicate-weak" } else { "" },
        ];
        words.extend(flags.map(String::from));
        Link {
            target,
            arguments: words.join(" "),
            is_stripped: strip == target.strip_flag(),
            certain_units: build.indices(|unit| !unit.is_bitcode && (!unit.is_archived || takes_every_member)),
        }
    }

    pub fn prepare(&self, options: &str) -> Attempt {
        let plain_command = self.target.link_command(&self.arguments);
        Attempt {
            cpu: self.target.cpu,
            linker: self.target.to_string(),
            kind: if self.is_stripped { "stripped" } else { "with symbols" },
            command: format!("ldmark run {options} -- {plain_command}"),
            plain_command,
            varies_by_itself: self.target.varies_by_itself(),
            output: OUTPUT,
            certain_units: self.certain_units.clone(),
        }
    }
}

fn rarer_flags(target: Target) -> &'static [&'static str] {
    match target.style {
        Style::MinGwGcc => &["-Wl,--build-id", "-Wl,-x", "", ""],
        Style::MinGwLld => &["-Wl,--icf=safe", "-Wl,--pdb=", "", ""],
        Style::LldLink => &["-Wl,/debug", "-Wl,/opt:noref", "-Wl,/opt:safeicf", "-Wl,/functionpadmin:8", "", ""],
        Style::AppleLld => &["-Wl,--icf=safe", "-Wl,-fixup_chains", "-Wl,-no_exported_symbols", "", ""],
        Style::Ld64 => &["-Wl,-no_deduplicate", "-Wl,-exported_symbol,_main", "", ""],
    }
}
