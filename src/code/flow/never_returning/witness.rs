//! A short cut for the search, which runs on one core. Nearly every function returns, and nearly any path shows it. So
//! all cores first pick one path out of each function, and keep only the functions that it calls: its *witness*. If
//! those all return, so does the function, and its blocks need not be walked again.

use std::ops::Range;

use super::functions::{Callee, Callees, FunctionId};
use crate::code::flow::graph::{Graph, GraphFunction, View};

/// Those of one graph.
pub struct Witnesses {
    /// For each function, its part of `callees`. Absent if no path leads out without passing into another function.
    parts: Vec<Option<Range<usize>>>,
    callees: Vec<FunctionId>,
}

impl Witnesses {
    pub fn of(graph: &Graph, callees: &Callees) -> Witnesses {
        let mut finder = PathFinder { graph, callees, parents: vec![None; graph.blocks.len()], pending: Vec::new() };
        let mut witnesses = Witnesses { parts: Vec::with_capacity(graph.functions.len()), callees: Vec::new() };
        for function in &graph.functions {
            let first = witnesses.callees.len();
            let is_found = finder.add_witness(function, &mut witnesses.callees).is_some();
            witnesses.parts.push(is_found.then_some(first..witnesses.callees.len()));
        }
        witnesses
    }

    pub fn get(&self, function: usize) -> Option<&[FunctionId]> {
        Some(&self.callees[self.parts[function].clone()?])
    }
}

struct PathFinder<'p> {
    graph: &'p Graph,
    callees: &'p Callees,
    /// For each block that was reached, the one before it on its path. An entry is its own.
    parents: Vec<Option<u32>>,
    pending: Vec<usize>,
}

impl PathFinder<'_> {
    fn add_witness(&mut self, function: &GraphFunction, witness: &mut Vec<FunctionId>) -> Option<()> {
        // A function that is not wholly known is taken to return, with no condition.
        if function.view != View::Whole {
            return Some(());
        }
        let Some(entry) = self.graph.block_at(function, function.range.start) else { return Some(()) };
        let (mut block, exit) = self.find_exit(function, entry)?;
        let mut add = |callee: &Callee| {
            if let Callee::Function(callee) = callee {
                witness.push(*callee);
            }
        };
        add(&exit);
        loop {
            self.callees.of_calls[self.graph.calls_in(function, block)].iter().for_each(&mut add);
            match self.parents[block] {
                Some(parent) if block != entry => block = parent as usize,
                _ => return Some(()),
            }
        }
    }

    /// A block that has a way out, and where that leads.
    fn find_exit(&mut self, function: &GraphFunction, entry: usize) -> Option<(usize, Callee)> {
        let PathFinder { graph, callees, .. } = *self;
        let may_return = |callee: &&Callee| !matches!(callee, Callee::NeverReturns);
        self.parents[entry] = Some(entry as u32);
        self.pending.clear();
        self.pending.push(entry);
        while let Some(block) = self.pending.pop() {
            if !callees.of_calls[graph.calls_in(function, block)].iter().all(|callee| may_return(&callee)) {
                continue;
            }
            if let Some(exit) = callees.of_exits[graph.exits_in(function, block)].iter().find(may_return) {
                return Some((block, *exit));
            }
            // A branch's target comes first in the list, and tends to be nearer to the end than its fall-through.
            for successor in graph.successors_of(&graph.blocks[block]).iter().rev() {
                if let Some(next) = graph.block_at(function, *successor)
                    && self.parents[next].is_none()
                {
                    self.parents[next] = Some(block as u32);
                    self.pending.push(next);
                }
            }
        }
        None
    }
}
