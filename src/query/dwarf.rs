//! The DWARF of a linked file, and of the files that were split off it. Compressed sections are inflated within a limit.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use anyhow::{Context, Result, anyhow, ensure};
use gimli::{
    AbbreviationsCacheStrategy, Dwarf, DwarfPackage, DwarfSections, EndianSlice, Reader, RelocateReader, RunTimeEndian,
};
use object::{CompressionFormat, Object, ObjectSection};

use super::dead_code::{self, Tombstones};
use super::debug_file;
use crate::format::Mapping;

/// A file's sections may inflate to this much, and to [`HIGHEST_RATIO`] times the file's size more.
const ALWAYS_ALLOWED: u64 = 64 << 20;
/// Real DWARF shrinks about three to ten times, and zeros a thousand times.
const HIGHEST_RATIO: u64 = 32;

/// A query reads DWARF until the process ends, so the files stay mapped and the inflated sections allocated.
pub type Bytes = RelocateReader<Slice, Tombstones>;
pub type Slice = EndianSlice<'static, RunTimeEndian>;

/// The most that the compressed sections of a file of this size may inflate to.
pub fn most_inflated(file_size: u64) -> u64 {
    ALWAYS_ALLOWED + HIGHEST_RATIO * file_size
}

/// That of the file at `path`, with what `dwz` moved out of it.
pub fn load(path: &Path) -> Result<Dwarf<Bytes>> {
    let file = DwarfFile::open(path)?;
    let sections = DwarfSections::load(|id| file.section(Some(id.name())))?;
    let mut dwarf = dead_code::hidden_in(&sections, &file.object);
    if let Some(path) = debug_file::supplement_of(path) {
        let supplement = DwarfFile::open(&path)?;
        dwarf.load_sup(|id| supplement.bytes(Some(id.name())))?;
    }
    dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
    Ok(dwarf)
}

/// What `-gsplit-dwarf` left out of a program. Each unit has an ID, so that of another compilation is never taken.
pub struct SplitUnits {
    program: PathBuf,
    packages: Vec<DwarfPackage<Bytes>>,
}

impl SplitUnits {
    /// `holder` is the file that has the rest of the DWARF. A package is named after either file, with `.dwp`.
    pub fn of(program: &Path, holder: &Path) -> Result<SplitUnits> {
        let mut paths = Vec::new();
        for file in [Some(program.to_owned()), program.canonicalize().ok(), Some(holder.to_owned())].iter().flatten() {
            let mut name = file.as_os_str().to_owned();
            name.push(".dwp");
            let places = debug_file::places_of_split_file(Path::new(&name), holder);
            paths.extend(places.iter().filter_map(|place| place.canonicalize().ok()));
        }
        paths.sort_unstable();
        paths.dedup();
        let mut packages = Vec::new();
        for path in paths {
            let file = DwarfFile::open(&path)?;
            let package = DwarfPackage::load(|id| file.bytes(id.dwo_name()), file.bytes(None)?);
            packages.push(package.with_context(|| path.display().to_string())?);
        }
        Ok(SplitUnits { program: program.to_owned(), packages })
    }

    /// `None` if its file is gone, or is of another compilation.
    pub fn find(&self, wanted: &SplitDwarfLoad<Bytes>) -> Result<Option<Arc<Dwarf<Bytes>>>> {
        for package in &self.packages {
            if let Some(unit) = package.find_cu(wanted.dwo_id, &wanted.parent)? {
                return Ok(Some(Arc::new(unit)));
            }
        }
        let mut recorded = PathBuf::new();
        for part in [&wanted.comp_dir, &wanted.path].into_iter().flatten() {
            recorded.push(OsStr::from_bytes(&part.to_slice()?));
        }
        for path in debug_file::places_of_split_file(&recorded, &self.program) {
            let file = DwarfFile::open(&path)?;
            let mut dwarf = Dwarf::load(|id| file.bytes(id.dwo_name()))?;
            dwarf.make_dwo(&wanted.parent);
            let mut headers = dwarf.units();
            while let Ok(Some(header)) = headers.next() {
                if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(wanted.dwo_id)) {
                    return Ok(Some(Arc::new(dwarf)));
                }
            }
        }
        Ok(None)
    }
}

struct DwarfFile<'p> {
    path: &'p Path,
    object: object::File<'static>,
}

impl<'p> DwarfFile<'p> {
    fn open(path: &'p Path) -> Result<DwarfFile<'p>> {
        let contents: &'static [u8] = Box::leak(Box::new(Mapping::open(path)?));
        let object = object::File::parse(contents).with_context(|| path.display().to_string())?;
        let ranges = object.sections().filter_map(|section| section.compressed_file_range().ok());
        let compressed = ranges.filter(|range| range.format != CompressionFormat::None);
        let inflated = compressed.map(|range| range.uncompressed_size).fold(0, u64::saturating_add);
        ensure!(
            inflated <= most_inflated(contents.len() as u64),
            "the debug sections of {} would inflate to {} MiB, over the limit of 64 MiB plus {HIGHEST_RATIO} times the \
             file's size; if they are sound, expand them with `objcopy --decompress-debug-sections`",
            path.display(),
            inflated >> 20
        );
        Ok(DwarfFile { path, object })
    }

    /// A section of a file that has no addresses of its own.
    fn bytes(&self, name: Option<&str>) -> Result<Bytes> {
        Ok(RelocateReader::new(self.section(name)?, Tombstones::NONE))
    }

    /// Empty if the file has no such section.
    fn section(&self, name: Option<&str>) -> Result<Slice> {
        let endian = if self.object.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        let bytes = match name.and_then(|name| self.object.section_by_name(name)).map(|it| it.uncompressed_data()) {
            None => &[],
            Some(Ok(Cow::Borrowed(bytes))) => bytes,
            Some(Ok(Cow::Owned(bytes))) => bytes.leak(),
            Some(Err(error)) => return Err(anyhow!("cannot read the DWARF in {}: {error}", self.path.display())),
        };
        Ok(EndianSlice::new(bytes, endian))
    }
}
