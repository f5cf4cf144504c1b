//! The largest tables as the analysis leaves them: in many chunks, made in parallel.
//!
//! A sidecar is written straight from the chunks, which spares a large link a second copy of them.

use bytemuck::Pod;
use rayon::prelude::*;

use super::Document;
use super::records::{Block, Call, Fixup};
use crate::format::Address;

/// Each table is the concatenation of its chunks.
#[derive(Default)]
pub struct Chunks {
    pub calls: Vec<Vec<Call>>,
    pub blocks: Vec<Vec<Block>>,
    pub successors: Vec<Vec<Address>>,
    pub fixups: Vec<Vec<Fixup>>,
}

impl Chunks {
    pub fn call_at(&mut self, address: Address) -> Option<&mut Call> {
        let earlier = self.calls.partition_point(|chunk| chunk.last().is_some_and(|last| last.address < address));
        let chunk = self.calls.get_mut(earlier)?;
        let index = chunk.binary_search_by_key(&address, |call| call.address).ok()?;
        Some(&mut chunk[index])
    }

    /// A block finds its successors by their index in the whole table.
    pub(in crate::map) fn move_successors_into(&mut self, document: &mut Document) {
        if !self.successors.is_empty() {
            append(document.successors.to_mut(), std::mem::take(&mut self.successors));
        }
    }

    pub fn move_into(&mut self, document: &mut Document) {
        self.move_successors_into(document);
        let chunks = std::mem::take(self);
        append(document.calls.to_mut(), chunks.calls);
        append(document.blocks.to_mut(), chunks.blocks);
        append(document.fixups.to_mut(), chunks.fixups);
    }
}

fn append<T: Pod + Send + Sync>(table: &mut Vec<T>, mut chunks: Vec<Vec<T>>) {
    if chunks.is_empty() {
        return;
    }
    chunks.insert(0, std::mem::take(table));
    // Most of the cost is the kernel's, at the first touch of each page. Fresh memory is zero already, so asking for
    // zeros touches none, and the threads that copy share that cost.
    *table = bytemuck::zeroed_vec(chunks.iter().map(Vec::len).sum());
    let mut rest = &mut table[..];
    let mut copies = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        let (room, after) = rest.split_at_mut(chunk.len());
        copies.push((room, chunk));
        rest = after;
    }
    copies.into_par_iter().for_each(|(room, chunk)| room.copy_from_slice(&chunk));
}
