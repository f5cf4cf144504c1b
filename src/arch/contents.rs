//! Whether bytes among the code are instructions or data.

/// What a mapping symbol (`$x`, `$t.1`, `$d`) says about the bytes after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Code { thumb: bool },
    Data,
}

pub fn mapping_symbol(name: &[u8]) -> Option<Contents> {
    match name {
        [b'$', b'a' | b'x'] | [b'$', b'a' | b'x', b'.', ..] | [b'$', b'x', b'r', b'v', ..] => {
            Some(Contents::Code { thumb: false })
        }
        [b'$', b't'] | [b'$', b't', b'.', ..] => Some(Contents::Code { thumb: true }),
        [b'$', b'd'] | [b'$', b'd', b'.', ..] => Some(Contents::Data),
        _ => None,
    }
}
