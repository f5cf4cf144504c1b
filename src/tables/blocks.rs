//! The table of blocks. It has to wait until it is known which calls never return, and no other table depends on it. So
//! it leaves the batches early, and joins the others last.

use rayon::prelude::*;

use super::analysis::Analysis;
use super::assemble::in_order;
use super::batch::{FunctionDraft, RowBatch};
use crate::code::sources::Linkage;
use crate::code::{self, Graph};
use crate::map::Span;

/// One graph for each batch.
pub struct BlockDrafts(Vec<Graph>);

impl BlockDrafts {
    pub fn take_from(batches: &mut [RowBatch]) -> BlockDrafts {
        BlockDrafts(batches.iter_mut().map(|batch| std::mem::take(&mut batch.rows.graph)).collect())
    }

    /// The batches must have had all the code that `linkage` is about.
    pub fn end_at_calls_that_never_return(&mut self, linkage: &dyn Linkage) {
        if self.0.iter().any(|graph| !graph.blocks.is_empty()) {
            code::end_blocks_at_calls_that_never_return(self.0.iter_mut().collect(), linkage);
        }
    }
}

impl Analysis {
    /// The drafts are those of the batches that this was assembled from.
    pub(super) fn add_blocks(&mut self, BlockDrafts(mut graphs): BlockDrafts) {
        let document = &mut self.document;
        let mut first_successors = Vec::with_capacity(graphs.len());
        let mut successor_count = 0;
        for graph in &graphs {
            first_successors.push(successor_count);
            successor_count += graph.successors.len() as u32;
            document.open_blocks.to_mut().extend(&graph.open_blocks);
            document.landing_pads.to_mut().extend(&graph.landing_pads);
        }
        for addresses in [document.open_blocks.to_mut(), document.landing_pads.to_mut()] {
            addresses.sort();
            addresses.dedup();
        }

        let batches = graphs.par_iter_mut().zip(std::mem::take(&mut self.function_drafts)).zip(first_successors);
        batches.for_each(|((graph, functions), first_successor)| {
            drop_falls_into(&document.data, graph, &functions);
            fill_in(graph, &functions, first_successor);
        });
        graphs.retain(|graph| !graph.blocks.is_empty());
        let (blocks, successors) = graphs.into_iter().map(|graph| (graph.blocks, graph.successors)).unzip();
        self.chunks.blocks = in_order(blocks, |block| block.address);
        self.chunks.successors = successors;
    }
}

/// A section's model cannot know whether the next one starts with code. Where it starts with `data`, nothing falls in.
fn drop_falls_into(data: &[Span], graph: &mut Graph, functions: &[FunctionDraft]) {
    for (index, function) in functions.iter().enumerate() {
        let blocks = graph.blocks_of(index);
        if let Some(next) = function.runs_into
            && data.binary_search_by_key(&next, |span| span.address).is_ok()
            && let Some(last) = graph.blocks[blocks].last_mut()
            && last.successor_count > 0
            && graph.successors[(last.first_successor + last.successor_count - 1) as usize] == next
        {
            last.successor_count -= 1;
        }
    }
}

/// Names each block's function, and numbers the successors from `first_successor` on.
fn fill_in(graph: &mut Graph, functions: &[FunctionDraft], first_successor: u32) {
    for (index, function) in functions.iter().enumerate() {
        let blocks = graph.blocks_of(index);
        for block in &mut graph.blocks[blocks] {
            block.function = function.row.name;
            block.first_successor += first_successor;
        }
    }
}
