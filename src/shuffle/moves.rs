//! From an address in the original to the address in the copy.

use std::ops::Range;

use super::layout::Layout;
use crate::format::Address;
use crate::map::Piece;
use crate::tables::pieces::Locator;

pub struct Moves<'m> {
    old: &'m [Piece],
    /// For each piece.
    starts: &'m [Address],
    locator: Locator,
    /// The ranges that are laid out anew, sorted. What no piece takes of them is filler.
    pub refilled: &'m [Range<Address>],
}

impl<'m> Moves<'m> {
    pub fn new(pieces: &'m [Piece], layout: &'m Layout) -> Moves<'m> {
        let locator = Locator::new(pieces.iter().map(Piece::range).collect());
        Moves { old: pieces, starts: &layout.starts, locator, refilled: &layout.refilled }
    }

    /// The number of the piece that holds `address` in the original.
    #[inline]
    pub fn piece_at(&self, address: Address) -> Option<usize> {
        self.locator.find(address)
    }

    /// Where the byte at `address` goes.
    #[inline]
    pub fn of(&self, address: Address) -> Address {
        match self.piece_at(address) {
            Some(piece) => self.starts[piece] + address.since(self.old[piece].address),
            None => address,
        }
    }

    /// Whether `address` was padding that the copy does not have.
    pub fn is_gone(&self, address: Address) -> bool {
        let range = self.refilled.get(self.refilled.partition_point(|range| range.end <= address));
        range.is_some_and(|range| range.contains(&address)) && self.piece_at(address).is_none()
    }

    /// Each piece's old range and new start, in the old order.
    pub fn pieces(&self) -> impl Iterator<Item = (Range<Address>, Address)> {
        self.old.iter().map(Piece::range).zip(self.starts.iter().copied())
    }
}
