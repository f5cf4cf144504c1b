//! Chooses one way to link a built program, with the traps that real builds set.

use fastrand::Rng;

use crate::attempt::Attempt;
use crate::build::{Build, LtoFlavour, object};
use crate::program::{Program, pick};
use crate::support::{Compiler, Cpu, Linker, Scratch, Toolchain};

pub struct Link {
    tools: Toolchain,
    /// For the compiler driver.
    arguments: Vec<String>,
    wrapper: Option<Wrapper>,
    /// The text of `assign.ld`.
    script: Option<String>,
    is_stripped: bool,
    certain_units: Vec<usize>,
}

/// A script that stands where the linker is expected.
struct Wrapper {
    /// ldmark never sees these.
    hidden_flags: Vec<String>,
    /// A command that spoils the linker's map, whose path is in `$map`.
    damage: &'static str,
}

const DAMAGES: [&str; 4] = [
    r#"truncate -s "$(($(stat -c %s "$map") * 2 / 3))" "$map""#,
    r#"truncate -s 4096 "$map""#,
    r#"sed -i '0~3d' "$map""#,
    r#"sed -i '/text/ s/  */ ?/2' "$map""#,
];

impl Link {
    pub fn choose(rng: &mut Rng, build: &Build, program: &Program) -> Self {
        let tools = pick(rng, &build.linkers());
        let takes_every_member = rng.u8(..4) == 0;
        let mut link = Self {
            tools,
            arguments: choose_inputs(rng, build, tools.linker, takes_every_member),
            wrapper: None,
            script: None,
            is_stripped: false,
            certain_units: build.indices(|unit| !unit.is_bitcode && (!unit.is_archived || takes_every_member)),
        };
        for _ in 0..rng.usize(..4) {
            link.keep(rng.choice(&program.entries).unwrap());
        }
        let kinds: &[_] = if build.is_pic { &["-pie", "-pie", "-no-pie", "-shared"] } else { &["-no-pie"] };
        link.arguments.push(if rng.u8(..10) == 0 { "-static" } else { pick(rng, kinds) }.into());
        link.arguments.extend(choose_lto_flags(rng, build, tools).into_iter().map(String::from));

        let mut flags = choose_linker_flags(rng, tools);
        link.is_stripped = flags.iter().any(|flag| flag == "-s");
        // wild collects the target of an assignment, and then fails.
        if rng.u8(..6) == 0 && tools.linker != Linker::Wild {
            flags.extend(link.assign_a_symbol(rng, program));
        }
        if rng.u8(..6) == 0 {
            let mut wrapper = Wrapper { hidden_flags: Vec::new(), damage: ":" };
            if rng.bool() {
                wrapper.damage = pick(rng, &DAMAGES);
            } else {
                (wrapper.hidden_flags, flags) = flags.into_iter().partition(|_| rng.u8(..3) > 0);
            }
            link.wrapper = Some(wrapper);
        }
        link.arguments.extend(flags.iter().map(|flag| format!("-Wl,{flag}")));
        link
    }

    fn keep(&mut self, function: &str) {
        self.arguments.push(format!("-Wl,-u,{function}"));
    }

    /// Sets the name of one twin to another, so that the output's symbols put it over the wrong copy of its bytes.
    fn assign_a_symbol(&mut self, rng: &mut Rng, program: &Program) -> Option<String> {
        let [moved, target] = rng.choose_multiple(&program.exported_twins, 2)[..] else { return None };
        // The oracle finds a twin through its caller.
        self.keep(&target.caller);
        if rng.bool() {
            return Some(format!("--defsym={}={}", moved.name, target.name));
        }
        self.script = Some(format!("{} = {};\n", moved.name, target.name));
        Some("assign.ld".into())
    }

    /// Writes the files that the link needs.
    pub fn prepare(&self, dir: &Scratch, options: &str) -> Attempt {
        let kind = match (&self.wrapper, self.is_stripped) {
            (Some(_), _) => "behind a wrapper",
            (None, true) => "stripped",
            (None, false) => "with symbols",
        };
        Attempt {
            cpu: self.tools.cpu,
            linker: format!("{} {}", self.tools.cpu, self.tools.linker),
            kind,
            command: self.wrapped_command(dir, options),
            plain_command: self.plain_command(),
            varies_by_itself: false,
            output: "app",
            certain_units: self.certain_units.clone(),
        }
    }

