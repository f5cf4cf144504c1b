//! The file that a query is about, and the way to its map.

pub mod basis;
pub mod loaded_at;
pub mod opened;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::format::{Image, Mapping};
use crate::map::{Document, MapFile, Tables};

/// The help for `file`, where it need not have a map.
pub const ANY_FILE: &str = "An object, an archive, a linked file, or its sidecar";

#[derive(Clone, clap::Args)]
pub struct Subject {
    /// A linked file, or its sidecar
    pub file: PathBuf,
    /// Read the map from PATH instead of looking for it
    #[arg(long, value_name = "PATH")]
    pub map: Option<PathBuf>,
}

/// The name of the first of these tables.
pub fn table_name(table: Tables) -> &'static str {
    Tables::ANALYSES.iter().find(|(known, _)| table.has(*known)).map_or("marks", |(_, name)| name)
}

/// Opens a linked file for `read`, whose errors will name it.
pub fn with_image<T>(path: &Path, read: impl FnOnce(&Image, &Path) -> Result<T>) -> Result<T> {
    let contents = Mapping::open(path)?;
    Image::parse(&contents).and_then(|image| read(&image, path)).with_context(|| path.display().to_string())
}

impl Subject {
    pub fn open(&self) -> Result<MapFile> {
        let map = MapFile::find(&self.file, self.map.as_deref())?;
        let was_used = self.map.as_ref().is_none_or(|given| *given == map.path);
        ensure!(was_used, "{self}: this is a map already; name the linked file, or leave out --map");
        Ok(map)
    }

    /// Fails unless the link made `table`.
    pub fn require(&self, map: &Document, table: Tables) -> Result<()> {
        let name = table_name(table);
        ensure!(
            map.tables.has(table),
            "{self}: the map has no {name}; link again with --ldmark-emit={name} or LDMARK_EMIT={name}"
        );
        Ok(())
    }

    /// The message for a query that found nothing. With an embedded table, that may only be for want of names.
    pub fn not_found(&self, map: &Document, what: &str) -> String {
        let has_names = map.functions.is_empty() || map.functions.iter().any(|it| !map.bytes(it.name).is_empty());
        let hint =
            if has_names { "" } else { "; the embedded table has no names to match, so pass the sidecar as --map" };
        format!("{self}: {what}{hint}")
    }

    /// The linked file that `map` was checked against.
    pub fn program<'a>(&self, map: &'a MapFile) -> Result<&'a Path> {
        let program = map.program.as_deref();
        program.with_context(|| {
            format!("{self}: its linked file is not in sight; name that file, and pass this one as --map")
        })
    }

    /// Opens the linked file for `read`, whose errors will name it.
    pub fn with_image<T>(&self, map: &MapFile, read: impl FnOnce(&Image, &Path) -> Result<T>) -> Result<T> {
        with_image(self.program(map)?, read)
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.file.display().fmt(formatter)
    }
}
