//! Inputs that arrive on a pipe, as in `-T <(cpp board.ld)`.
//!
//! A pipe can be read once, but we want to read it too, and may link twice. So it is drained first, and filled again
//! before each link. The linker opens the path that the user gave, and finds a pipe, as it would have without us.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::arguments::{Arguments, INPUT};

/// Options whose value the linker reads. Any other pipe may be for writing, like that of `-Map=/dev/stdout`.
#[rustfmt::skip]
const NAME_AN_INPUT: &[&str] = &[
    INPUT, "script", "dT", "default-script", "mri-script", "version-script", "dynamic-list",
    "export-dynamic-symbol-list", "retain-symbols-file", "symbol-ordering-file", "section-ordering-file",
    "call-graph-ordering-file", "remap-inputs-file",
];

#[derive(Default)]
pub struct Pipes(Vec<(PathBuf, Arc<[u8]>)>);

impl Pipes {
    pub(super) fn drain(arguments: &Arguments) -> Result<Pipes> {
        let mut pipes = Pipes::default();
        for item in arguments.items.iter().filter(|item| item.is(NAME_AN_INPUT)) {
            let path = arguments.locate(item.path());
            if pipes.contents(&path).is_none() && path.metadata().is_ok_and(|file| file.file_type().is_fifo()) {
                let contents = std::fs::read(&path).with_context(|| path.display().to_string())?;
                pipes.0.push((path, contents.into()));
            }
        }
        Ok(pipes)
    }

    pub fn all(&self) -> &[(PathBuf, Arc<[u8]>)] {
        &self.0
    }

    pub fn contents(&self, path: &Path) -> Option<&[u8]> {
        let (_, contents) = self.0.iter().find(|(known, _)| known == path)?;
        Some(contents)
    }

    /// Starts writing each pipe's contents into it. A thread does that, since a pipe holds little.
    pub(super) fn refill(&self) -> Result<()> {
        for (path, contents) in &self.0 {
            // The reader of an unnamed pipe sees its end at once unless a writer is there already. Opening a named
            // pipe waits for its reader.
            let mut unnamed = None;
            if is_unnamed(path) {
                unnamed = Some(open_for_writing(path).with_context(|| path.display().to_string())?);
            }
            let path = path.clone();
            let contents = Arc::clone(contents);
            std::thread::Builder::new().spawn(move || match unnamed {
                Some(mut pipe) => pipe.write_all(&contents),
                None => open_for_writing(&path)?.write_all(&contents),
            })?;
        }
        Ok(())
    }
}

/// On Linux, this gives the writing end of the pipe even if `/dev/fd/N` is its reading end.
fn open_for_writing(path: &Path) -> std::io::Result<File> {
    File::options().write(true).open(path)
}

/// `/dev/stdin` leads to `/proc/self/fd/0`, and that to a name like `pipe:[1234]`.
fn is_unnamed(path: &Path) -> bool {
    let mut path = path.to_owned();
    while let Ok(target) = path.read_link() {
        if target.as_os_str().as_bytes().starts_with(b"pipe:") {
            return true;
        }
        path = path.with_file_name(target);
    }
    false
}
