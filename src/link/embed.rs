//! The table inside the program: making room for it, and patching it in.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::describe::Description;
use super::options::Options;
use super::report::Report;
use super::run::{FinishedLink, Session, Streams, run_linker};
use crate::format::{self, Address, Image, Mapping, Room};
use crate::inputs::Inputs;
use crate::linker::{Arguments, MemoryFile, RemoveOnDrop, cache};
use crate::map::embedded::{self, Form};

const SCRIPT_LINE: &str = "`ldmark_table : { KEEP(*(ldmark_table)) }`";

/// How much room `embed` has yet to add. Without that option, too little room is an error. `relinks` counts the
/// earlier attempts to add it.
pub(super) fn missing_room(description: &Description, options: &Options, relinks: u32) -> Result<Option<u64>> {
    if !description.has_content(options) && !description.has_reservation {
        return Ok(None);
    }
    let needed = description.layout(Address(0))?.size();
    // Making room moves the data, and so changes the table a little. A compact one changes more, as the distances that it
    // packs grow, and packs less well again once the code is shuffled.
    let pieces = description.document.pieces.len() as u64;
    let spare = match options.table {
        Form::Compact if pieces > 0 => needed / 12 + 4 * pieces + 384,
        Form::Compact => needed / 32 + 64,
        // A shuffled copy's table names the original.
        Form::Plain | Form::Full if pieces > 0 => needed / 256 + 192,
        Form::Plain | Form::Full => needed / 256 + 64,
    };
    // Each attempt that fell short makes the next four times as generous.
    let enough = (needed + (spare << (2 * relinks))).next_multiple_of(64);
    match description.room {
        Some(room) if room.size >= needed => Ok(None),
        room if options.embed && (description.has_content(options) || room.is_some()) => Ok(Some(enough)),
        Some(Room { size, .. }) => {
            let reserve = description.reserving_macro.unwrap_or("LDMARK_RESERVE");
            bail!(
                "the table needs {needed} bytes but has {size}; write {reserve}({enough}), or pass --ldmark-embed or \
                 set LDMARK_EMBED=1"
            )
        }
        None if description.has_reservation => {
            bail!("the linker script dropped or renamed the table's section; add {SCRIPT_LINE} to it")
        }
        None => Ok(None),
    }
}

/// Repeats the link that made `image`, with an object that adds `size` bytes of room.
pub(super) fn relink_with_room<'s>(
    session: Session<'s>,
    inputs: &Inputs,
    image: &Image,
    size: u64,
    report: &mut Report,
) -> Result<FinishedLink<'s>> {
    let invocation = session.invocation;
    let object = lasting_file(session, ".o", &embedded::reservation(image, size)?)?;
    let keep_file = |suffix: &str, contents: &[u8]| lasting_file(session, suffix, contents);
    let words = invocation.dialect.with_room(invocation, inputs, image, &object, &keep_file)?;

    report.say("linking again, with room for the table");
    // The user has seen this link's messages once.
    let mut log = MemoryFile::new()?;
    let (status, run) = run_linker(session, invocation.parse(words), Streams::Logged(&log), report)?;
    let log = log.contents()?;
    ensure!(status.success(), "the link failed once the table was added: {}", String::from_utf8_lossy(&log).trim());
    run
}

/// The linker's map names each input, and must be the same from one link to the next.
fn lasting_file(session: Session, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
    match cache::keep_file(suffix, contents) {
        Some(path) => Ok(path),
        None => session.scratch.new_file(suffix, contents),
    }
}

/// A report of the layout on stdout has to be of the last link, the one with the table. If the user asks for one, this
/// gives a file in which to hold it back.
pub(super) fn file_for_stdout(options: &Options, arguments: &Arguments) -> Result<Option<MemoryFile>> {
    let prints_layout = arguments.has(&["M", "print-map", "cref", "print-memory-usage"])
        || arguments.last(&["Map"]).is_some_and(|item| matches!(item.bytes(), b"-" | b"/dev/stdout"));
    Ok(if options.embed && prints_layout { Some(MemoryFile::new()?) } else { None })
}

/// Writes the table into its room, if there is one. Returns the program's build ID as it is afterwards.
pub(super) fn patch(description: &Description, output: &Path, image: &Image) -> Result<Vec<u8>> {
    let mut build_id = image.build_id().unwrap_or_default().to_vec();
    let Some(room) = description.room else { return Ok(build_id) };
    ensure!(
        !image.code_sections().any(|(_, code)| code.contains(room.address)),
        "the linker script puts the table among the code; give it a section: {SCRIPT_LINE}"
    );
    let table = description.layout(room.address)?;
    let mut small_patches = Vec::new();
    if let Some((offset, distance)) = room.locator(image) {
        small_patches.push((offset, distance.to_vec()));
    }
    if let Some(old) = image.build_id()
        && may_change_build_id(description, image)
    {
        build_id = embedded::covering_build_id(old, &table);
        small_patches.push((image.offset_of(old), build_id.clone()));
    }

    let write = || {
        // The program is out of sight while it is patched, so a crash leaves no program rather than half of one.
        let path = output.canonicalize()?;
        let (hidden, _) = RemoveOnDrop::file_beside(&path)?;
        fs::rename(&path, hidden.path())?;
        let mut file = File::options().write(true).open(hidden.path())?;
        file.seek(SeekFrom::Start(room.offset.0))?;
        table.write(&file)?;
        for (offset, bytes) in &small_patches {
            file.write_all_at(bytes, offset.0)?;
        }
        for (offset, bytes) in format::seal(&Mapping::open(hidden.path())?)? {
            file.write_all_at(&bytes, offset.0)?;
        }
        drop(file);
        fs::rename(hidden.path(), path)?;
        anyhow::Ok(())
    };
    write().context("cannot patch the table in")?;
    Ok(build_id)
}

/// An ID that the user chose stays, and so does one that a separate debug file has too.
fn may_change_build_id(description: &Description, image: &Image) -> bool {
    let is_fixed = description.document.identity.is_some_and(|identity| identity.has_fixed_build_id());
    !is_fixed && !image.names_a_debug_file()
}
