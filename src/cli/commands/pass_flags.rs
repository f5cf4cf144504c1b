//! `ldmark pass-flags`

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use xxhash_rust::xxh3::xxh3_64;

/// Print the clang flags that load the LLVM plugin, for the passes in LDMARK_PASS
#[derive(clap::Args)]
#[command(after_help = "Example:\n  export LDMARK_PASS=observe-loads\n  clang $(ldmark pass-flags pass.so) -c main.c")]
pub struct PassFlags {
    /// The plugin, as `ldmark plugin` prints it
    file: PathBuf,
}

impl PassFlags {
    pub fn text(&self) -> Result<Vec<u8>> {
        if !self.file.is_file() {
            bail!("{}: no such plugin; `ldmark plugin` builds one, and prints its path", self.file.display());
        }
        let mut text = b"-fpass-plugin=".to_vec();
        text.extend(std::path::absolute(&self.file)?.as_os_str().as_bytes());
        // This flag makes clang emit type tests. They tell a virtual call from any other, but they change the code.
        if !only_observes() {
            text.extend(b" -Xclang -fwhole-program-vtables");
        }
        // A compiler cache hashes the flags, but not the variable. clang ignores this flag.
        if let Ok(passes) = std::env::var("LDMARK_PASS") {
            text.extend(format!(" -frandom-seed=ldmark-{:016x}", xxh3_64(passes.as_bytes())).bytes());
        }
        text.push(b'\n');
        Ok(text)
    }
}

fn only_observes() -> bool {
    match std::env::var("LDMARK_PASS") {
        Ok(passes) => passes.split(',').all(|pass| pass.starts_with("observe-")),
        Err(_) => false,
    }
}
