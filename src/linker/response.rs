//! Response files: `@file` stands for the words in the file, and files nest.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use foldhash::HashMap;

const DEEPEST: usize = 32;
/// Each file may name the next twice, so depth alone does not bound the work.
const MOST_FILES: usize = 2000;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Quoting {
    /// Single and double quotes group, and a backslash takes the next byte as it is.
    #[default]
    Gnu,
    /// Only double quotes group, and backslashes matter only before them.
    Windows,
}

impl Quoting {
    pub fn split(self, text: &[u8]) -> Vec<OsString> {
        match self {
            Quoting::Gnu => split(text),
            Quoting::Windows => split_like_windows(text),
        }
    }

    pub fn join(self, words: &[OsString]) -> Vec<u8> {
        match self {
            Quoting::Gnu => join(words),
            Quoting::Windows => join_like_windows(words),
        }
    }
}

#[derive(Default)]
pub struct Expansion {
    /// Without lld's `--rsp-quoting`, which has done its work and would misread a response file of ours.
    pub words: Vec<OsString>,
    /// What was read from pipes. Neither we nor the linker can read it again.
    piped: HashMap<PathBuf, Vec<u8>>,
    quoting: Quoting,
    files_read: usize,
}

pub fn expand(arguments: &[OsString]) -> Result<Expansion> {
    Expansion::default().again(arguments, Quoting::Gnu)
}

impl Expansion {
    /// Expands the same `arguments` for a linker that has this way of `quoting`, unless they tell it another.
    pub fn again(self, arguments: &[OsString], quoting: Quoting) -> Result<Expansion> {
        let mut expansion = Expansion { piped: self.piped, quoting, ..Expansion::default() };
        let mut others = Vec::with_capacity(arguments.len());
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            let style = match word.to_str().and_then(|word| word.trim_start_matches('-').strip_prefix("rsp-quoting")) {
                Some("") => words.next().and_then(|next| next.to_str()),
                Some(rest) => rest.strip_prefix('='),
                None => None,
            };
            match style {
                Some("windows") => expansion.quoting = Quoting::Windows,
                Some(_) => expansion.quoting = Quoting::Gnu,
                None => others.push(word.clone()),
            }
        }
        expansion.add(others, 0)?;
        Ok(expansion)
    }

    pub fn consumed_a_pipe(&self) -> bool {
        !self.piped.is_empty()
    }

    fn add(&mut self, words: Vec<OsString>, depth: usize) -> Result<()> {
        for word in words {
            // What to say about a file that cannot be read is the linker's business.
            if let Some(path) = word.as_bytes().strip_prefix(b"@").map(|path| Path::new(OsStr::from_bytes(path)))
                && let Some(text) = self.piped.get(path).cloned().or_else(|| std::fs::read(path).ok())
            {
                self.add_file(path, text, depth)?;
            } else {
                self.words.push(word);
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, text: Vec<u8>, depth: usize) -> Result<()> {
        let name = path.display();
        self.files_read += 1;
        ensure!(depth < DEEPEST, "{name}: response files nest more than {DEEPEST} deep; does one name itself?");
        ensure!(self.files_read <= MOST_FILES, "{name}: more than {MOST_FILES} response files in one command");
        // rustc and MSBuild write UTF-16 for Microsoft's style of linker, and say so in the first two bytes.
        let words = match text.strip_prefix(b"\xff\xfe") {
            Some(wide) => {
                let units: Vec<u16> = wide.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
                self.quoting.split(String::from_utf16_lossy(&units).as_bytes())
            }
            None => self.quoting.split(&text),
        };
        if !path.is_file() {
            self.piped.insert(path.to_owned(), text);
        }
        self.add(words, depth + 1)
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn is_separator(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r' | 0)
}

pub fn split(text: &[u8]) -> Vec<OsString> {
    let mut bytes = without_byte_order_mark(text).iter().copied();
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut open_quote = None;
    while let Some(byte) = bytes.next() {
        if open_quote.is_none() && is_separator(byte) {
            words.extend(word.take().map(OsString::from_vec));
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if open_quote == Some(byte) => open_quote = None,
            b'\'' | b'"' if open_quote.is_none() => open_quote = Some(byte),
            _ => word.push(byte),
        }
    }
    words.extend(word.map(OsString::from_vec));
    words
}

fn split_like_windows(text: &[u8]) -> Vec<OsString> {
    let mut bytes = without_byte_order_mark(text).iter().copied().peekable();
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut is_quoted = false;
    while let Some(byte) = bytes.next() {
        if !is_quoted && is_separator(byte) {
            words.extend(word.take().map(OsString::from_vec));
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => {
                let mut backslashes = 1;
                while bytes.next_if_eq(&b'\\').is_some() {
                    backslashes += 1;
                }
                // Before a quote, each pair stands for one, and an odd one takes the quote as it is.
                let is_before_quote = bytes.peek() == Some(&b'"');
                let kept = if is_before_quote { backslashes / 2 } else { backslashes };
                word.extend(std::iter::repeat_n(b'\\', kept));
                if is_before_quote && backslashes % 2 == 1 {
                    word.extend(bytes.next());
                }
            }
            b'"' if is_quoted && bytes.peek() == Some(&b'"') => word.extend(bytes.next()),
            b'"' => is_quoted = !is_quoted,
            _ => word.push(byte),
        }
    }
    words.extend(word.map(OsString::from_vec));
    words
}

/// The text of a response file that GNU tools split into these words.
pub fn join(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for &byte in word.as_bytes() {
            if matches!(byte, b'"' | b'\\') {
                text.push(b'\\');
            }
            text.push(byte);
        }
        text.extend(b"\"\n");
    }
    text
}

fn join_like_windows(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        let mut backslashes = 0;
        for &byte in word.as_bytes() {
            if byte == b'"' {
                text.extend(std::iter::repeat_n(b'\\', backslashes + 1));
            }
            backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
            text.push(byte);
        }
        text.extend(std::iter::repeat_n(b'\\', backslashes));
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
    fn splits_as_windows_does() {
        let text = br#"it's.o dir\x.o "a b\\" \"c "d""e""#;
        assert_eq!(split_like_windows(text), ["it's.o", r"dir\x.o", r"a b\", "\"c", "d\"e"]);
    }

    #[test]
    fn any_words_survive_a_round_trip() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut word =
                || OsString::from_vec((0..random.usize(..6)).map(|_| b"a \"'\\\n\xff@"[random.usize(..8)]).collect());
            let words = [word(), word(), word()];
            for quoting in [Quoting::Gnu, Quoting::Windows] {
                assert_eq!(quoting.split(&quoting.join(&words)), words);
            }
        }
    }
}
