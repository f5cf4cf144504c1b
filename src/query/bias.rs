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
use object::elf::{ET_EXEC, PF_X};

use crate::elf::{Address, Image, Segment};

/// The bias of a file whose first page is at `base`, which is what `dladdr` calls `dli_fbase`.
pub fn from_base(image: &Image, base: Address) -> Result<u64> {
    const PAGE: u64 = 4096;
    // Loaders report a program that was not moved as having base 0.
    if base.0 == 0 && image.elf.kind() == ET_EXEC {
        return Ok(0);
    }
    let lowest = image.loads().map(|segment| segment.address).min().context("no loadable segments")?;
    Ok(base.since(Address(lowest.0 & !(PAGE - 1))))
}

/// The bias that the file at `path` has in a running process.
pub fn in_process(image: &Image, path: &Path, pid: u32) -> Result<u64> {
    let maps = format!("/proc/{pid}/maps");
    let text = std::fs::read(&maps).with_context(|| format!("cannot read {maps}"))?;
    let (real_path, metadata) = (path.canonicalize()?, path.metadata()?);
    let device = (libc::major(metadata.dev()), libc::minor(metadata.dev()));
    // Overlay file systems and btrfs show another device here than `stat` does.
    let is_this_file =
        |region: &Region| region.inode == metadata.ino() && (region.device == device || region.path == real_path);
    let regions: Vec<_> = text.split(|byte| *byte == b'\n').filter_map(Region::parse).filter(is_this_file).collect();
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
fn biases(image: &Image, regions: &[Region]) -> Vec<u64> {
    let segments = || image.loads().filter(|segment| segment.file_size > 0);
    let explains_all =
        |bias: &u64| segments().all(|segment| regions.iter().any(|region| region.bias_of(segment) == Some(*bias)));
    let Some(first) = segments().next() else { return Vec::new() };
    regions.iter().filter_map(|region| region.bias_of(first)).filter(explains_all).collect()
}

/// `55d0c8a01000-55d0c8a02000 r-xp 00001000 fe:01 1835 /usr/bin/app`
struct Region<'a> {
    range: Range<Address>,
    executable: bool,
    offset: u64,
    device: (u32, u32),
    inode: u64,
    path: &'a Path,
}

impl<'a> Region<'a> {
    fn parse(line: &'a [u8]) -> Option<Region<'a>> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = field()?.split_once('-')?;
        let (executable, offset) = (field()?.contains('x'), hex(field()?)?);
        let (major, minor) = field()?.split_once(':')?;
        Some(Region {
            range: Address(hex(start)?)..Address(hex(end)?),
            executable,
            offset,
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: field()?.parse().ok()?,
            path: OsStr::from_bytes(fields.next()?.trim_ascii_start()).as_ref(),
        })
    }

    /// The bias, if this region holds the start of `segment`.
    fn bias_of(&self, segment: &Segment) -> Option<u64> {
        let start = self.range.start + segment.offset.0.checked_sub(self.offset)?;
        let may_hold = self.executable || !segment.flags.contains(PF_X);
        (may_hold && self.range.contains(&start)).then(|| start.since(segment.address))
    }
}
