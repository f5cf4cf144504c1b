//! Finding the DWARF and the symbols that were split off a program, in the places where gdb looks.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::Reader;

use crate::format::{Binary, Image, Mapping};
use crate::map::Document;
use crate::map::identity::{build_id_of, code_hash};

/// A list of folders like `PATH`, which are searched before the system's.
const FOLDERS_VARIABLE: &str = "LDMARK_DEBUG_PATH";
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// The file that has the source lines of `image`, which is at `path`: that same file, or its debug file.
pub fn holder_of_lines(path: &Path, image: &Image) -> Option<PathBuf> {
    if has_lines(&image.file) { Some(path.to_owned()) } else { of(path, image) }
}

/// The same for the program from which a shuffled copy was made. `map` is that of the copy at `path`.
pub fn of_original(path: &Path, map: &Document) -> Option<PathBuf> {
    let shuffling = map.shuffling?;
    let build_id = map.string(shuffling.original_build_id);
    let recorded = Path::new(OsStr::from_bytes(map.bytes(shuffling.original_path)));
    // An entry of the list of folders may be the file itself.
    let mut candidates = debug_folders();
    candidates.push(recorded.to_owned());
    if let Some(name) = recorded.file_name() {
        candidates.push(path.with_file_name(name));
        candidates.extend(debug_folders().iter().map(|folder| folder.join(name)));
    }
    candidates.extend(by_build_id(&build_id));
    candidates.into_iter().find_map(|candidate| {
        let contents = Mapping::open(&candidate).ok()?;
        let image = Image::parse(&contents).ok()?;
        let has_code = if image.is_debug_file() {
            !build_id.is_empty()
        } else {
            code_hash(&image).as_bytes() == map.bytes(shuffling.original_code_hash)
        };
        if has_code && build_id_of(&image) == build_id { holder_of_lines(&candidate, &image) } else { None }
    })
}

/// The debug file of `image`, which is at `path`, if it has source lines.
fn of(path: &Path, image: &Image) -> Option<PathBuf> {
    find(path, image, has_lines)
}

/// The same, if it has symbols.
pub fn with_symbols(path: &Path, image: &Image) -> Option<PathBuf> {
    find(path, image, |file| file.symbol_count() > 0)
}

/// A file of another link does not count.
fn find(path: &Path, image: &Image, is_of_use: fn(&Binary) -> bool) -> Option<PathBuf> {
    let build_id = build_id_of(image);
    let link = DebugLink::of(&image.file);
    let mut candidates = by_build_id(&build_id);
    if let Some(link) = &link {
        let folder = folder_of(path);
        candidates.extend([folder.join(link.name), folder.join(".debug").join(link.name)]);
        for root in debug_folders() {
            candidates.push(root.join(folder.strip_prefix("/").unwrap_or(&folder)).join(link.name));
        }
    }
    candidates.into_iter().find(|candidate| belongs_to(candidate, &build_id, link.as_ref(), is_of_use))
}

/// The file into which `dwz` moved what several debug files share. GNU's section names it with its build ID, and that of
/// DWARF 5 with a checksum, which the file repeats.
pub fn supplement_of(path: &Path) -> Option<PathBuf> {
    let contents = Mapping::open(path).ok()?;
    let file = Binary::parse_headers(&contents).ok()?;
    let (name, id) = name_in(&file, b".gnu_debugaltlink", 0).or_else(|| supplement_in(&file))?;
    let mut candidates = vec![folder_of(path).join(name)];
    candidates.extend(by_build_id(&id.iter().map(|byte| format!("{byte:02x}")).collect::<String>()));
    for root in debug_folders() {
        candidates
            .extend(name.file_name().into_iter().flat_map(|name| [root.join(".dwz").join(name), root.join(name)]));
    }
    candidates.into_iter().find(|candidate| {
        let Ok(contents) = Mapping::open(candidate) else { return false };
        let Ok(file) = Binary::parse_headers(&contents) else { return false };
        // `dwz` writes an object, whose note is not loaded.
        let notes = file.sections_named(b".note.gnu.build-id").flat_map(|(index, section)| {
            file.notes(file.contents(index).unwrap_or_default(), section.align).into_iter().map(|note| note.contents)
        });
        notes.chain(supplement_in(&file).map(|(_, checksum)| checksum)).any(|own| own == id)
    })
}

