//! GNU response files: `@file` stands for the words in the file. Words are split at white space, single and double
//! quotes group, a backslash takes the next byte as it is, and files nest.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, ensure};

const DEEPEST: usize = 32;
/// Each file may name the next twice, so depth alone does not bound the work.
const MOST_FILES: usize = 2000;

#[derive(Default)]
pub struct Expansion {
    pub words: Vec<OsString>,
    /// A pipe was read, and the linker cannot read it again.
    pub consumed_a_pipe: bool,
    files_read: usize,
}

pub fn expand(arguments: &[OsString]) -> Result<Expansion> {
    let mut expansion = Expansion::default();
    expansion.add(arguments.to_vec(), 0)?;
    Ok(expansion)
}

impl Expansion {
    fn add(&mut self, words: Vec<OsString>, depth: usize) -> Result<()> {
        for word in words {
            let path = word.as_bytes().strip_prefix(b"@").map(|path| Path::new(OsStr::from_bytes(path)));
            // What to say about a file that cannot be read is the linker's business.
            let Some((path, text)) = path.and_then(|path| Some((path, std::fs::read(path).ok()?))) else {
                self.words.push(word);
                continue;
            };
            self.files_read += 1;
            ensure!(
                depth < DEEPEST,
                "{}: response files nest more than {DEEPEST} deep; does one name itself?",
                path.display()
            );
            ensure!(
                self.files_read <= MOST_FILES,
                "{}: more than {MOST_FILES} response files in one command",
                path.display()
            );
            self.consumed_a_pipe |= !path.is_file();
            self.add(split(&text), depth + 1)?;
        }
        Ok(())
    }
}

pub fn split(text: &[u8]) -> Vec<OsString> {
    let mut bytes = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).iter().copied();
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.get_or_insert_default().extend(bytes.next()),
            (_, Some(open)) if byte == open => quote = None,
            (b'\'' | b'"', None) => (quote, _) = (Some(byte), word.get_or_insert_default()),
            (b' ' | b'\t'..=b'\r' | 0, None) => words.extend(word.take().map(OsString::from_vec)),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word.map(OsString::from_vec));
    words
}

/// The text of a response file that every linker splits into these words.
pub fn join(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for byte in word.as_bytes() {
            text.extend(matches!(byte, b'"' | b'\\').then_some(b'\\').into_iter().chain([*byte]));
        }
        text.extend(b"\"\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_as_gnu_tools_do() {
        let text = "\u{feff}-o 'my app'\r\n\"a \\\"b\".o c\\ d \"\"\tx'y z'";
        assert_eq!(split(text.as_bytes()), ["-o", "my app", "a \"b.o", "c d", "", "xy z"]);
    }

    #[test]
    fn any_words_survive_a_round_trip() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut word =
                || OsString::from_vec((0..random.usize(..6)).map(|_| b"a \"'\\\n\xff@"[random.usize(..8)]).collect());
            let words = [word(), word(), word()];
            assert_eq!(split(&join(&words)), words);
        }
    }
}
