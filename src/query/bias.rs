//! The load bias: what the loader added to every link-time address.
//!
//! It comes from the program headers. With lld and mold a segment's address differs from its file offset, so "the
//! mapping's start less its offset" would be wrong.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::elf::PF_X;

use crate::format::{Address, FileKind, Image, Segment};
use crate::report::hexadecimal;

/// The bias of a file whose first page is at `base`, which is what `dladdr` calls `dli_fbase`.
pub fn from_base(image: &Image, base: Address) -> Result<u64> {
    const PAGE: u64 = 4096;
    // Loaders report a program that was not moved as having base 0.
    if base.0 == 0 && image.file.kind() == FileKind::FixedImage {
        return Ok(0);
    }
    // The first is the lowest, except in a kernel, whose per-CPU variables are linked at 0.
    let first = image.loads().next().context("no loadable segments")?;
    Ok(base.since(Address(first.address.0 & !(PAGE - 1))))
}

pub fn code_segments<'i>(image: &'i Image) -> impl Iterator<Item = &'i Segment> {
    image.loads().filter(|segment| segment.flags.contains(PF_X))
}

/// The address of the code at this offset in the file.
pub fn code_at_offset(image: &Image, offset: u64) -> Option<Address> {
    let segment = code_segments(image).find(|segment| offset.wrapping_sub(segment.offset.0) < segment.file_size)?;
    Some(segment.address + (offset - segment.offset.0))
}

/// The bias of a program whose executable segments lie just in `code`. `None` if this file's cannot.
pub fn from_code(image: &Image, code: &Range<Address>) -> Option<u64> {
    let start = code_segments(image).map(|segment| segment.address).min()?;
    let end = code_segments(image).map(|segment| segment.address + segment.file_size).max()?;
    let bias = code.start.since(start);
    (code.end.since(end) == bias && is_possible(image, bias)).then_some(bias)
}

/// The bias of a file of which an executable segment, in whole pages, takes `size` bytes from `start`.
pub fn from_mapping(image: &Image, start: Address, size: u64) -> Option<u64> {
    const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];
    let mut biases = Vec::new();
    for segment in code_segments(image) {
        for page in PAGE_SIZES {
            let first = Address(segment.address.0 & !(page - 1));
            if (segment.address + segment.file_size).since(first).checked_next_multiple_of(page) == Some(size) {
                biases.push(start.since(first));
            }
        }
    }
    biases.retain(|bias| is_possible(image, *bias));
    biases.dedup();
    if let [bias] = biases[..] { Some(bias) } else { None }
}

fn is_possible(image: &Image, bias: u64) -> bool {
    if image.file.kind() == FileKind::FixedImage { bias == 0 } else { bias.is_multiple_of(4096) }
}

