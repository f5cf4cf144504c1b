//! Marks as lines for the kernel's `uprobe_events`, where perf and bpftrace find them as tracepoints.
//!
//! ```text
//! p:ldmark/ready /usr/bin/app:0x1139
//! ```

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use crate::elf::Image;
use crate::map::{Document, Mark};

pub fn events(map: &Document, image: &Image, path: &Path, marks: &[&Mark]) -> Result<Vec<u8>> {
    let path = path.canonicalize()?;
    let path = path.as_os_str().as_bytes();
    // The kernel splits a line at spaces, ends it at `#`, and knows no quoting.
    let is_special = |byte: &u8| byte.is_ascii_control() || matches!(byte, b' ' | b'#' | 0xa0);
    ensure!(!path.iter().any(is_special), "a uprobe's path cannot hold a space or `#`; make a hard link without them");
    let (mut text, mut copies) = (Vec::new(), HashMap::<String, u32>::default());
    for mark in marks {
        // Tools such as `strip` may have moved the code within the file since the map was made.
        let offset = image.file_offset(mark.address).filter(|_| image.sections_at(mark.address).count() <= 1);
        let offset =
            offset.with_context(|| format!("mark {:?} has no one place in the file", map.string(mark.name)))?;
        let mut name = event_name(map.bytes(mark.name));
        while let copy @ 2.. = *copies.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            name = format!("{name}_{copy}");
        }
        write!(text, "p:ldmark/{name} ")?;
        text.extend_from_slice(path);
        writeln!(text, ":{:#x}", offset.0)?;
    }
    Ok(text)
}

/// An identifier, short enough to leave room for a copy's number within the kernel's 63 characters.
fn event_name(name: &[u8]) -> String {
    let lead = (!name.first().is_some_and(|first| first.is_ascii_alphabetic() || *first == b'_')).then_some('_');
    let rest = name.iter().map(|byte| if byte.is_ascii_alphanumeric() { char::from(*byte) } else { '_' });
    lead.into_iter().chain(rest).take(48).collect()
}
