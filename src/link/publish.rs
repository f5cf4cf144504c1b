//! Writing the results. At no moment is there an old sidecar beside a new program, or half of anything.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::describe::Description;
use super::options::Sidecar;
use super::{Job, mapped};
use crate::elf::{Address, Elf, Image, archive};
use crate::linker::process::Doomed;
use crate::map::binary::{self, Layout};
use crate::map::embedded::{self, Room};
use crate::map::{Format, Text};

fn sidecar_path(job: &Job) -> Option<PathBuf> {
    match &job.options.sidecar {
        Sidecar::Beside => Some(job.options.format.beside(&job.output)),
        Sidecar::At(path) => Some(path.clone()),
        Sidecar::None => None,
    }
}

/// The first bytes of a regular file.
fn head(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(Some(path).filter(|path| path.is_file())?).ok()?.take(20).read_to_end(&mut head).ok()?;
    Some(head)
}

/// Before the link: refuses a sidecar path that cannot work, and removes the maps that the link will outdate.
pub(super) fn prepare(job: &Job) -> Result<()> {
    let mut old = Format::ALL.map(|format| format.beside(&job.output)).to_vec();
    if let Sidecar::At(path) = &job.options.sidecar {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        ensure!(
            folder.is_dir(),
            "{}: cannot write the map, as there is no folder {}",
            path.display(),
            folder.display()
        );
        ensure!(!path.is_dir(), "{}: cannot write the map, as this is a folder", path.display());
        let is_output = std::path::absolute(path).ok() == std::path::absolute(&job.output).ok();
        let is_precious = head(path).is_some_and(|head| Elf::is_elf(&head) || archive::is_archive(&head));
        ensure!(
            !is_output && !is_precious,
            "{}: the map would overwrite a program or an object; name another file",
            path.display()
        );
        let is_map = |head: Vec<u8>| head.starts_with(&binary::MAGIC) || head.starts_with(br#"{"format":"ldmark""#);
        old.extend(head(path).is_some_and(is_map).then(|| path.canonicalize().unwrap_or_else(|_| path.clone())));
    }
    for path in old.iter().filter(|path| path.is_file()) {
        // Freeing a large file takes a while, and happens when it is last closed, so that is left to another thread.
        let large = File::open(path).ok().filter(|file| file.metadata().is_ok_and(|metadata| metadata.len() > 1 << 20));
        match fs::remove_file(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                bail!("{}: cannot remove the old map: {error}", path.display())
            }
            _ => drop(large.map(|file| std::thread::Builder::new().spawn(|| drop(file)))),
        }
    }
    Ok(())
}

fn room(description: &Description, job: &Job, image: &Image) -> Option<Room> {
    Room::find(image)
        .or_else(|| (description.has_reservation || job.options.embed).then(|| Room::between_symbols(image)).flatten())
}

/// The size of the table, with a margin for what making room for it can change.
fn comfortable_size(needed: u64) -> u64 {
    (needed + needed / 256 + 64).next_multiple_of(64)
}

/// How much room `embed` has yet to add.
pub(super) fn missing_room(job: &Job, description: &Description, image: &Image) -> Result<Option<u64>> {
    let (needed, room) = (description.layout(Address(0))?.size(), room(description, job, image));
    match room.map(|room| room.size) {
        Some(size) if size >= needed => Ok(None),
        _ if job.options.embed && (description.has_content(job) || room.is_some()) => {
            Ok(Some(comfortable_size(needed)))
        }
        Some(size) => {
            let enough = comfortable_size(needed);
            bail!(
                "the table needs {needed} bytes but has {size}; write LDMARK_RESERVE({enough}) or pass --ldmark-embed"
            )
        }
        None if description.has_reservation => {
            bail!(
                "the linker script dropped or renamed the table's section; add `ldmark_table : {{ KEEP(*(ldmark_table)) }}` to it"
            )
        }
        None => Ok(None),
    }
}

pub(super) fn publish(job: &Job, description: &mut Description, image: &Image) -> Result<()> {
    let mut build_id = image.build_id().unwrap_or_default().to_vec();
    if let Some(room) = room(description, job, image) {
        let in_code = image.code_sections().any(|(_, code)| code.contains(room.address));
        ensure!(
            !in_code,
            "the linker script puts the table among the code; give it a section: `ldmark_table : {{ KEEP(*(ldmark_table)) }}`"
        );
        patch(job, &description.layout(room.address)?, image, room, &mut build_id)
            .context("cannot patch the table in")?;
    }
    let Some(path) = sidecar_path(job).filter(|_| description.has_content(job)) else { return Ok(()) };
    let document = &mut description.document;
    if !build_id.is_empty() {
        document.output.build_id = Text(document.strings.len() as u32);
        document
            .strings
            .to_mut()
            .extend(build_id.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).chain([0]));
    }
    write_sidecar(description, job.options.format, &path).with_context(|| format!("cannot write {}", path.display()))
}

fn write_sidecar(description: &mut Description, format: Format, path: &Path) -> Result<()> {
    // A device or a pipe cannot be replaced, and a symbolic link should not be.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        let file = File::options().write(true).open(path)?;
        return format.write(&mut description.document, &mut description.pieces, &file);
    }
    let path = path.read_link().map_or_else(|_| path.to_owned(), |target| path.with_file_name("").join(target));
    let (temporary, file) = Doomed::beside(&path)?;
    if format == Format::Binary {
        let layout = description.layout(Address(0))?;
        if layout.size() < mapped::WORTH_IT || mapped::write(&layout, &file).is_err() {
            layout.write(&file)?;
        }
    } else {
        format.write(&mut description.document, &mut description.pieces, &file)?;
    }
    Ok(fs::rename(temporary.path(), path)?)
}

/// The program is out of sight while it is patched, so a crash leaves no program rather than half of one.
fn patch(job: &Job, table: &Layout, image: &Image, room: Room, build_id: &mut Vec<u8>) -> Result<()> {
    let path = job.output.canonicalize()?;
    let (hidden, _) = Doomed::beside(&path)?;
    fs::rename(&path, hidden.path())?;
    let mut file = File::options().write(true).open(hidden.path())?;
    file.seek(SeekFrom::Start(room.offset.0))?;
    table.write(&file)?;
    if let Some((offset, distance)) = room.locator(image) {
        file.write_all_at(&distance, offset.0)?;
    }
    let is_fixed =
        job.arguments.last(&["build-id"]).is_some_and(|item| item.bytes().to_ascii_lowercase().starts_with(b"0x"));
    if let Some(old) = image.build_id().filter(|_| !is_fixed) {
        *build_id = embedded::covering_build_id(old, table);
        file.write_all_at(build_id, image.offset_of(old).0)?;
    }
    drop(file);
    Ok(fs::rename(hidden.path(), path)?)
}
