//! Writing a large map from every core, where `write` lets one into a file at a time.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use memmap2::MmapMut;
use rayon::prelude::*;

use crate::map::binary::Layout;

pub(super) const WORTH_IT: u64 = 8 << 20;

/// Fills a new file. This fails on a full disk, before Linux 5.14 and on some file systems. The file's position is
/// left at 0, so that a plain write can then do the work, or say why it cannot.
pub(super) fn write<'l>(layout: &'l Layout, file: &File) -> io::Result<()> {
    /// A multiple of every page size.
    const SHARE: usize = 2 << 20;
    let check = |status: libc::c_int| if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
    // SAFETY: the call takes no pointers.
    check(unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, layout.size().try_into().map_err(io::Error::other)?) })?;
    // SAFETY: the file is our own, under a temporary name.
    let mut mapped = unsafe { MmapMut::map_mut(file) }?;
    let with_start = |end: &mut usize, part: &'l [u8]| Some((std::mem::replace(end, *end + part.len()), part));
    let parts: Vec<(usize, &[u8])> = layout.parts().scan(0, with_start).collect();
    mapped.par_chunks_mut(SHARE).enumerate().try_for_each(|(number, share)| {
        let (address, length) = (share.as_mut_ptr().cast(), share.len());
        // SAFETY: the range is mapped. Taking its pages here gives an error where touching them would raise SIGBUS.
        check(unsafe { libc::madvise(address, length, libc::MADV_POPULATE_WRITE) })?;
        let (from, mut room) = (number * SHARE, share);
        for (start, part) in &parts[parts.partition_point(|(start, part)| start + part.len() <= from)..] {
            _ = room.write(&part[from.saturating_sub(*start)..]);
            if room.is_empty() {
                break;
            }
        }
        // SAFETY: the file keeps the bytes of a shared mapping, and we are done with them.
        check(unsafe { libc::madvise(address, length, libc::MADV_DONTNEED) })
    })
}
