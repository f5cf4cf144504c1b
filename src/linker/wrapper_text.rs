//! The text in which a wrapper script's options may be spelled: its own, that of the scripts and response files that it
//! names, and the values of the variables that any of those use.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::programs::search_path;
use crate::format::FileId;

/// A longer file is no script.
const LONGEST_FILE: u64 = 1 << 20;

pub(super) fn of(script: &Path) -> Vec<u8> {
    let mut whole = Vec::new();
    let mut seen = Vec::new();
    let mut unread = vec![(script.to_owned(), Naming::AsProgram)];
    // Each file is read once, so this ends.
    while let Some((path, naming)) = unread.pop() {
        let Some(id) = FileId::of(&path).filter(|id| path.is_file() && !seen.contains(id)) else { continue };
        seen.push(id);
        let Some(mut text) = read(&path, naming) else { continue };
        text.extend(values_of_variables_in(&text));
        unread.extend(files_named_in(&text, &path));
        whole.extend(text);
    }
    whole
}

#[derive(Clone, Copy, PartialEq)]
enum Naming {
    /// It counts only if it is a script.
    AsProgram,
    /// With `@`, `.` or `source`.
    AsText,
}

fn read(path: &Path, naming: Naming) -> Option<Vec<u8>> {
    let file = std::fs::File::open(path).ok()?;
    let mut text = Vec::new();
    (&file).take(2).read_to_end(&mut text).ok()?;
    if naming == Naming::AsProgram && text != b"#!" {
        return None;
    }
    file.take(LONGEST_FILE).read_to_end(&mut text).ok()?;
    Some(text)
}

fn values_of_variables_in(text: &[u8]) -> Vec<u8> {
    let mut values = Vec::new();
    for after_dollar in text.split(|byte| *byte == b'$').skip(1) {
        let rest = after_dollar.strip_prefix(b"{").unwrap_or(after_dollar);
        let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
        if let Some(value) = std::env::var_os(OsStr::from_bytes(&rest[..length])) {
            values.extend([b" ", value.as_bytes(), b" "].concat());
        }
    }
    values
}

/// The paths that the words of a script may mean. Most of them will not exist.
fn files_named_in(text: &[u8], script: &Path) -> Vec<(PathBuf, Naming)> {
    let mut files = Vec::new();
    let mut previous: &[u8] = b"";
    for word in text.split(|byte| b" \t\n\"'=;()".contains(byte)).filter(|word| !word.is_empty()) {
        let response_file = word.strip_prefix(b"@");
        let is_text = response_file.is_some() || previous == b"." || previous == b"source";
        let naming = if is_text { Naming::AsText } else { Naming::AsProgram };
        let path = Path::new(OsStr::from_bytes(response_file.unwrap_or(word)));
        if is_text || word.contains(&b'/') {
            // The second is for `$(dirname "$0")/other`.
            files.extend([
                (path.to_owned(), naming),
                (script.with_file_name(path.file_name().unwrap_or_default()), naming),
            ]);
        } else if previous == b"exec" {
            files.extend(search_path("PATH").into_iter().map(|folder| (folder.join(path), naming)));
        }
        previous = word;
    }
    files
}
