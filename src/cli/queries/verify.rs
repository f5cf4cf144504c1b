//! `ldmark verify`

use std::io::Write;

use anyhow::Result;

use super::subject::Subject;
use super::{Out, Outcome};
use crate::elf::Image;
use crate::map::Mark;
use crate::query::counted;
use crate::query::names::printable;

/// Check that a map still describes its file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldmark verify /usr/local/bin/app --map build/app.ldmark.json")]
pub struct Verify {
    #[command(flatten)]
    subject: Subject,
}

impl Verify {
    pub(super) fn run(self, out: &mut Out) -> Result<Outcome> {
        // Opening the map compares the code.
        let file = self.subject.open()?;
        let (map, program) = (file.document(), self.subject.program(&file)?.display());
        let moved: Vec<_> = self.subject.with_image(&file, |image, _| {
            Ok(map.live_marks().iter().filter(|mark| has_moved(image, mark)).collect())
        })?;
        if let Some(first) = moved.first() {
            return Ok(Outcome::NotFound(format!(
                "{program}: the code matches, but the file offset is stale for {}, starting with {:?}; link again",
                counted(moved.len(), "mark"),
                map.string(first.name)
            )));
        }
        let marks = counted(map.live_marks().len(), "live mark");
        writeln!(out, "{}", printable(&format!("{program}: matches {} ({marks})", file.path.display())))?;
        Ok(Outcome::Found)
    }
}

/// Overlays put several segments at one address, and a mark may sit at the very end of its segment.
fn has_moved(image: &Image, mark: &Mark) -> bool {
    mark.has(Mark::HAS_FILE_OFFSET)
        && !image.loads().any(|segment| {
            let distance = mark.address.since(segment.address);
            distance <= segment.file_size && segment.offset.0.checked_add(distance) == Some(mark.file_offset.0)
        })
}
