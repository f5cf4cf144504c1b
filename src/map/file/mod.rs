//! From a path that a user typed to the map that describes it, checked against the program.

mod search;
pub(super) mod sidecar;
pub mod store;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::binary::{self, Layout};
use super::identity::{self, Found, Program, RawImage};
use super::{Document, Error, Format, FormatError, MapView, Stale};
use super::{compact, embedded, json};
use crate::format::{Address, Binary, Image, Mapping};

/// The bytes of a binary map.
enum Storage {
    /// The map starts at `start` in a file.
    Mapped { file: Mapping, start: usize },
    /// A JSON map or a compact table, converted. Words keep the records aligned.
    Converted(Vec<u64>),
}

/// An open map.
pub struct MapFile {
    /// The sidecar, or the program that embeds the table.
    pub path: PathBuf,
    /// The linked file that the map was checked against, when there is one.
    pub program: Option<PathBuf>,
    /// If the map is the table in a raw memory image, how the rest of that image compares with it.
    #[doc(hidden)]
    pub raw_image: Option<RawImage>,
    storage: Storage,
}

impl MapFile {
    /// Opens the map of `file`, which is a linked file or a sidecar. `sidecar` names one that is kept elsewhere.
    /// Without it, the map is sought beside the file, inside it, and in the store that `LDMARK_STORE` names.
    ///
    /// Fails with [`Error::Stale`] if the map is of another build.
    pub fn load(file: &Path, sidecar: Option<&Path>) -> Result<MapFile, Error> {
        let contents = open_file(file)?;
        if !Binary::is_known(&contents) {
            return MapFile::load_unchecked(file)?.compare_if_raw(&contents)?.check_against_its_program();
        }
        let image = match Image::parse(&contents) {
            Ok(image) => image,
            Err(error) => return Err(Error::BadProgram { path: file.to_owned(), reason: format!("{error:#}") }),
        };
        if image.is_debug_file() && image.build_id().is_none() {
            let reason = "a debug file with no build ID cannot be matched to a map; name the program instead".into();
            return Err(Error::BadProgram { path: file.to_owned(), reason });
        }

        let program = Program::new(&image);
        let sidecars = match sidecar {
            Some(path) => vec![path.to_owned()],
            None => search::sidecars_of(file),
        };
        let mut first_stale = None;
        for path in sidecars {
            let map = MapFile::load_unchecked(&path)?;
            if program.is_described_by(&map.document(), Found::Elsewhere) {
                return Ok(map.with_program(file));
            }
            first_stale.get_or_insert(path);
        }
        if sidecar.is_none()
            && let Some(start) = embedded::table_in(&image)
        {
            let map = MapFile::embedded_in(file, &image, start)?;
            if program.is_described_by(&map.document(), Found::InsideTheProgram) {
                return Ok(map.with_program(file));
            }
            first_stale.get_or_insert(map.path);
        }
        if sidecar.is_none()
            && let Some(folder) = store::from_environment()
            && let Some(map) = MapFile::in_store(&folder, &program)?
        {
            return Ok(map.with_program(file));
        }

        let program = file.to_owned();
        match first_stale {
            Some(map) => Err(Error::Stale(Stale { map, program })),
            None => Err(Error::NoMap { program, sidecar: Format::Json.beside(file) }),
        }
    }

    /// Opens a sidecar or a raw memory image, without checking it against any code.
    pub fn load_unchecked(path: &Path) -> Result<MapFile, Error> {
        match Storage::of(open_file(path)?) {
            Ok(storage) => MapFile::new(path, storage),
            Err(cause) => Err(Error::BadMap { path: path.to_owned(), cause }),
        }
    }

    /// [`MapFile::load`], with an `anyhow` error. That is a [`Stale`] if the map is of another build.
    pub fn find(file: &Path, map: Option<&Path>) -> anyhow::Result<MapFile> {
        MapFile::load(file, map).map_err(Error::into_anyhow)
    }

    /// Like [`MapFile::find`], but a linked file may have no map.
    pub fn find_if_any(file: &Path, map: Option<&Path>) -> anyhow::Result<Option<MapFile>> {
        match MapFile::load(file, map) {
            Ok(map) => Ok(Some(map)),
            Err(Error::NoMap { .. }) => Ok(None),
            Err(error) => Err(error.into_anyhow()),
        }
    }

    /// [`MapFile::load_unchecked`], with an `anyhow` error.
    pub fn open(path: &Path) -> anyhow::Result<MapFile> {
        MapFile::load_unchecked(path).map_err(Error::into_anyhow)
    }

