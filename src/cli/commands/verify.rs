//! `ldmark verify`

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::cli::output::{Out, QueryStatus, write_json_line};
use crate::cli::subject::Subject;
use crate::format::Image;
use crate::link::options::Options;
use crate::map::identity::RawImage;
use crate::map::{MapFile, Mark, Stale, readable};
use crate::query::counted;
use crate::query::names::printable;

/// Check that a map still describes its file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark verify /usr/local/bin/app --map build/app.ldmark.json\n  \
                        ldmark verify app --require 'start,probe_*'")]
pub struct Verify {
    #[command(flatten)]
    subject: Subject,
    /// Also check that each of these globs matches a live mark
    #[arg(long, value_name = "GLOBS")]
    require: Vec<OsString>,
    /// Print the verdict as a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Verdict {
    /// Whether the exit status is 0.
    ok: bool,
    file: String,
    map: String,
    stale: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    live_marks: Option<usize>,
    /// The globs of `--require` that match no live mark.
    unmet: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Verdict {
    fn about(file: &Path, map: &Path) -> Verdict {
        let text = |path: &Path| readable(path.as_os_str().as_encoded_bytes()).into_owned();
        Verdict { file: text(file), map: text(map), ..Verdict::default() }
    }
}

impl Verify {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let mut conditions = Options::default();
        conditions.set("require", &self.require).context("--require")?;
        // A variable that was never set must not open the gate.
        ensure!(self.require.is_empty() || conditions.insists(), "--require names no mark");
        // Opening the map compares it with the program.
        let verdict = match self.subject.open() {
            Ok(file) => self.judge(&file, &conditions)?,
            Err(error) if self.json => {
                let stale: Stale = error.downcast()?;
                Verdict { stale: true, reason: Some(stale.to_string()), ..Verdict::about(&stale.program, &stale.map) }
            }
            Err(error) => return Err(error),
        };
        if self.json {
            write_json_line(out, &verdict)?;
        } else if verdict.ok {
            let marks = counted(verdict.live_marks.unwrap_or(0), "live mark");
            writeln!(out, "{}", printable(&format!("{}: matches {} ({marks})", verdict.file, verdict.map)))?;
        }
        Ok(verdict.reason.map_or(QueryStatus::Found, QueryStatus::NotFound))
    }

    fn judge(&self, file: &MapFile, conditions: &Options) -> Result<Verdict> {
        let map = file.document();
        let (program, moved): (&Path, Vec<&Mark>) = match file.raw_image {
            None => {
                let find_moved = |image: &Image, _: &Path| {
                    Ok(map.live_marks().iter().filter(|mark| has_moved(image, mark)).collect())
                };
                (self.subject.program(file)?, self.subject.with_image(file, find_moved)?)
            }
            Some(RawImage::Same) => (&file.path, Vec::new()),
            Some(_) => bail!(
                "{}: this raw image lacks some of the program, so it cannot be compared; verify the linked file",
                self.subject
            ),
        };
        let mut verdict = Verdict::about(program, &file.path);
        verdict.live_marks = Some(map.live_marks().len());
        verdict.unmet = conditions.unmet_requirements(&map).into_iter().map(String::from).collect();
        let name = &verdict.file;
        if let Some(first) = moved.first() {
            verdict.reason = Some(format!(
                "{name}: the code matches, but the file offset is stale for {}, starting with {:?}; link again",
                counted(moved.len(), "mark"),
                map.string(first.name)
            ));
            verdict.stale = true;
        } else if !verdict.unmet.is_empty() {
            verdict.reason = Some(format!("{name}: no live mark matches the required {}", verdict.unmet.join(", ")));
        }
        verdict.ok = verdict.reason.is_none();
        Ok(verdict)
    }
}

/// Overlays put several segments at one address, and a mark may sit at the very end of its segment.
fn has_moved(image: &Image, mark: &Mark) -> bool {
    mark.has(Mark::HAS_FILE_OFFSET)
        && !image.is_debug_file()
        && !image.loads().any(|segment| {
            let distance = mark.address.since(segment.address);
            distance <= segment.file_size && segment.offset.0.checked_add(distance) == Some(mark.file_offset.0)
        })
}
