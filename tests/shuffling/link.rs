//! One program: a choice of the objects, a linker, its options and its script.

use fastrand::Rng;

use crate::build::{Build, MODULE_COUNT};
use crate::support::{Cpu, Linker, Scratch, Toolchain};

const VECTORS: &str = "SECTIONS { .vectors : ALIGN(8) { vectors = .; QUAD(first_vector) QUAD(second_vector) } } \
                       INSERT AFTER .rodata;";
const BOUNDS: &str = "SECTIONS { .bounded : { bounds_start = .; *(.bounded.a) bounds_middle = .; *(.bounded.b) \
                      bounds_end = .; } } INSERT AFTER .text;";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Pie,
    Fixed,
    Static,
    Library,
}

#[derive(Clone, Copy, PartialEq)]
enum Script {
    None,
    /// It adds to the linker's own.
    Inserted(&'static str),
    /// GNU ld's own, changed by this command of sed.
    Edited(&'static str),
}

pub struct Link {
    pub tools: Toolchain,
    pub is_embedded: bool,
    kind: Kind,
    script: Script,
    arguments: Vec<String>,
    options: String,
}

impl Link {
    pub fn choose(rng: &mut Rng, build: &Build) -> Link {
        let mut linker = rng.choice([Linker::Bfd, Linker::Bfd, Linker::Gold, Linker::Lld, Linker::Mold]).unwrap();
        if build.has("-DLTO") {
            linker = if build.is_clang() { Linker::Lld } else { Linker::Bfd };
        } else if !build.is_clang() && build.tools.cpu == Cpu::Aarch64 && matches!(linker, Linker::Lld | Linker::Mold) {
            // The cross gcc does not find them.
            linker = Linker::Bfd;
        } else if build.is_clang() && rng.u8(..3) == 0 {
            linker = Linker::Lld;
        }
        let kind = match rng.u8(..20) {
            0 if !build.has_exceptions => Kind::Static,
            1..=3 if build.has("-fPIC") && !build.has("-DCFI") => Kind::Library,
            4..=14 if !build.has("-fno-pic") => Kind::Pie,
            _ => Kind::Fixed,
        };

        let mut arguments: Vec<String> = (0..MODULE_COUNT).map(|number| format!("module{number}.o")).collect();
        rng.shuffle(&mut arguments);
        arguments.truncate(rng.usize(2..=MODULE_COUNT));
        arguments.extend(["main.o".into(), "by_hand.o".into()]);
        arguments.extend(build.has_exceptions.then(|| "throwing.o".into()));
        rng.shuffle(&mut arguments);
        arguments.extend(build.has_exceptions.then(|| "-lstdc++".into()));
        if build.has("-DLTO") {
            arguments.extend(build.flags.iter().map(|flags| flags.to_string()));
        }
        arguments.extend(linker_flags(rng, linker, kind, build.tools.cpu).into_iter().map(String::from));

        let is_fixed = matches!(kind, Kind::Fixed | Kind::Static);
        let script = match rng.u8(..12) {
            _ if !matches!(linker, Linker::Bfd | Linker::Lld) => Script::None,
            0 | 1 if is_fixed => Script::Inserted(VECTORS),
            2 | 3 => Script::Inserted(BOUNDS),
            4 if linker == Linker::Bfd && is_fixed => Script::Edited(r"s/^    \*(\.gnu\.warning)/& *(.rodata.inline)/"),
            5 if linker == Linker::Bfd && is_fixed => Script::Edited(r"s/^  \.got  *:/  .slots :/"),
            _ => Script::None,
        };
        let is_embedded = rng.u8(..3) == 0;
        let mut options = "--emit=blocks,fixups --store=store".to_owned();
        if is_embedded {
            options += &format!(" --embed --table={}", rng.choice(["plain", "full", "compact", "compact"]).unwrap());
        }
        Link { tools: Toolchain { linker, ..build.tools }, is_embedded, kind, script, arguments, options }
    }

    pub fn kind_name(&self) -> String {
        format!("{:?}{}", self.kind, if self.script == Script::None { "" } else { ", with a script" }).to_lowercase()
    }

    /// Writes the script, and returns the command that links `app` and whatever it takes to run that.
    pub fn prepare(&self, dir: &Scratch) -> String {
        match self.script {
            Script::None => {}
            Script::Inserted(text) => dir.write("script.ld", text),
            Script::Edited(edit) => {
                dir.run(format!(
                    "{} --verbose | sed -n '/^====/,/^====/p' | sed '/^====/d; {edit}' >script.ld",
                    self.tools.ld()
                ));
            }
        }
        let mut command = format!("ldmark run {} -- {}", self.options, self.plain_command());
        if self.kind == Kind::Library {
            command += &format!(" && {} host.o ./app -o host", self.tools.cc());
        }
        command
    }

    pub fn plain_command(&self) -> String {
        let kind = match self.kind {
            Kind::Pie => "-pie",
            Kind::Fixed => "-no-pie",
            Kind::Static => "-static -no-pie",
            Kind::Library => "-shared -Wl,-soname,libapp.so",
        };
        let script = if self.script == Script::None { "" } else { "-T script.ld" };
        self.tools.link_command(&format!("{} {kind} {script}", self.arguments.join(" ")))
    }

    pub fn run_command(&self, name: &str) -> String {
        let root = format!("/usr/{}", self.tools.cpu.triple());
        let launcher = match self.tools.cpu.emulator() {
            Some(qemu) => format!("timeout 20 {qemu} -L {root} -E LD_LIBRARY_PATH={root}/lib:."),
            None => "LD_LIBRARY_PATH=. timeout 20".into(),
        };
        match self.kind {
            Kind::Library => format!("ln -sf {name} libapp.so && {launcher} ./host"),
            _ => format!("{launcher} ./{name}"),
        }
    }
}

fn linker_flags(rng: &mut Rng, linker: Linker, kind: Kind, cpu: Cpu) -> Vec<&'static str> {
    let packs = match linker {
        Linker::Lld => true,
        Linker::Bfd => cpu == Cpu::X86_64,
        _ => false,
    };
    let choices = [
        (3, true, "-Wl,--gc-sections"),
        (4, linker != Linker::Bfd, "-Wl,--icf=all"),
        (4, true, "-s"),
        (4, packs && kind != Kind::Static, "-Wl,-z,pack-relative-relocs"),
        (6, linker != Linker::Gold, "-Wl,-z,noseparate-code"),
        (6, kind != Kind::Static, "-rdynamic"),
        (8, linker != Linker::Gold, "-Wl,--no-relax"),
        (8, true, "-Wl,-z,now"),
        (8, true, "-Wl,--build-id=none"),
        (8, kind == Kind::Library, "-Wl,-Bsymbolic"),
    ];
    let chosen = choices.into_iter().filter(|(one_in, applies, _)| rng.u8(..one_in) == 0 && *applies);
    chosen.map(|(.., flag)| flag).collect()
}
