//! The two kinds of sidecar file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use memmap2::MmapMut;
use rayon::prelude::*;

use super::binary::Layout;
use super::{Address, Document, Pieces, json};

const WORTH_MAPPING: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    Binary,
}

impl Format {
    pub const ALL: [Format; 2] = [Format::Json, Format::Binary];

    pub fn suffix(self) -> &'static str {
        match self {
            Format::Json => ".ldmark.json",
            Format::Binary => ".ldmark",
        }
    }

    /// The default sidecar of a linked file.
    pub fn beside(self, output: &Path) -> PathBuf {
        let mut path = output.as_os_str().to_owned();
        path.push(self.suffix());
        path.into()
    }

    /// Writes the document, with the pieces of it that are still apart.
    pub fn write(self, document: &mut Document, pieces: &mut Pieces, file: &File) -> Result<()> {
        if self == Format::Binary {
            let layout = Layout::with_pieces(document, pieces, Address(0))?;
            if layout.size() < WORTH_MAPPING || write_mapped(&layout, file).is_err() {
                layout.write(file)?;
            }
            return Ok(());
        }
        pieces.move_into(document);
        let mut out = BufWriter::new(file);
        json::write(document, &mut out)?;
        Ok(out.flush()?)
    }
}

/// Fills a new file from every core, where `write` lets in one at a time. This fails for a pipe, on a full disk, and
/// on older kernels and some file systems; `write` then does the work, or says why it cannot.
fn write_mapped<'l>(layout: &'l Layout, file: &File) -> io::Result<()> {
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
