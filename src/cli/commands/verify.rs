//! `ldmark verify`

use std::ffi::OsString;
use std::io::Write;

use anyhow::{Context, Result, ensure};

use crate::cli::output::{Out, QueryStatus};
use crate::cli::subject::Subject;
use crate::format::Image;
use crate::link::options::Options;
use crate::map::Mark;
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
}

impl Verify {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let mut conditions = Options::default();
        conditions.set("require", &self.require).context("--require")?;
        // A variable that was never set must not open the gate.
        ensure!(self.require.is_empty() || conditions.insists(), "--require names no mark");
        // Opening the map compares the code.
        let file = self.subject.open()?;
        let map = file.document();
        let program = self.subject.program(&file)?.display();
        let moved: Vec<_> = self.subject.with_image(&file, |image, _| {
            Ok(map.live_marks().iter().filter(|mark| has_moved(image, mark)).collect())
        })?;
        if let Some(first) = moved.first() {
            return Ok(QueryStatus::NotFound(format!(
                "{program}: the code matches, but the file offset is stale for {}, starting with {:?}; link again",
                counted(moved.len(), "mark"),
                map.string(first.name)
            )));
        }
        let unmet = conditions.unmet_requirements(&map);
        if !unmet.is_empty() {
            return Ok(QueryStatus::NotFound(format!(
                "{program}: no live mark matches the required {}",
                unmet.join(", ")
            )));
        }
        let marks = counted(map.live_marks().len(), "live mark");
        writeln!(out, "{}", printable(&format!("{program}: matches {} ({marks})", file.path.display())))?;
        Ok(QueryStatus::Found)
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
