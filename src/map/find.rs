//! From a path that a user typed to the map that describes it, checked against the code.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::binary::{self, Layout};
use super::{Address, Document, Format, code_hash, embedded, json};
use crate::elf::{Elf, FileId, Image, Mapping};

/// The error for a map that describes other code than the file holds.
#[derive(Debug)]
pub struct Stale {
    pub map: PathBuf,
    pub program: PathBuf,
}

impl fmt::Display for Stale {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (map, program) = (self.map.display(), self.program.display());
        write!(
            formatter,
            "{map} is stale: the code of {program} differs from what it describes; link again through ldmark"
        )
    }
}

impl std::error::Error for Stale {}

enum Storage {
    /// A binary map that starts at this offset of a file.
    Mapped(Mapping, usize),
    Converted(Vec<u64>),
}

/// An open map.
pub struct MapFile {
    /// The sidecar, or the program that embeds the table.
    pub path: PathBuf,
    /// The linked file that the map was checked against, when there is one.
    pub program: Option<PathBuf>,
    storage: Storage,
}

impl MapFile {
    /// Opens the map of `file`, which is a linked file or a sidecar. `map` names a sidecar kept elsewhere.
    ///
    /// Fails with [`Stale`] if the code has changed since the map was made.
    pub fn find(file: &Path, map: Option<&Path>) -> Result<MapFile> {
        MapFile::find_if_any(file, map)?.with_context(|| {
            let sidecar = Format::Json.beside(file);
            format!(
                "{}: no map: found neither {} nor an embedded table; link it through ldmark, or pass --map",
                file.display(),
                sidecar.display()
            )
        })
    }

    /// Like [`MapFile::find`], but a linked file may have no map.
    pub fn find_if_any(file: &Path, map: Option<&Path>) -> Result<Option<MapFile>> {
        let contents = Mapping::open(file)?;
        if !Elf::is_elf(&contents) {
            return MapFile::open(file)?.check_against_its_program().map(Some);
        }
        let image = Image::parse(&contents).with_context(|| file.display().to_string())?;
        let sidecars = map.map_or_else(|| sidecars_of(file), |map| vec![map.to_owned()]);
        let table = std::iter::once_with(|| embedded::table_in(&image).filter(|_| map.is_none())).flatten();
        let table = table.map(|start| MapFile::new(file, Storage::Mapped(Mapping::open(file)?, start)));
        let mut stale = None;
        for candidate in sidecars.iter().map(|path| MapFile::open(path)).chain(table) {
            let candidate = candidate?;
            if code_hash::matches(&candidate.document(), &image) {
                return Ok(Some(MapFile { program: Some(file.to_owned()), ..candidate }));
            }
            stale.get_or_insert(candidate.path);
        }
        stale.map_or(Ok(None), |map| Err(Stale { map, program: file.to_owned() }.into()))
    }

    /// Opens a sidecar or a raw memory image, without checking it against any code.
    pub fn open(path: &Path) -> Result<MapFile> {
        let contents = Mapping::open(path)?;
        let is_binary = contents.starts_with(&binary::MAGIC);
        let storage = || match if is_binary { Some(0) } else { embedded::table_in_raw(&contents) } {
            Some(start) => Ok(Storage::Mapped(contents, start)),
            None => {
                let text = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents).trim_ascii_start();
                if !text.starts_with(b"{") {
                    bail!("neither a linked ELF file nor a map");
                }
                Ok(Storage::Converted(Layout::of(&json::read(text)?, Address(0))?.to_words()))
            }
        };
        MapFile::new(path, storage().with_context(|| path.display().to_string())?)
    }

    fn new(path: &Path, storage: Storage) -> Result<MapFile> {
        let map = MapFile { path: path.to_owned(), program: None, storage };
        binary::read(map.bytes()).with_context(|| path.display().to_string())?;
        Ok(map)
    }

    fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::Mapped(mapping, start) => &mapping[*start..],
            Storage::Converted(words) => bytemuck::cast_slice(words),
        }
    }

    pub fn document(&self) -> Document<'_> {
        // `new` has read these same bytes.
        binary::read(self.bytes()).unwrap_or_default()
    }

    /// Looks for the linked file that a sidecar describes. A sidecar with none in sight is taken at its word.
    fn check_against_its_program(self) -> Result<MapFile> {
        let document = self.document();
        let recorded = Path::new(OsStr::from_bytes(document.bytes(document.output.path)));
        let candidates = match program_beside(&self.path).filter(|program| program.is_file()) {
            Some(program) => vec![program],
            None => vec![self.path.with_file_name(recorded.file_name().unwrap_or_default()), recorded.to_owned()],
        };
        let mut stale = None;
        for program in candidates {
            let Ok(contents) = Mapping::open(&program) else { continue };
            let Ok(image) = Image::parse(&contents) else { continue };
            if code_hash::matches(&document, &image) {
                return Ok(MapFile { program: Some(program), ..self });
            }
            stale.get_or_insert(program);
        }
        match stale {
            Some(program) => Err(Stale { map: self.path, program }.into()),
            None => Ok(self),
        }
    }
}

fn program_beside(sidecar: &Path) -> Option<PathBuf> {
    let name = sidecar.as_os_str().as_bytes();
    let program = Format::ALL.iter().find_map(|format| name.strip_suffix(format.suffix().as_bytes()))?;
    Some(OsStr::from_bytes(program).into())
}

/// The sidecars that may describe `file`, the likeliest first.
fn sidecars_of(file: &Path) -> Vec<PathBuf> {
    let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let beside = [file, &real].into_iter().flat_map(|path| Format::ALL.map(|format| format.beside(path)));
    let mut found: Vec<PathBuf> = beside.filter(|path| path.is_file()).collect();
    if found.is_empty() {
        found = cargo_sidecars(&real);
    }
    found
}

/// Cargo links `deps/my_app-HASH` (or `examples/NAME-HASH`), and then hard-links or copies it to `my-app`.
fn cargo_sidecars(file: &Path) -> Vec<PathBuf> {
    let crate_name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
    let (name, folder) = (crate_name(file), file.parent().unwrap_or(file));
    let is_build_of_file = |program: &PathBuf| {
        let hash = |rest: &str| rest.len() == 17 && rest.bytes().skip(1).all(|digit| digit.is_ascii_hexdigit());
        crate_name(program).strip_prefix(&name).is_some_and(|rest| rest.is_empty() || hash(rest))
    };
    let entries =
        [folder.join("deps"), folder.to_owned()].into_iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let mut builds: Vec<(PathBuf, PathBuf)> = entries
        .filter_map(|entry| Some((program_beside(&entry.path()).filter(is_build_of_file)?, entry.path())))
        .collect();
    // Two builds can have the same code and different marks, so only the very same file will do.
    let contents = Mapping::open(file).ok();
    let is_copy = |program: &Path| Mapping::open(program).is_ok_and(|other| contents.as_deref() == Some(&*other));
    let is_same = |program: &Path| FileId::of(program) == FileId::of(file) || is_copy(program);
    if builds.len() > 1 {
        builds.retain(|(program, _)| is_same(program));
    }
    builds.sort_by_key(|(program, _)| FileId::of(program) != FileId::of(file));
    builds.into_iter().map(|(_, sidecar)| sidecar).collect()
}
