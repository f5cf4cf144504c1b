//! `ldmark pass-flags`

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

/// Print the clang flags that load the LLVM plugin
#[derive(clap::Args)]
#[command(after_help = "Example:\n  LDMARK_PASS=virtual-calls clang++ $(ldmark pass-flags pass.so) -c main.cc")]
pub struct PassFlags {
    /// The plugin, as llvm-plugin/ builds it
    file: PathBuf,
}

impl PassFlags {
    pub fn text(&self) -> Result<Vec<u8>> {
        ensure!(
            self.file.is_file(),
            "{}: no such plugin; build it with `make -C llvm-plugin OUT=FILE`",
            self.file.display()
        );
        // The type tests that this flag makes clang emit are what tells a virtual call from any other.
        Ok([
            b"-fpass-plugin=",
            std::path::absolute(&self.file)?.as_os_str().as_bytes(),
            b" -Xclang -fwhole-program-vtables\n",
        ]
        .concat())
    }
}
