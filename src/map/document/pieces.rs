//! The largest tables as the analysis leaves them: in many pieces, made in parallel.
//!
//! A sidecar is written straight from the pieces, which spares a large link a second copy of them.

use bytemuck::Pod;
use rayon::prelude::*;

use super::Document;
use super::records::{Block, Call, Fixup};
use crate::format::Address;

/// Each table is the concatenation of its pieces.
#[derive(Default)]
pub struct Pieces {
    pub calls: Vec<Vec<Call>>,
    pub blocks: Vec<Vec<Block>>,
    pub successors: Vec<Vec<Address>>,
    pub fixups: Vec<Vec<Fixup>>,
}

impl Pieces {
    pub fn call_at(&mut self, address: Address) -> Option<&mut Call> {
        let earlier = self.calls.partition_point(|piece| piece.last().is_some_and(|last| last.address < address));
        let piece = self.calls.get_mut(earlier)?;
        let index = piece.binary_search_by_key(&address, |call| call.address).ok()?;
        Some(&mut piece[index])
    }

    /// A block finds its successors by their index in the whole table.
    pub(in crate::map) fn move_successors_into(&mut self, document: &mut Document) {
        if !self.successors.is_empty() {
            append(document.successors.to_mut(), std::mem::take(&mut self.successors));
        }
    }

    pub fn move_into(&mut self, document: &mut Document) {
        self.move_successors_into(document);
        let pieces = std::mem::take(self);
        append(document.calls.to_mut(), pieces.calls);
        append(document.blocks.to_mut(), pieces.blocks);
        append(document.fixups.to_mut(), pieces.fixups);
    }
}

fn append<T: Pod + Send + Sync>(table: &mut Vec<T>, mut pieces: Vec<Vec<T>>) {
    if pieces.is_empty() {
        return;
    }
    pieces.insert(0, std::mem::take(table));
    // Most of the cost is the kernel's, at the first touch of each page. Fresh memory is zero already, so asking for
    // zeros touches none, and the threads that copy share that cost.
    *table = bytemuck::zeroed_vec(pieces.iter().map(Vec::len).sum());
    let mut rest = &mut table[..];
    let mut copies = Vec::with_capacity(pieces.len());
    for piece in pieces {
        let (room, after) = rest.split_at_mut(piece.len());
        copies.push((room, piece));
        rest = after;
    }
    copies.into_par_iter().for_each(|(room, piece)| room.copy_from_slice(&piece));
}