    fn wrapped_command(&self, dir: &Scratch, options: &str) -> String {
        if let Some(script) = &self.script {
            dir.write("assign.ld", script);
        }
        let command = self.tools.link_command(&self.arguments.join(" "));
        let Some(Wrapper { hidden_flags, damage }) = &self.wrapper else {
            return format!("ldmark run {options} -- {command}");
        };
        let linker = dir.run(format!("command -v {}", self.tools.ld())).stdout;
        let hidden_flags = hidden_flags.join(" ");
        let lines = [
            format!(r#"{} "$@" {hidden_flags} || exit"#, linker.trim()),
            format!(r#"for word; do case $word in -Map=*) map=${{word#-Map=}}; {damage};; esac; done"#),
        ];
        dir.write_script("wrapper", &lines.join("\n"));
        format!("ldmark run {options} --linker=./wrapper -- {command} # the wrapper: {hidden_flags}; {damage}")
    }

    fn plain_command(&self) -> String {
        let mut arguments = self.arguments.clone();
        if let Some(wrapper) = &self.wrapper {
            arguments.extend(wrapper.hidden_flags.iter().map(|flag| format!("-Wl,{flag}")));
        }
        self.tools.link_command(&arguments.join(" "))
    }
}

fn choose_inputs(rng: &mut Rng, build: &Build, linker: Linker, takes_every_member: bool) -> Vec<String> {
    let mut loose = build.indices(|unit| !unit.is_archived);
    rng.shuffle(&mut loose);
    let mut words: Vec<_> = loose.into_iter().map(object).collect();
    let archive =
        if takes_every_member { "-Wl,--whole-archive libunits.a -Wl,--no-whole-archive" } else { "-L. -lunits" };
    // Only GNU ld and gold need an archive to follow the objects that refer to it.
    let may_come_first = takes_every_member || !(linker.is_gnu_ld() || linker == Linker::Gold);
    words.insert(if may_come_first { rng.usize(..=words.len()) } else { words.len() }, archive.into());
    words
}

fn choose_lto_flags(rng: &mut Rng, build: &Build, tools: Toolchain) -> Vec<&'static str> {
    let Some(lto) = build.lto else { return Vec::new() };
    match (lto.flavour, tools.compiler) {
        (LtoFlavour::Plain, _) => vec![lto.mode],
        (LtoFlavour::Fat, Compiler::Gcc) => vec![pick(rng, &["-flto", "-flto", "-fno-lto"])],
        (LtoFlavour::Fat, Compiler::Clang) => vec![lto.mode, pick(rng, &[lto.flavour.flag(), ""])],
        (LtoFlavour::Unified, _) => vec![pick(rng, &["-flto", "-flto=thin"]), lto.flavour.flag()],
    }
}

fn choose_linker_flags(rng: &mut Rng, tools: Toolchain) -> Vec<String> {
    let linker = tools.linker;
    let mut flags = vec![
        pick(rng, &["--gc-sections", "--gc-sections", "--gc-sections", "--no-gc-sections", "", ""]),
        pick(rng, &["-s", "-x", "", "", ""]),
        pick(rng, &["-O2", "", ""]),
    ];
    if linker == Linker::Wild {
        // It would keep every COMDAT copy with its witness, and the oracle could not tell which copy is whose.
        flags.retain(|flag| *flag != "--no-gc-sections");
    }
    if !linker.is_gnu_ld() && linker != Linker::Wild && tools.cpu != Cpu::Powerpc64 {
        flags.push(pick(rng, &["--icf=all", "--icf=all", "--icf=safe", "", "", ""]));
    }
    if !linker.is_mold() && linker != Linker::Wild {
        flags.push(pick(rng, &["--sort-section=name", "", "", "", ""]));
    }
    flags.into_iter().filter(|flag| !flag.is_empty()).map(String::from).collect()
}
