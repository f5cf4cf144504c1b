//! A map's string table: strings that each end with a zero byte, after one zero byte that stands for "absent".

use std::borrow::Cow;
use std::fmt::Write;

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

/// A string in the document's string table, as its offset there. The default is "absent".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Text(pub u32);

/// Bytes as text. A byte that is not UTF-8 is written `\xNN`, so that two names never become one.
pub fn readable(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text.into()
}

/// A string table in the making.
pub struct Strings {
    /// Where `bytes` start in the table. It is 0 but for the second part of [`Strings::side_by_side`].
    start: usize,
    bytes: Vec<u8>,
    known: HashMap<Box<[u8]>, Text>,
}

impl Default for Strings {
    fn default() -> Strings {
        Strings { start: 0, bytes: vec![0], known: HashMap::default() }
    }
}

impl Strings {
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// Adds a string, unless an earlier call added the same one.
    pub fn intern(&mut self, string: impl AsRef<[u8]>) -> Text {
        let string = string.as_ref();
        if string.is_empty() {
            return Text::default();
        }
        if let Some(text) = self.known.get(string) {
            return *text;
        }
        let text = self.push(string);
        self.known.insert(string.into(), text);
        text
    }

    /// Adds a string that the caller will not add again.
    pub fn push(&mut self, string: &[u8]) -> Text {
        let text = Text(self.next_offset() as u32);
        self.bytes.extend_from_slice(string);
        self.bytes.push(0);
        text
    }

    /// Starts a string whose end is the one that is pushed next.
    pub fn begin(&mut self, prefix: &[u8]) -> Text {
        let text = Text(self.next_offset() as u32);
        self.bytes.extend_from_slice(prefix);
        text
    }

    pub(crate) fn next_offset(&self) -> usize {
        self.start + self.bytes.len()
    }

    /// Runs both at once. `first` must push exactly `size` bytes, and the strings of `second` come after those.
    #[cfg(feature = "programs")]
    pub(crate) fn side_by_side<T: Send>(
        &mut self,
        size: usize,
        first: impl FnOnce(&mut Strings) + Send,
        second: impl FnOnce(&mut Strings) -> T + Send,
    ) -> T {
        let mut later =
            Strings { start: self.next_offset() + size, bytes: Vec::new(), known: std::mem::take(&mut self.known) };
        // Growing would copy megabytes, and room that is never touched costs nothing.
        self.reserve(2 * size);
        let ((), result) = rayon::join(|| first(self), || second(&mut later));
        assert_eq!(self.next_offset(), later.start, "the strings have the size that was promised");
        self.bytes.append(&mut later.bytes);
        self.known = later.known;
        result
    }

    pub fn finish(self) -> anyhow::Result<Vec<u8>> {
        anyhow::ensure!(u32::try_from(self.bytes.len()).is_ok(), "the map's names exceed the format's limit of 4 GiB");
        Ok(self.bytes)
    }
}
