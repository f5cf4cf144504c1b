//! `ldmark shuffle`

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::cli::output::{Out, QueryStatus, tell, write_json_line};
use crate::cli::subject::Subject;
use crate::format::FileId;
use crate::map::{Chunks, Format, MapFile, Tables};
use crate::query::counted;
use crate::query::names::printable;
use crate::shuffle::{self, Shuffled};

/// Write a copy of a program with its functions in another order (link with emit=blocks,fixups)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldmark shuffle app --seed \"$RANDOM\" -o app.shuffled")]
pub struct Shuffle {
    #[command(flatten)]
    subject: Subject,
    /// Chooses the order. The same seed gives the same file
    #[arg(long, value_name = "N")]
    seed: u64,
    /// Where to write the copy. Its map goes beside it
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// Print what moved as a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary {
    functions: usize,
    moved: usize,
    pinned: usize,
    moved_bytes: u64,
}

impl Shuffle {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let file = self.subject.open()?;
        let map = file.document();
        ensure!(
            map.tables.has(Tables::BLOCKS) && map.tables.has(Tables::FIXUPS),
            "{}: shuffling needs blocks and fixups; link again with --ldmark-emit=blocks,fixups",
            self.subject
        );
        let program = self.subject.program(&file)?;
        let format = sidecar_format(&file);
        let sidecar = format.map(|format| format.beside(&self.output));
        for path in std::iter::once(&self.output).chain(&sidecar) {
            let Some(existing) = FileId::of(path) else { continue };
            let is_input = [program, &file.path].iter().any(|input| FileId::of(input) == Some(existing));
            ensure!(!is_input, "{}: this is the file to shuffle, or its map; name another output", path.display());
            ensure!(path.is_file(), "{}: not a regular file; name another output", path.display());
        }

        let name = self.output.as_os_str().as_bytes();
        let mut shuffled = self.subject.with_image(&file, |image, _| shuffle::shuffle(image, &map, self.seed, name))?;
        // The copy is ours, so it must not be set-user-ID.
        let mode = program.metadata()?.permissions().mode() & 0o777;
        replace(&self.output, mode, |mut file| Ok(file.write_all(&shuffled.bytes)?))?;
        if let (Some(format), Some(path)) = (format, sidecar) {
            replace(&path, 0o666, |file| format.write(&mut shuffled.map, &mut Chunks::default(), file))?;
        }
        self.report(out, &shuffled)?;
        Ok(QueryStatus::Found)
    }

    fn report(&self, out: &mut Out, shuffled: &Shuffled) -> Result<()> {
        let output = self.output.display().to_string();
        if !shuffled.dropped.is_empty() {
            tell(format_args!("{output}: dropped what describes the old order: {}", shuffled.dropped.join(", ")));
        }
        let summary = Summary {
            functions: shuffled.map.functions.len(),
            moved: shuffled.moved_functions,
            pinned: shuffled.pinned_functions,
            moved_bytes: shuffled.moved_bytes,
        };
        if self.json {
            return Ok(write_json_line(out, &summary)?);
        }
        let Summary { moved, pinned, moved_bytes, .. } = summary;
        let functions = counted(summary.functions, "function");
        let bytes = counted(moved_bytes as usize, "byte");
        Ok(writeln!(out, "{}: moved {moved} of {functions} ({bytes}); {pinned} pinned", printable(&output))?)
    }
}

/// The copy gets a sidecar like the original's, or none if that has only an embedded table.
fn sidecar_format(file: &MapFile) -> Option<Format> {
    if file.program.as_ref() == Some(&file.path) {
        return None;
    }
    let is_json = file.path.extension().is_some_and(|extension| extension == "json");
    Some(if is_json { Format::Json } else { Format::Binary })
}

/// Nobody sees half of the file.
fn replace(path: &Path, mode: u32, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let attempt = || -> Result<()> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        write(draft.as_file())?;
        draft.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
