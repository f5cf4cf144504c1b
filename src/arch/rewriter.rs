//! What moving a function needs to know about a CPU.

use super::encoding::Encoding;
use crate::format::Address;

pub trait Rewriter: Sync {
    /// A function may be moved by any multiple of this.
    fn granule(&self) -> u64;

    /// An instruction that stops the program, to fill the room between functions with.
    fn trap(&self) -> &'static [u8];

    /// The instruction `word`, at `field`, with its operand aimed at `target`. `None` if the operand cannot hold that.
    /// Fields that are plain numbers do not come here.
    fn aim(&self, _encoding: Encoding, _word: u64, _field: Address, _target: Address) -> Option<u64> {
        None
    }
}
