//! The load bias: what the loader added to every link-time address.
//!
//! It comes from the program headers. With lld and mold a segment's address differs from its file offset, so "the
//! mapping's start less its offset" would be wrong.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use object::elf::PF_X;

use super::readings::hexadecimal;
use crate::format::{Address, FileKind, Image, Segment};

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

/// The bias that the file at `path` has in a running process.
pub fn in_process(image: &Image, path: &Path, pid: u32) -> Result<u64> {
    let maps = format!("/proc/{pid}/maps");
    let text = std::fs::read(&maps).with_context(|| format!("cannot read {maps}"))?;
    let real_path = path.canonicalize()?;
    let metadata = path.metadata()?;
    let device = (rustix::fs::major(metadata.dev()), rustix::fs::minor(metadata.dev()));
    let mut regions: Vec<MemoryArea> = text.split(|byte| *byte == b'\n').filter_map(MemoryArea::parse).collect();
    // Overlay file systems and btrfs show another device here than `stat` does.
    regions.retain(|region| region.inode == metadata.ino() && (region.device == device || region.path == real_path));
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

    /// The bias, if this region holds the start of `segment`.
    fn bias_of(&self, segment: &Segment) -> Option<u64> {
        let start = self.range.start + segment.offset.0.checked_sub(self.offset)?;
        let may_hold = self.executable || !segment.flags.contains(PF_X);
        (may_hold && self.range.contains(&start)).then(|| start.since(segment.address))
    }
}
