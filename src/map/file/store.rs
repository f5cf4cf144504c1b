//! A folder of maps, filed under what identifies a program's code, so that a map is found wherever its program goes:
//!
//! ```text
//! STORE/CODE_HASH/BUILD_ID.ldmark
//! ```
//!
//! Installing, renaming and stripping a program change neither name. Two links can have the same code and different
//! data, and the build ID keeps their maps apart.

use std::path::{Path, PathBuf};

use crate::format::Image;
use crate::map::code_hash;
use crate::map::{Document, Format};

/// Names the store, for links and for queries.
pub const VARIABLE: &str = "LDMARK_STORE";
/// A query reads this form in place, however large the map.
pub const FORMAT: Format = Format::Binary;

/// Where a map is filed.
pub fn path_for(store: &Path, map: &Document) -> PathBuf {
    store.join(&*map.string(map.output.code_hash)).join(file_name(&map.string(map.output.build_id)))
}

/// The store that the environment names.
pub(super) fn from_environment() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// The map that was filed for this program.
pub(super) fn find(store: &Path, image: &Image) -> Option<PathBuf> {
    let folder = store.join(code_hash::of(image));
    let exact = folder.join(file_name(&code_hash::build_id_of(image)));
    if exact.is_file() {
        return Some(exact);
    }
    // A tool may have removed or rewritten the build ID. Then the code has to be enough to tell.
    let mut maps: Vec<PathBuf> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
    maps.retain(|path| path.to_string_lossy().ends_with(FORMAT.suffix()));
    if maps.len() == 1 { maps.pop() } else { None }
}

fn file_name(build_id: &str) -> String {
    // The user can choose an ID of any length, but a file's name has a limit.
    const LONGEST_ID: usize = 128;
    let stem = if build_id.is_empty() { "none" } else { build_id.get(..LONGEST_ID).unwrap_or(build_id) };
    format!("{stem}{}", FORMAT.suffix())
}
