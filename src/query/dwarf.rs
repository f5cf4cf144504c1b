//! The DWARF of a linked file, and of the files that were split off it. Compressed sections are inflated within a limit.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use anyhow::{Context, Result, anyhow, ensure};
use gimli::{AbbreviationsCacheStrategy, Dwarf, DwarfPackage, EndianSlice, RunTimeEndian};
use object::{CompressionFormat, Object, ObjectSection};

use super::debug_file;
use crate::format::Mapping;

/// A file's sections may inflate to this much, and to [`HIGHEST_RATIO`] times the file's size more.
const ALWAYS_ALLOWED: u64 = 64 << 20;
/// Real DWARF shrinks about three to ten times, and zeros a thousand times.
const HIGHEST_RATIO: u64 = 32;

/// A query reads DWARF until the process ends, so the files stay mapped and the inflated sections allocated.
pub type Bytes = EndianSlice<'static, RunTimeEndian>;

/// That of the file at `path`, with what `dwz` moved out of it.
pub fn load(path: &Path) -> Result<Dwarf<Bytes>> {
    let file = DwarfFile::open(path)?;
    let mut dwarf = Dwarf::load(|id| file.section(Some(id.name())))?;
    if let Some(path) = debug_file::supplement_of(path) {
        let supplement = DwarfFile::open(&path)?;
        dwarf.load_sup(|id| supplement.section(Some(id.name())))?;
    }
    dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
    Ok(dwarf)
}

/// What `-gsplit-dwarf` left out of the file at `path`, if it was packaged as `PATH.dwp`.
pub fn package_of(path: &Path) -> Result<Option<DwarfPackage<Bytes>>> {
    let mut name = path.as_os_str().to_owned();
    name.push(".dwp");
    if !Path::new(&name).is_file() {
        return Ok(None);
    }
    let file = DwarfFile::open(Path::new(&name))?;
    let package = DwarfPackage::load(|id| file.section(id.dwo_name()), file.section(None)?);
    package.map(Some).with_context(|| name.display().to_string())
}

/// One unit that `-gsplit-dwarf` left out. `None` if its file is gone, or is of another compilation.
pub fn split_unit(
    wanted: &SplitDwarfLoad<Bytes>,
    package: Option<&DwarfPackage<Bytes>>,
) -> Result<Option<Arc<Dwarf<Bytes>>>> {
    if let Some(package) = package
        && let Some(unit) = package.find_cu(wanted.dwo_id, &wanted.parent)?
    {
        return Ok(Some(Arc::new(unit)));
    }
    let as_path = |bytes: Option<Bytes>| Path::new(OsStr::from_bytes(bytes.map_or(b"", |bytes| bytes.slice())));
    let path = as_path(wanted.comp_dir).join(as_path(wanted.path));
    if !path.is_file() {
        return Ok(None);
    }
    let file = DwarfFile::open(&path)?;
    let mut dwarf = Dwarf::load(|id| file.section(id.dwo_name()))?;
    dwarf.make_dwo(&wanted.parent);
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if dwarf.unit(header).is_ok_and(|unit| unit.dwo_id == Some(wanted.dwo_id)) {
            return Ok(Some(Arc::new(dwarf)));
        }
    }
    Ok(None)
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
            inflated <= ALWAYS_ALLOWED + HIGHEST_RATIO * contents.len() as u64,
            "the debug sections of {} would inflate to {} MiB, over the limit of 64 MiB plus {HIGHEST_RATIO} times the \
             file's size; if they are sound, expand them with `objcopy --decompress-debug-sections`",
            path.display(),
            inflated >> 20
        );
        Ok(DwarfFile { path, object })
    }

    /// Empty if the file has no such section.
    fn section(&self, name: Option<&str>) -> Result<Bytes> {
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
