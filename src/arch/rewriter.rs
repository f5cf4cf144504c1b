//! What moving a function needs to know about a CPU.

use super::encoding::Encoding;
use super::instruction::Code;
use crate::format::Address;

pub trait Rewriter: Sync {
    /// A function may be moved by any multiple of this.
    fn granule(&self) -> u64;

    /// A byte to fill the room between functions with, so that running there stops the program.
    fn trap(&self) -> u8;

    /// The instruction `word`, at `field`, with its operand aimed at `target`. `None` if the operand cannot hold that.
    /// Fields that are plain numbers do not come here.
    fn aim(&self, _encoding: Encoding, _word: u64, _field: Address, _target: Address) -> Option<u64> {
        None
    }

    /// The instructions that some CPUs run wrongly at certain addresses, given what follows them.
    fn erratum_sites(&self, _code: Code) -> Vec<Address> {
        Vec::new()
    }

    /// Whether `address` is one of those. That depends only on its place in a page of 4096 bytes.
    fn trips_erratum(&self, _address: Address) -> bool {
        false
    }
}
