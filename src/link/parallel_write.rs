//! Writing a large map from every core.
//!
//! Most of the cost of `write` is the kernel's finding and clearing fresh pages, and it lets one thread into a file at a
//! time. Through a mapping, each thread takes the pages of its own share. That takes 5% off the benchmark
//! `llvm/everything`.

use std::fs::File;
use std::io::{self, Write};

use memmap2::MmapMut;
use rayon::prelude::*;
use rustix::fs::FallocateFlags;
use rustix::mm::{Advice, madvise};

use crate::map::binary::Layout;

/// Below this size, a plain write is as quick.
pub const WORTH_IT: u64 = 8 << 20;
/// A multiple of every page size.
const SHARE: usize = 2 << 20;

/// Fills a new file, which must be open for reading too. This fails on a full disk, before Linux 5.14 and on some file
/// systems. The file's position stays at 0, so that a plain write can then do the work, or say why it cannot.
pub fn write(layout: &Layout, file: &File) -> io::Result<()> {
    rustix::fs::fallocate(file, FallocateFlags::empty(), 0, layout.size())?;
    // SAFETY: the file is our own, under a temporary name.
    let mut mapping = unsafe { MmapMut::map_mut(file) }?;
    let mut parts = Vec::new();
    let mut end = 0;
    for part in layout.parts() {
        parts.push((end, part));
        end += part.len();
    }
    mapping.par_chunks_mut(SHARE).enumerate().try_for_each(|(number, share)| fill(share, number * SHARE, &parts))
}

/// `share` is the file from offset `from` on. Each of the `parts` comes with its own offset.
fn fill(share: &mut [u8], from: usize, parts: &[(usize, &[u8])]) -> io::Result<()> {
    // SAFETY: the range is mapped. Taking its pages here gives an error where touching them would raise SIGBUS.
    unsafe { madvise(share.as_mut_ptr().cast(), share.len(), Advice::LinuxPopulateWrite) }?;
    let mut room = &mut *share;
    for (start, part) in &parts[parts.partition_point(|(start, part)| start + part.len() <= from)..] {
        if room.write(&part[from.saturating_sub(*start)..])? == 0 && room.is_empty() {
            break;
        }
    }
    // SAFETY: the file keeps the bytes of a shared mapping, and we are done with them.
    Ok(unsafe { madvise(share.as_mut_ptr().cast(), share.len(), Advice::LinuxDontNeed) }?)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::map::{Address, Call, Chunks, Document};

    #[test]
    fn the_bytes_are_those_of_a_plain_write() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut chunks = Chunks::default();
        for length in [70_000, 0, 1, 33_333, 150_000] {
            chunks
                .calls
                .push((0..length).map(|_| Call { address: Address(random.u64(..)), ..Call::default() }).collect());
        }
        let document = Document::default();
        let layout = Layout::with_chunks(&document, &chunks, Address(0)).unwrap();
        let mut expected = Vec::new();
        layout.write(&mut expected).unwrap();
        assert!(expected.len() > 3 * SHARE);

        let mut file = tempfile::tempfile().unwrap();
        write(&layout, &file).unwrap();
        let mut found = Vec::new();
        file.read_to_end(&mut found).unwrap();
        assert!(found == expected);
    }
}
