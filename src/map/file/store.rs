//! A folder of maps, filed under what identifies a program, so that a map is found wherever its program goes:
//!
//! ```text
//! STORE/CODE_HASH/BUILD_ID.ldmark
//! STORE/CODE_HASH/none-HASH_OF_THE_DATA.ldmark
//! ```
//!
//! Installing, renaming and stripping a program change neither name. A name only says where to look: whether a map is
//! the program's is decided as for any other.

use std::path::{Path, PathBuf};

use super::sidecar::Format;
use crate::map::Document;
use crate::map::identity::Program;

/// Names the store, for links and for queries.
pub const VARIABLE: &str = "LDMARK_STORE";
/// A query reads this form in place, however large the map.
pub const FORMAT: Format = Format::Binary;

/// Where a map is filed.
pub fn path_for(store: &Path, map: &Document) -> PathBuf {
    let build_id = map.string(map.output.build_id);
    let mut name = stem_for(&build_id).to_owned();
    if let Some(identity) = &map.identity
        && (build_id.is_empty() || identity.has_fixed_build_id())
    {
        name += &format!("-{:016x}{:016x}", identity.data_hash, identity.outline_hash);
    }
    store.join(&*map.string(map.output.code_hash)).join(name + FORMAT.suffix())
}

/// The store that the environment names.
pub(super) fn from_environment() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// The maps that may be this program's, in groups from the likeliest down.
pub(super) fn candidates(store: &Path, program: &Program) -> [Vec<PathBuf>; 3] {
    let own_stem = stem_for(&program.build_id);
    let [mut by_data, mut by_id, mut others] = [Vec::new(), Vec::new(), Vec::new()];
    for entry in store.join(program.code_hash()).read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(stem) = name.to_str().and_then(|name| name.strip_suffix(FORMAT.suffix())) else { continue };
        match stem.strip_prefix(own_stem) {
            Some("") => by_id.push(entry.path()),
            Some(rest) if rest.starts_with('-') => by_data.push(entry.path()),
            // A tool may have removed the program's build ID.
            _ if program.build_id.is_empty() => others.push(entry.path()),
            _ => {}
        }
    }
    [by_data, by_id, others]
}

/// The map of the program with this build ID, in the store that the environment names. An ID that the user fixed does
/// not count, and nor does one that several programs have.
pub fn with_build_id(build_id: &str) -> Option<PathBuf> {
    if build_id.is_empty() || !build_id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    let name = format!("{}{}", stem_for(build_id), FORMAT.suffix());
    let folders = from_environment()?.read_dir().ok()?.flatten();
    let mut maps = folders.map(|folder| folder.path().join(&name)).filter(|path| path.is_file());
    let only = maps.next()?;
    maps.next().is_none().then_some(only)
}

fn stem_for(build_id: &str) -> &str {
    // The user can choose an ID of any length, but a file's name has a limit.
    const LONGEST_ID: usize = 128;
    if build_id.is_empty() { "none" } else { build_id.get(..LONGEST_ID).unwrap_or(build_id) }
}
