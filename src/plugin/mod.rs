//! Building the LLVM plugin. It must be compiled against the headers of the user's own LLVM, so the program carries its
//! sources, and keeps each build in the user's cache.

mod sources;

use std::ffi::OsString;
use std::hash::{Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::linker::cache;
use crate::map::readable;

const OLDEST_LLVM: u32 = 19;
/// The LLVM that messages suggest, since only it lets the plugin observe.
const SUGGESTED_LLVM: u32 = 22;

/// The path of the plugin with the ready-made passes, or else with the user's `pass`.
pub fn build(llvm_config: &Path, pass: Option<&Path>) -> Result<PathBuf> {
    if let Some(pass) = pass {
        ensure!(pass.is_file(), "{}: no such file", pass.display());
    }
    let llvm = Llvm::ask(llvm_config)?;
    let folder = cache::folder().context("there is no cache folder; set HOME or XDG_CACHE_HOME")?.join("plugins");
    let compiler = std::env::var("CXX").ok().filter(|words| !words.trim().is_empty()).unwrap_or_else(|| "c++".into());
    let mut hasher = Xxh3::new();
    (sources::FILES, &llvm, &compiler).hash(&mut hasher);
    let ready_made = folder.join(format!("ldmark-llvm{}-{:016x}.so", llvm.major, hasher.finish()));
    if pass.is_none() && ready_made.is_file() {
        return Ok(ready_made);
    }

    std::fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
    // The result arrives by a rename, since parallel builds may be loading an earlier one.
    let workshop = tempfile::tempdir_in(&folder).with_context(|| folder.display().to_string())?;
    let built = compile(&llvm, &compiler, pass, workshop.path())?;
    // We do not know which files a user's pass includes, so it is always built. Naming it by its contents lets a compiler
    // cache see that it changed.
    let path = match pass {
        Some(_) => folder.join(format!("pass-llvm{}-{:016x}.so", llvm.major, xxh3_64(&std::fs::read(&built)?))),
        None => ready_made,
    };
    std::fs::rename(built, &path).with_context(|| path.display().to_string())?;
    Ok(path)
}

#[derive(Hash)]
struct Llvm {
    major: u32,
    version: String,
    headers: PathBuf,
    flags: Vec<String>,
}

impl Llvm {
    fn ask(llvm_config: &Path) -> Result<Llvm> {
        let name = llvm_config.display();
        let version = answer(llvm_config, "--version")?;
        let major = version.split('.').next().and_then(|major| major.parse().ok());
        let major: u32 = major.with_context(|| format!("{name} is not llvm-config: its version is {version:.40?}"))?;
        ensure!(
            major >= OLDEST_LLVM,
            "{name} is of LLVM {major}, and the plugin needs {OLDEST_LLVM} or later; {}, and pass --llvm-config \
             llvm-config-{SUGGESTED_LLVM}",
            how_to_install(SUGGESTED_LLVM)
        );
        let headers = PathBuf::from(answer(llvm_config, "--includedir")?);
        let header = headers.join("llvm/Passes/PassBuilder.h");
        ensure!(header.is_file(), "{} is missing; {}", header.display(), how_to_install(major));

        let mut flags = Vec::new();
        // The folder's path may hold spaces, which llvm-config does not quote.
        let others = answer(llvm_config, "--cxxflags")?.replacen(&format!("-I{}", headers.display()), "", 1);
        for flag in others.split_whitespace() {
            flags.push(flag.strip_prefix("-I").map_or_else(|| flag.into(), |folder| format!("-isystem{folder}")));
        }
        Ok(Llvm { major, version, headers, flags })
    }
}

fn answer(llvm_config: &Path, question: &str) -> Result<String> {
    let name = llvm_config.display();
    let output = match Command::new(llvm_config).arg(question).stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let named = name.to_string().rsplit_once("llvm-config-").and_then(|(_, major)| major.parse().ok());
            bail!(
                "there is no {name}; {}, or name yours with --llvm-config",
                how_to_install(named.unwrap_or(SUGGESTED_LLVM))
            )
        }
        other => other.with_context(|| format!("cannot run {name}"))?,
    };
    ensure!(output.status.success(), "{name} {question} failed: {}", readable(output.stderr.trim_ascii()));
    Ok(readable(output.stdout.trim_ascii()).into())
}

fn how_to_install(major: u32) -> String {
    format!("install the package llvm-{major}-dev (on Fedora, llvm-devel)")
}

/// Returns the path of the result, which is in `workshop`. `compiler` may have several words, as in `ccache g++`.
fn compile(llvm: &Llvm, compiler: &str, pass: Option<&Path>, workshop: &Path) -> Result<PathBuf> {
    for (name, text) in sources::FILES {
        let path = workshop.join(name);
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(&path, text).with_context(|| path.display().to_string())?;
    }
    // `./` keeps a name such as `-x` from being taken for an option.
    let source = pass.map_or_else(|| workshop.join("Plugin.cpp"), |pass| Path::new(".").join(pass));
    let output = workshop.join("plugin.so");
    let mut hide_workshop = OsString::from("-ffile-prefix-map=");
    hide_workshop.extend([workshop.as_os_str(), "=.".as_ref()]);

    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    // As system headers, LLVM's raise no warnings. No library is linked: the plugin uses the LLVM inside clang.
    command.args(words).arg("-isystem").arg(&llvm.headers).args(&llvm.flags).arg("-I").arg(workshop).arg(hide_workshop);
    command.args(["-O1", "-fPIC", "-shared"]).arg(source).arg("-o").arg(&output);
    // Our own output is the path alone.
    let status = match command.stdin(Stdio::null()).stdout(io::stderr()).status() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("there is no {compiler}; install the package g++ (on Fedora, gcc-c++), or name a C++ compiler in CXX")
        }
        other => other.with_context(|| format!("cannot run {compiler}"))?,
    };
    let what = pass.map_or("the plugin".into(), |pass| pass.display().to_string());
    ensure!(status.success(), "{compiler} could not build {what} for LLVM {}", llvm.version);
    Ok(output)
}