/// The path and the checksum in `.debug_sup`. Before them are a version and a flag.
fn supplement_in<'a>(file: &Binary<'a>) -> Option<(&'a Path, &'a [u8])> {
    let (name, rest) = name_in(file, b".debug_sup", 3)?;
    let mut rest = gimli::EndianSlice::new(rest, gimli::LittleEndian);
    let length = usize::try_from(rest.read_uleb128().ok()?).ok()?;
    Some((name, rest.slice().get(..length)?))
}

/// Where a file of split DWARF may be: at `recorded`, where the compiler or `dwp` put it, beside the file at `path`, or
/// in a folder of debug files.
pub fn places_of_split_file(recorded: &Path, path: &Path) -> Vec<PathBuf> {
    let mut places = vec![recorded.to_owned()];
    if let Some(name) = recorded.file_name() {
        places.extend(std::iter::once(folder_of(path)).chain(debug_folders()).map(|folder| folder.join(name)));
    }
    places.dedup();
    places.retain(|place| place.is_file());
    places
}

/// A link in `/proc` to a file that was replaced leads nowhere, but still tells its folder.
fn folder_of(path: &Path) -> PathBuf {
    let real_path = path.canonicalize().or_else(|_| path.read_link()).unwrap_or_else(|_| path.to_owned());
    real_path.parent().map(Path::to_owned).unwrap_or_default()
}

pub fn has_lines(file: &Binary) -> bool {
    [&b".debug_line"[..], b".zdebug_line"].iter().any(|name| file.sections_named(name).any(|(_, it)| it.has_bytes()))
}

fn debug_folders() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = env::var_os(FOLDERS_VARIABLE).iter().flat_map(env::split_paths).collect();
    folders.push(SYSTEM_FOLDER.into());
    folders
}

pub fn by_build_id(build_id: &str) -> Vec<PathBuf> {
    if !build_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Vec::new();
    }
    let Some((folder, rest)) = build_id.split_at_checked(2) else { return Vec::new() };
    debug_folders().iter().map(|root| root.join(format!(".build-id/{folder}/{rest}.debug"))).collect()
}

fn belongs_to(candidate: &Path, build_id: &str, link: Option<&DebugLink>, is_of_use: fn(&Binary) -> bool) -> bool {
    let Ok(contents) = Mapping::open(candidate) else { return false };
    let Ok(image) = Image::parse(&contents) else { return false };
    if !is_of_use(&image.file) {
        false
    } else if !build_id.is_empty() && image.build_id().is_some() {
        build_id_of(&image) == build_id
    } else {
        link.is_some_and(|link| link.checksum == crc32fast::hash(&contents))
    }
}

struct DebugLink<'a> {
    name: &'a Path,
    /// The CRC-32 of the whole debug file.
    checksum: u32,
}

impl<'a> DebugLink<'a> {
    fn of(file: &Binary<'a>) -> Option<DebugLink<'a>> {
        let (name, rest) = name_in(file, b".gnu_debuglink", 0)?;
        Some(DebugLink { name, checksum: file.number(rest.last_chunk::<4>()?, 0, 4)? as u32 })
    }
}

/// The path at offset `start` of a section, and the bytes after it.
fn name_in<'a>(file: &Binary<'a>, section: &[u8], start: usize) -> Option<(&'a Path, &'a [u8])> {
    let (index, _) = file.sections_named(section).next()?;
    let bytes = file.contents(index).ok()?.get(start..)?;
    let end = memchr::memchr(0, bytes)?;
    Some((Path::new(OsStr::from_bytes(&bytes[..end])), &bytes[end + 1..]))
}
