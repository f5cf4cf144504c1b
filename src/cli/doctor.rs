//! `ldmark doctor`: a test link, bare and wrapped, through the compiler and linker that a build would use.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use super::{driver, fail, header, print, run};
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

fn row(name: &str, value: impl std::fmt::Display) -> Result<()> {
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

fn version_of(program: impl AsRef<std::ffi::OsStr>) -> String {
    output_of(Command::new(program).arg("--version"))
        .ok()
        .and_then(|text| Some(text.lines().next()?.to_owned()))
        .unwrap_or_default()
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let from_cc = std::env::var_os("CC").filter(|_| std::env::var_os("LDMARK_CC").is_none());
        let choices =
            [self.compiler, response::split(from_cc.unwrap_or_default().as_encoded_bytes()), driver::real_driver()];
        let compiler = choices.into_iter().find(|words| !words.is_empty()).unwrap_or_default();
        row("ldmark", format_args!("{} ({})", std::env::current_exe()?.display(), env!("CARGO_PKG_VERSION")))?;
        row("shims", shims::install()?.display())?;
        for (variable, value) in KEYS.iter().filter_map(|key| Some((key.variable(), std::env::var_os(key.variable())?)))
        {
            row("option", format_args!("{variable}={}", value.display()))?;
        }
        row("compiler", format_args!("{} ({})", compiler.join(" ".as_ref()).display(), version_of(&compiler[0])))?;
        let scratch = Scratch::default();
        Ok(test_link(&compiler, &scratch.new_folder()?)
            .map_or_else(|error| fail(&error.context("the test link"), 1), |()| ExitCode::SUCCESS))
    }
}

fn test_link(compiler: &[OsString], folder: &Path) -> Result<()> {
    let [source, object, program] = ["main.c", "main.o", "app"].map(|name| folder.join(name));
    std::fs::write(folder.join("ldmark.h"), header::text())?;
    std::fs::write(&source, PROGRAM)?;
    let bare = || {
        let mut command = Command::new(&compiler[0]);
        command.args(&compiler[1..]);
        command
    };
    output_of(bare().arg("-c").arg(&source).arg("-o").arg(&object))?;
    output_of(bare().arg(&object).arg("-o").arg(&program))?;
    let plain = std::fs::read(&program)?;
    let mut wrapped = run::wrapped(compiler)?;
    KEYS.iter().filter(|key| key.name != "linker").for_each(|key| _ = wrapped.env_remove(key.variable()));
    let said = output_of(wrapped.env("LDMARK_VERBOSE", "1").arg(&object).arg("-o").arg(&program))?;
    let linker = said.lines().find_map(|line| line.strip_prefix("ldmark: the real linker is "));
    let linker = linker
        .context("the compiler did not run ldmark; if it names its linker by a full path, name ldmark-ld there")?;
    row("linker", format_args!("{linker} ({})", version_of(linker)))?;
    let is_chosen = std::env::var_os("LDMARK_LINKER").is_some();
    ensure!(is_chosen || std::fs::read(&program)? == plain, "the output differs from a plain link's");
    let map = MapFile::find(&program, None)?;
    let mark = *map
        .document()
        .marks_named(b"doctor")
        .next()
        .with_context(|| format!("its mark is not live: {}", said.trim()))?;
    row(
        "test link",
        format_args!(
            "ok: its mark is at {}{}",
            mark.address,
            if is_chosen { "" } else { ", and the output equals a plain link's" }
        ),
    )
}
