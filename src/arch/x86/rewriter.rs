//! x86-64: moving functions. Every field is a plain number.

use crate::arch::rewriter::Rewriter;

pub struct X86Rewriter;

impl Rewriter for X86Rewriter {
    /// A pointer to a C++ member function uses its lowest bit to say "virtual".
    fn granule(&self) -> u64 {
        2
    }

    /// `int3`
    fn trap(&self) -> &'static [u8] {
        &[0xcc]
    }
}
