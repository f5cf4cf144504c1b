//! `ldmark plugin`

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;

/// Build the LLVM plugin, keep it in the cache, and print its path
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  clang-22 $(ldmark pass-flags \"$(ldmark plugin --llvm-config llvm-config-22)\") -c main.c\n  \
                        clang -fpass-plugin=\"$(ldmark plugin MyPass.cpp)\" -c main.c"
)]
pub struct Plugin {
    /// A pass of your own, to build in place of the ready-made ones. It can include "Marks.h"
    #[arg(value_name = "PASS.cpp")]
    pass: Option<PathBuf>,
    /// The llvm-config that goes with your clang
    #[arg(long, value_name = "PROGRAM", default_value = "llvm-config")]
    llvm_config: PathBuf,
}

impl Plugin {
    pub fn text(&self) -> Result<Vec<u8>> {
        let path = crate::plugin::build(&self.llvm_config, self.pass.as_deref())?;
        Ok([path.as_os_str().as_bytes(), b"\n"].concat())
    }
}
