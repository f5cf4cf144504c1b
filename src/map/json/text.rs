//! The text of a row, byte for byte as `serde_json` writes it.
//!
//! A large map is a third of a gigabyte, nearly all of it symbols that need no escape. `serde_json` looks at each of
//! their bytes in turn, and that was most of the cost of writing one.

use std::borrow::Cow;

use crate::map::Status;

pub trait JsonText {
    fn append_to(&self, text: &mut Vec<u8>);
}

/// What is written as an object.
pub trait JsonFields {
    /// With a comma after each.
    fn append_fields(&self, text: &mut Vec<u8>);
}

impl<T: JsonFields> JsonText for T {
    fn append_to(&self, text: &mut Vec<u8>) {
        text.push(b'{');
        self.append_fields(text);
        close(text, b'}');
    }
}

/// Appends `"KEY":VALUE,`. A key that is a Rust keyword comes with `r#` before it.
#[inline(always)]
pub fn append_field(text: &mut Vec<u8>, key: &'static str, value: &impl JsonText) {
    text.push(b'"');
    text.extend_from_slice(key.strip_prefix("r#").unwrap_or(key).as_bytes());
    text.extend_from_slice(b"\":");
    value.append_to(text);
    text.push(b',');
}

/// Ends a list whose every item was followed by a comma.
fn close(text: &mut Vec<u8>, bracket: u8) {
    text.pop_if(|last| *last == b',');
    text.push(bracket);
}

pub fn append_by_serde(text: &mut Vec<u8>, value: &impl serde::Serialize) {
    serde_json::to_writer(text, value).expect("a plain value can be written to memory");
}

/// With no early exit, the compiler tests a whole group of bytes at once. The last group overlaps the one before it.
fn needs_escape(bytes: &[u8]) -> bool {
    #[inline(always)]
    fn any_in(group: &[u8]) -> bool {
        group.iter().fold(false, |any, byte| any | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\'))
    }
    match bytes.last_chunk::<16>() {
        Some(last) => any_in(last) || bytes.as_chunks::<16>().0.iter().any(|group| any_in(group)),
        None => any_in(bytes),
    }
}

impl JsonText for Cow<'_, str> {
    fn append_to(&self, text: &mut Vec<u8>) {
        if needs_escape(self.as_bytes()) {
            return append_by_serde(text, self);
        }
        text.push(b'"');
        text.extend_from_slice(self.as_bytes());
        text.push(b'"');
    }
}

impl<T: JsonText> JsonText for Option<T> {
    fn append_to(&self, text: &mut Vec<u8>) {
        match self {
            Some(value) => value.append_to(text),
            None => text.extend_from_slice(b"null"),
        }
    }
}

impl<T: JsonText> JsonText for Vec<T> {
    fn append_to(&self, text: &mut Vec<u8>) {
        text.push(b'[');
        for item in self {
            item.append_to(text);
            text.push(b',');
        }
        close(text, b']');
    }
}

macro_rules! as_serde_writes_it {
    ($($type:ty),*) => {$(
        impl JsonText for $type {
            fn append_to(&self, text: &mut Vec<u8>) {
                append_by_serde(text, self);
            }
        }
    )*};
}
as_serde_writes_it!(bool, u8, u16, u32, u64, i32, Status);
