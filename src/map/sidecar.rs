//! The two kinds of sidecar file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::binary::Layout;
use super::{Address, Document, json};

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

    /// Writes the document into an empty file.
    pub fn write(self, document: &Document, file: &File) -> Result<()> {
        if self == Format::Json {
            let mut out = BufWriter::new(file);
            json::write(document, &mut out)?;
            return Ok(out.flush()?);
        }
        let layout = Layout::of(document, Address(0))?;
        file.set_len(layout.size())?;
        Ok(layout.pieces().try_for_each(|(offset, bytes)| file.write_all_at(bytes, offset))?)
    }
}
