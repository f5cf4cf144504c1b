//! The table inside the program: making room for it, and patching it in.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use object::elf;

use super::describe::Description;
use super::options::Options;
use super::report::Report;
use super::run::{FinishedLink, Session, Streams, run_linker};
use crate::format::{Address, Binary, Image, Mapping, Section};
use crate::linker::arguments::{INPUT, Item, with_path};
use crate::linker::inputs::ScriptEffects;
use crate::linker::{Arguments, Family, MemoryFile, RemoveOnDrop};
use crate::map::Tables;
use crate::map::embedded::{self, Room};

const SCRIPT_LINE: &str = "`ldmark_table : { KEEP(*(ldmark_table)) }`";

fn find_room(description: &Description, options: &Options, image: &Image) -> Option<Room> {
    match Room::find(image) {
        None if description.has_reservation || options.embed => Room::between_symbols(image),
        found => found,
    }
}

/// How much room `embed` has yet to add. Without that option, too little room is an error.
pub(super) fn missing_room(description: &Description, options: &Options, image: &Image) -> Result<Option<u64>> {
    if !description.has_content(options) && !description.has_reservation {
        return Ok(None);
    }
    let needed = description.layout(Address(0))?.size();
    // Making room can change the table a little. A compact one also packs less well once the code is shuffled.
    let may_be_shuffled = options.compact && options.tables.has(Tables::BLOCKS) && options.tables.has(Tables::FIXUPS);
    let spare = if may_be_shuffled { needed / 12 + 256 } else { needed / 256 + 64 };
    let enough = (needed + spare).next_multiple_of(64);
    match find_room(description, options, image) {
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
    scripts: &ScriptEffects,
    image: &Image,
    size: u64,
    report: &mut Report,
) -> Result<FinishedLink<'s>> {
    let invocation = session.invocation;
    let object = session.scratch.new_file(".o", &embedded::reservation(image, size)?)?;
    // The user's list of dependencies must not name our temporary object.
    let arguments = invocation.parse(invocation.arguments.without(|item| item.is(&["dependency-file", "reproduce"])));
    let mut words = arguments.words.clone();
    words.insert(place_for_an_object(&arguments), OsString::from(object));
    if invocation.identity.family == Family::Lld
        && let Some(script) = script_to_follow_the_code(scripts, image)
    {
        words.push(with_path("--script=", &session.scratch.new_file(".ld", &script)?));
    }

    report.say("linking again, with room for the table");
    // The user has seen this link's messages once.
    let mut log = MemoryFile::new()?;
    let (status, run) = run_linker(session, invocation.parse(words), Streams::Logged(&log), report)?;
    let log = log.contents()?;
    ensure!(status.success(), "the link failed once the table was added: {}", String::from_utf8_lossy(&log).trim());
    run
}

/// lld puts a section that the user's script does not name after one like it. Where there is none, and no memory
/// region to keep to, it goes before the code, and takes the address that the script meant for that.
fn script_to_follow_the_code(scripts: &ScriptEffects, image: &Image) -> Option<Vec<u8>> {
    let is_constant_data =
        |section: &Section| section.elf_type() == elf::SHT_PROGBITS && !section.is_code() && !section.is_writable();
    if !scripts.has_layout || scripts.has_regions || image.loaded.iter().any(|(_, section)| is_constant_data(section)) {
        return None;
    }
    let (_, code) = image.code_sections().last()?;
    let name = image.file.section_name(code);
    Some([b"SECTIONS { ldmark_table : { KEEP(*(ldmark_table)) } } INSERT AFTER ", name, b";"].concat())
}

/// The position among the words at which one more object is read as an object, and linked for certain. Options and
/// scripts can switch to raw data or to optional objects, so that is right after the first plain object. Going before
/// it would change the file from which some linkers take the program's flags.
fn place_for_an_object(arguments: &Arguments) -> usize {
    let is_object = |item: &Item| {
        let file = Mapping::open(&arguments.locate(item.path()));
        file.is_ok_and(|file| Binary::is_object(&file))
    };
    match arguments.items.iter().find(|item| item.is(&[INPUT, "library", "format", "start-lib"])) {
        Some(first) if first.key == INPUT && is_object(first) => first.words.end,
        Some(first) => first.words.start,
        None => arguments.words.len(),
    }
}

/// Writes the table into its room, if there is one. Returns the program's build ID as it is afterwards.
pub(super) fn patch(
    description: &Description,
    options: &Options,
    arguments: &Arguments,
    image: &Image,
) -> Result<Vec<u8>> {
    let mut build_id = image.build_id().unwrap_or_default().to_vec();
    if !description.has_content(options) && !description.has_reservation {
        return Ok(build_id);
    }
    let Some(room) = find_room(description, options, image) else { return Ok(build_id) };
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
        && may_change_build_id(arguments, image)
    {
        build_id = embedded::covering_build_id(old, &table);
        small_patches.push((image.offset_of(old), build_id.clone()));
    }

    let write = || {
        // The program is out of sight while it is patched, so a crash leaves no program rather than half of one.
        let path = arguments.output().canonicalize()?;
        let (hidden, _) = RemoveOnDrop::file_beside(&path)?;
        fs::rename(&path, hidden.path())?;
        let mut file = File::options().write(true).open(hidden.path())?;
        file.seek(SeekFrom::Start(room.offset.0))?;
        table.write(&file)?;
        for (offset, bytes) in &small_patches {
            file.write_all_at(bytes, offset.0)?;
        }
        drop(file);
        fs::rename(hidden.path(), path)?;
        anyhow::Ok(())
    };
    write().context("cannot patch the table in")?;
    Ok(build_id)
}

/// An ID that the user chose stays, and so does one that a separate debug file has too.
fn may_change_build_id(arguments: &Arguments, image: &Image) -> bool {
    let is_chosen =
        arguments.last(&["build-id"]).is_some_and(|item| item.bytes().to_ascii_lowercase().starts_with(b"0x"));
    !is_chosen && image.file.sections_named(b".gnu_debuglink").next().is_none()
}
