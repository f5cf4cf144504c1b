//! x86-64: moving functions. Every field is a plain number.

use crate::arch::rewriter::Rewriter;

pub struct X86Rewriter;

impl Rewriter for X86Rewriter {
    fn granule(&self) -> u64 {
        1
    }

    /// `int3`
    fn trap(&self) -> u8 {
        0xcc
    }
}