/// If the process loaded the file at `path` before that was replaced or removed, a path that still opens the old one.
pub fn replaced_file(path: &Path, pid: u32) -> Result<Option<PathBuf>> {
    let text = maps_of(pid)?;
    let regions: Vec<MemoryArea> = text.split(|byte| *byte == b'\n').filter_map(MemoryArea::parse).collect();
    if regions.iter().any(MemoryArea::test_for(path)) {
        return Ok(None);
    }
    let in_real_folder =
        || Some(std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    let Some(real_path) = path.canonicalize().ok().or_else(in_real_folder) else { return Ok(None) };
    let name = [real_path.as_os_str().as_bytes(), b" (deleted)"].concat();
    let Some(region) = regions.iter().find(|region| region.path.as_os_str().as_bytes() == name) else {
        return Ok(None);
    };
    let Range { start, end } = region.range;
    let links = [format!("/proc/{pid}/exe"), format!("/proc/{pid}/map_files/{:x}-{:x}", start.0, end.0)];
    let link = links.into_iter().map(PathBuf::from).find(|link| MemoryArea::test_for(link)(region));
    link.map(Some).with_context(|| {
        format!(
            "{}: process {pid} has loaded an earlier file of this name, which only root may open; run ldmark as root, or \
             name a copy of that file and pass --base",
            path.display()
        )
    })
}

fn maps_of(pid: u32) -> Result<Vec<u8>> {
    let maps = format!("/proc/{pid}/maps");
    std::fs::read(&maps).with_context(|| format!("cannot read {maps}"))
}

/// The bias that the file at `path` has in a running process.
pub fn in_process(image: &Image, path: &Path, pid: u32) -> Result<u64> {
    let text = maps_of(pid)?;
    let mut regions: Vec<MemoryArea> = text.split(|byte| *byte == b'\n').filter_map(MemoryArea::parse).collect();
    regions.retain(MemoryArea::test_for(path));
    ensure!(
        !regions.is_empty(),
        "process {pid} runs another file, or an earlier build of this one; name the file that it has loaded"
    );
    match biases(image, &regions)[..] {
        [bias] => Ok(bias),
        [] => bail!("process {pid} has mapped this file, but not as its program headers say; pass --base"),
        _ => bail!("process {pid} has loaded this file more than once; pass --base to choose"),
    }
}

/// Each bias that puts every segment where the process has it. The file may be mapped as plain data too.
fn biases(image: &Image, regions: &[MemoryArea]) -> Vec<u64> {
    let segments: Vec<&Segment> = image.loads().filter(|segment| segment.file_size > 0).collect();
    let Some(first) = segments.first() else { return Vec::new() };
    let mut biases: Vec<u64> = regions.iter().filter_map(|region| region.bias_of(first)).collect();
    biases
        .retain(|bias| segments.iter().all(|segment| regions.iter().any(|area| area.bias_of(segment) == Some(*bias))));
    biases
}

/// `55d0c8a01000-55d0c8a02000 r-xp 00001000 fe:01 1835 /usr/bin/app`
struct MemoryArea<'a> {
    range: Range<Address>,
    executable: bool,
    offset: u64,
    device: (u32, u32),
    inode: u64,
    path: &'a Path,
}

impl<'a> MemoryArea<'a> {
    fn parse(line: &'a [u8]) -> Option<MemoryArea<'a>> {
        let fields: Vec<&[u8]> = line.splitn(6, |byte| *byte == b' ').collect();
        let [range, rights, offset, device, inode, path] = fields[..] else { return None };
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let (major, minor) = str::from_utf8(device).ok()?.split_once(':')?;
        Some(MemoryArea {
            range: Address(hexadecimal(start)?)..Address(hexadecimal(end)?),
            executable: rights.contains(&b'x'),
            offset: hexadecimal(str::from_utf8(offset).ok()?)?,
            device: (hexadecimal(major)? as u32, hexadecimal(minor)? as u32),
            inode: str::from_utf8(inode).ok()?.parse().ok()?,
            path: OsStr::from_bytes(path.trim_ascii_start()).as_ref(),
        })
    }

    /// Tells whether a region is of the file at `path`.
    fn test_for(path: &Path) -> impl Fn(&MemoryArea) -> bool + use<> {
        // A link in `/proc` to a file that is gone leads nowhere, but reads as the region's path does.
        let real_path = path.canonicalize().or_else(|_| path.read_link()).ok();
        let metadata = path.metadata().ok();
        move |region| {
            metadata.as_ref().is_some_and(|metadata| {
                let device = (rustix::fs::major(metadata.dev()), rustix::fs::minor(metadata.dev()));
                // Overlay file systems and btrfs show another device here than `stat` does.
                region.inode == metadata.ino() && (region.device == device || Some(region.path) == real_path.as_deref())
            })
        }
    }

    /// The bias, if this region holds the start of `segment`.
    fn bias_of(&self, segment: &Segment) -> Option<u64> {
        let start = self.range.start + segment.offset.0.checked_sub(self.offset)?;
        let may_hold = self.executable || !segment.flags.contains(PF_X);
        (may_hold && self.range.contains(&start)).then(|| start.since(segment.address))
    }
}
