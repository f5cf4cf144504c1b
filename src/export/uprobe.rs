//! Marks as lines for the kernel's `uprobe_events`, where perf and bpftrace find them as tracepoints.
//!
//! ```text
//! p:ldmark/ready /usr/bin/app:0x1139
//! p:ldmark/shop_sale /usr/bin/app:0x1150(0x3010)
//! ```
//!
//! The second is a USDT probe, which runs only while a tracer holds the semaphore at the offset in brackets.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;

use crate::format::{Address, FileOffset, Image};
use crate::map::{Document, Mark};
use crate::scan::usdt;

/// `marks` are in the order of their addresses. Those at one address get one probe, named after the first.
pub fn events(map: &Document, image: &Image, path: &Path, marks: &[&Mark]) -> Result<Vec<u8>> {
    let path = path.canonicalize()?;
    let path = path.as_os_str().as_bytes();
    // The kernel splits a line at spaces, ends it at `#`, and knows no quoting.
    if path.iter().any(|byte| byte.is_ascii_control() || matches!(byte, b' ' | b'#' | 0xa0)) {
        bail!("a uprobe's path cannot hold a space or `#`; make a hard link without them");
    }
    let probes = usdt::semaphores(&image.file);
    let mut text = Vec::new();
    let mut names = HashMap::default();
    for together in marks.chunk_by(|one, next| one.address == next.address) {
        let mark = together[0];
        let name = map.string(mark.name);
        let offset = offset_of(image, mark.address).with_context(|| format!("mark {name:?}"))?;
        write!(text, "p:ldmark/{} ", unused_name(event_name(name.as_bytes()), &mut names))?;
        text.extend_from_slice(path);
        write!(text, ":{:#x}", offset.0)?;
        if together.iter().any(|mark| map.bytes(mark.origin) == b"usdt") {
            let Some(probes) = &probes else {
                bail!("it has lost .note.stapsdt, which says whether {name:?} has a semaphore; keep that section");
            };
            let mut here = probes.iter().filter(|(address, _)| *address == mark.address);
            if let Some(semaphore) = here.find_map(|(_, semaphore)| *semaphore) {
                let offset = offset_of(image, semaphore).with_context(|| format!("the semaphore of {name:?}"))?;
                write!(text, "({:#x})", offset.0)?;
            }
        }
        writeln!(text)?;
    }
    Ok(text)
}

/// Tools such as `strip` may have moved things within the file since the map was made, so this asks the file.
fn offset_of(image: &Image, address: Address) -> Result<FileOffset> {
    match image.file_offset(address) {
        Some(offset) if image.sections_at(address).count() <= 1 => Ok(offset),
        _ => bail!("it has no one place in the file"),
    }
}

/// An identifier, short enough to leave room for a copy's number within the kernel's 63 characters.
fn event_name(name: &[u8]) -> String {
    const LONGEST: usize = 48;
    let mut identifier = String::new();
    if !name.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_') {
        identifier.push('_');
    }
    for byte in name {
        identifier.push(if byte.is_ascii_alphanumeric() { char::from(*byte) } else { '_' });
    }
    identifier.truncate(LONGEST);
    identifier
}

/// `uses` counts how often each name was asked for.
fn unused_name(mut name: String, uses: &mut HashMap<String, u32>) -> String {
    loop {
        let count = uses.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 {
            return name;
        }
        name = format!("{name}_{count}");
    }
}
