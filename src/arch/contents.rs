//! Whether bytes among the code are instructions or data.

use super::instruction::InstructionSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Code(InstructionSet),
    Data,
}

/// What a mapping symbol (`$x`, `$t.1`, `$d`) says about the bytes after it. Assemblers for ARM, AArch64 and RISC-V
/// write one wherever the contents change.
pub fn mapping_symbol(name: &[u8]) -> Option<Contents> {
    match name {
        [b'$', b'a' | b'x'] | [b'$', b'a' | b'x', b'.', ..] | [b'$', b'x', b'r', b'v', ..] => {
            Some(Contents::Code(InstructionSet::Main))
        }
        [b'$', b't'] | [b'$', b't', b'.', ..] => Some(Contents::Code(InstructionSet::Alternate)),
        [b'$', b'd'] | [b'$', b'd', b'.', ..] => Some(Contents::Data),
        _ => None,
    }
}