    /// The map, with an `Option` for each table and field that may be absent.
    pub fn view(&self) -> MapView<'_> {
        MapView::new(self.document())
    }

    /// The map's records as they are stored.
    pub fn document(&self) -> Document<'_> {
        // `new` has read these same bytes.
        binary::parse(self.storage.bytes()).unwrap_or_default()
    }

    /// The table that starts at `start` in a linked file.
    fn embedded_in(path: &Path, image: &Image, start: usize) -> Result<MapFile, Error> {
        let table = &image.file.data[start..];
        if compact::header(table).is_none() {
            return MapFile::new(path, Storage::Mapped { file: open_file(path)?, start });
        }
        match compact::expand(table, &|address| image.bytes_from(address).unwrap_or_default()) {
            Ok(words) => MapFile::new(path, Storage::Converted(words)),
            Err(cause) => Err(Error::BadMap { path: path.to_owned(), cause }),
        }
    }

    fn new(path: &Path, storage: Storage) -> Result<MapFile, Error> {
        let path = path.to_owned();
        if let Err(cause) = binary::parse(storage.bytes()) {
            return Err(Error::BadMap { path, cause });
        }
        Ok(MapFile { path, program: None, raw_image: None, storage })
    }

    /// Two maps that both fit may have different marks, so then neither counts.
    fn in_store(folder: &Path, program: &Program) -> Result<Option<MapFile>, Error> {
        for group in store::candidates(folder, program) {
            let mut fitting = None;
            for path in group {
                let map = MapFile::load_unchecked(&path)?;
                if program.is_described_by(&map.document(), Found::Elsewhere) && fitting.replace(map).is_some() {
                    return Ok(None);
                }
            }
            if fitting.is_some() {
                return Ok(fitting);
            }
        }
        Ok(None)
    }

    /// `contents` are those of the file that the map came from. Only an embedded table has an address.
    fn compare_if_raw(mut self, contents: &[u8]) -> Result<MapFile, Error> {
        let Some(start) = embedded::table_in_raw(contents) else { return Ok(self) };
        let header = binary::header(&contents[start..]).ok().or_else(|| compact::header(&contents[start..]));
        let Some(header) = header.filter(|header| header.address != Address(0) || start > 0) else { return Ok(self) };
        match identity::compare_raw(&self.document(), contents, start, header.address) {
            RawImage::Different => Err(Error::Stale(Stale { program: self.path.clone(), map: self.path })),
            comparison => {
                self.raw_image = Some(comparison);
                Ok(self)
            }
        }
    }

    fn with_program(self, program: &Path) -> MapFile {
        MapFile { program: Some(program.to_owned()), ..self }
    }

    /// Looks for the linked file that a sidecar describes. A sidecar with none in sight is taken at its word.
    fn check_against_its_program(self) -> Result<MapFile, Error> {
        let document = self.document();
        let linked_as = Path::new(OsStr::from_bytes(document.bytes(document.output.path)));
        let mut first_stale = None;
        for program in search::programs_of(&self.path, linked_as) {
            let Ok(contents) = Mapping::open(&program) else { continue };
            let Ok(image) = Image::parse(&contents) else { continue };
            if Program::new(&image).is_described_by(&document, Found::Elsewhere) {
                return Ok(self.with_program(&program));
            }
            first_stale.get_or_insert(program);
        }
        match first_stale {
            Some(program) if self.raw_image != Some(RawImage::Same) => {
                Err(Error::Stale(Stale { map: self.path, program }))
            }
            _ => Ok(self),
        }
    }
}

impl Storage {
    /// Finds the map in a binary sidecar, a raw memory image or a JSON sidecar.
    fn of(file: Mapping) -> Result<Storage, FormatError> {
        let start = if file.starts_with(&binary::MAGIC) { Some(0) } else { embedded::table_in_raw(&file) };
        if let Some(start) = start {
            return match compact::header(&file[start..]) {
                Some(header) => Storage::of_compact_in_raw(&file, start, header.address),
                None => Ok(Storage::Mapped { file, start }),
            };
        }
        if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
            return Err(FormatError::NotAMap("this text is UTF-16; save it as UTF-8".into()));
        }
        let text = json::without_byte_order_mark(&file).trim_ascii_start();
        if !text.starts_with(b"{") {
            return Err(FormatError::NotAMap("neither a linked file nor a map".into()));
        }
        let document = json::parse(text)?;
        let layout = Layout::of(&document, Address(0)).map_err(|error| FormatError::Corrupt(error.to_string()))?;
        Ok(Storage::Converted(layout.to_words()))
    }

    /// A raw image has no headers, so the code is sought by its distance from the table.
    fn of_compact_in_raw(image: &[u8], start: usize, table_address: Address) -> Result<Storage, FormatError> {
        let bytes_from = &|address: Address| {
            let offset = start.wrapping_add(address.since(table_address) as usize);
            image.get(offset..).unwrap_or_default()
        };
        let storage = Storage::Converted(compact::expand(&image[start..], bytes_from)?);
        if !identity::has_code_at_its_addresses(&binary::parse(storage.bytes())?, bytes_from) {
            let reason =
                "a compact table needs its code, which is not at its address in this file; name the linked file";
            return Err(FormatError::NotAMap(reason.into()));
        }
        Ok(storage)
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Storage::Mapped { file, start } => file.get(*start..).unwrap_or_default(),
            Storage::Converted(words) => bytemuck::cast_slice(words),
        }
    }
}

fn open_file(path: &Path) -> Result<Mapping, Error> {
    Mapping::open(path).map_err(|error| {
        let cause = match error.downcast::<io::Error>() {
            Ok(cause) => cause,
            Err(error) => io::Error::new(io::ErrorKind::InvalidInput, error.root_cause().to_string()),
        };
        Error::Io { path: path.to_owned(), cause }
    })
}
