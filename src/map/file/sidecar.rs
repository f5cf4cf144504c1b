//! The two kinds of sidecar: a file beside the program that holds its map.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::format::Address;
use crate::map::binary::Layout;
use crate::map::json;
use crate::map::{Chunks, Document};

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

    /// Writes the document, with the chunks of it that are still apart.
    pub fn write(self, document: &mut Document, chunks: &mut Chunks, file: &File) -> Result<()> {
        match self {
            Format::Binary => {
                let layout = Layout::with_chunks(document, chunks, Address(0))?;
                layout.write(file)?;
            }
            Format::Json => {
                chunks.move_successors_into(document);
                let mut out = BufWriter::new(file);
                json::write_with_chunks(document, chunks, &mut out)?;
                out.flush()?;
            }
        }
        Ok(())
    }
}
