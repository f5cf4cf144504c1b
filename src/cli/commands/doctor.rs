//! `ldmark doctor`: a test link, bare and wrapped, through the compiler and linker that a build would use.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use super::{header, run};
use crate::cli::driver;
use crate::cli::output::{fail, print};
use crate::link::options::KEYS;
use crate::linker::{Scratch, response, shims};
use crate::map::MapFile;

const PROGRAM: &str = "#include \"ldmark.h\"\nint main(void) { LDMARK(\"doctor\"); return 0; }\n";

/// Show which compiler and linker would run, and test a link through them
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldmark doctor\n  ldmark doctor -- clang --target=aarch64-linux-gnu -fuse-ld=lld")]
pub struct Doctor {
    /// The compiler and its flags [default: $LDMARK_CC, $CC or cc]
    #[arg(trailing_var_arg = true)]
    compiler: Vec<OsString>,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let compiler = if self.compiler.is_empty() { default_compiler() } else { self.compiler };
        print_row("ldmark", format_args!("{} ({})", env::current_exe()?.display(), env!("CARGO_PKG_VERSION")))?;
        print_row("shims", shims::install()?.display())?;
        for key in &KEYS {
            if let Some(value) = env::var_os(key.variable()) {
                print_row("option", format_args!("{}={}", key.variable(), value.display()))?;
            }
        }
        let command_line = compiler.join(" ".as_ref());
        print_row("compiler", format_args!("{} ({})", command_line.display(), version_of(&compiler[0])))?;

        let scratch = Scratch::default();
        match test_link(&compiler, &scratch.new_folder()?) {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(error) => Ok(fail(&error.context("the test link"), 1)),
        }
    }
}

fn default_compiler() -> Vec<OsString> {
    let from_cc = response::split(env::var_os("CC").unwrap_or_default().as_encoded_bytes());
    if from_cc.is_empty() || env::var_os("LDMARK_CC").is_some() { driver::real_driver() } else { from_cc }
}

fn test_link(compiler: &[OsString], folder: &Path) -> Result<()> {
    let source = folder.join("main.c");
    let object = folder.join("main.o");
    let program = folder.join("app");
    std::fs::write(folder.join("ldmark.h"), header::text())?;
    std::fs::write(&source, PROGRAM)?;
    output_of(bare(compiler).arg("-c").arg(&source).arg("-o").arg(&object))?;
    // A bare-metal compiler has no start-up code until a project brings its own.
    let mut flags = vec!["-u", "main"];
    if let Err(error) = output_of(bare(compiler).args(&flags).arg(&object).arg("-o").arg(&program)) {
        flags.extend(["-nostdlib", "-Wl,-e,main"]);
        output_of(bare(compiler).args(&flags).arg(&object).arg("-o").arg(&program)).map_err(|_| error)?;
        print_row("C library", "none that links by default, so the test uses -nostdlib")?;
    }
    let plain = std::fs::read(&program)?;

    let mut wrapped = run::wrapped(compiler)?;
    for key in KEYS.iter().filter(|key| key.name != "linker") {
        wrapped.env_remove(key.variable()).env_remove(key.run_variable());
    }
    let said = output_of(wrapped.env("LDMARK_VERBOSE", "1").args(&flags).arg(&object).arg("-o").arg(&program))?;
    let Some(linker) = said.lines().find_map(|line| line.strip_prefix("ldmark: the real linker is ")) else {
        bail!("the compiler did not run ldmark; if it names its linker by a full path, name ldmark-ld there");
    };
    print_row("linker", format_args!("{linker} ({})", version_of(linker.as_ref())))?;

    // A linker of the user's choice may be another than the plain link ran.
    let mut comparison = "";
    if env::var_os("LDMARK_LINKER").is_none() {
        ensure!(std::fs::read(&program)? == plain, "the output differs from a plain link's");
        comparison = ", and the output equals a plain link's";
    }
    let file = MapFile::find(&program, None)?;
    let map = file.document();
    let Some(mark) = map.marks_named(b"doctor").next() else { bail!("its mark is not live: {}", said.trim()) };
    print_row("test link", format_args!("ok: its mark is at {}{comparison}", mark.address))
}

fn bare(compiler: &[OsString]) -> Command {
    let mut command = Command::new(&compiler[0]);
    command.args(&compiler[1..]);
    command
}

fn print_row(name: &str, value: impl Display) -> Result<()> {
    print(format!("{name:<10} {value}\n").as_bytes())
}

/// All that the command printed.
fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let done = command.output().with_context(|| format!("cannot run {program}"))?;
    let text = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    ensure!(done.status.success(), "{program} failed: {}", text.trim());
    Ok(text)
}

fn version_of(program: &OsStr) -> String {
    let text = output_of(Command::new(program).arg("--version")).unwrap_or_default();
    text.lines().next().unwrap_or_default().to_owned()
}
