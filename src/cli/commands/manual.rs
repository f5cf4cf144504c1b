//! `ldmark man` and `ldmark completions`, from the same definitions as `--help`.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldmark man | man -l -\n  ldmark man --into ~/.local/share/man/man1")]
pub struct Man {
    /// Write all the pages into this folder
    #[arg(long, value_name = "FOLDER")]
    into: Option<PathBuf>,
}

impl Man {
    pub fn text(&self, definition: clap::Command) -> Result<Vec<u8>> {
        let mut page = Vec::new();
        match &self.into {
            None => clap_mangen::Man::new(definition).render(&mut page)?,
            Some(folder) => std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(definition, folder))
                .with_context(|| folder.display().to_string())?,
        }
        Ok(page)
    }
}

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(ldmark completions bash)")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn text(&self, mut definition: clap::Command) -> Vec<u8> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut definition, "ldmark", &mut script);
        script
    }
}
