//! The two kinds of sidecar file.

use std::fs::File;
use std::io::{BufWriter, Write};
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
        let mut out = BufWriter::new(file);
        match self {
            Format::Json => json::write(document, &mut out)?,
            Format::Binary => {
                for (_, bytes) in Layout::of(document, Address(0))?.pieces() {
                    out.write_all(bytes)?;
                    out.write_all(&[0; 8][..bytes.len().next_multiple_of(8) - bytes.len()])?;
                }
            }
        }
        Ok(out.flush()?)
    }
}
