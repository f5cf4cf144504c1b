//! A short cut for the search, which runs on one core. Nearly every function returns, and nearly any path shows it. So
//! all cores first pick one path out of each function, and keep only the functions that it calls: its *witness*. If
//! those all return, so does the function, and its blocks need not be walked again.

use std::ops::Range;

use super::functions::{Callee, Callees, FunctionId};
use crate::code::flow::graph::{Graph, GraphFunction, View};
use crate::format::Address;
use crate::map::Block;

/// Those of one graph.
pub struct Witnesses {
    /// For each function, its part of `callees`. Absent if no path leads out without passing into another function.
    parts: Vec<Option<Range<usize>>>,
    callees: Vec<FunctionId>,
}

impl Witnesses {
    pub fn of(graph: &Graph, callees: &Callees) -> Witnesses {
        let mut finder = PathFinder { graph, callees, nodes: nodes(graph, callees), pending: Vec::new() };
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

/// What a path needs to know of one block.
#[derive(Clone)]
struct Node {
    address: Address,
    /// Its part of the graph's calls.
    calls: Range<u32>,
    /// It has a call that is known never to return.
    is_dead_end: bool,
    /// Where its way out leads, if it has one.
    exit: Option<Callee>,
    /// The block before it on its path, once it is reached. An entry is its own.
    parent: Option<u32>,
}

/// Going through the graph's lists in order is far quicker than searching them for each block.
fn nodes(graph: &Graph, callees: &Callees) -> Vec<Node> {
    let blank =
        |block: &Block| Node { address: block.address, calls: 0..0, is_dead_end: false, exit: None, parent: None };
    let mut nodes: Vec<Node> = graph.blocks.iter().map(blank).collect();
    for ((index, call), callee) in (0..).zip(&graph.calls).zip(&callees.of_calls) {
        let node = &mut nodes[call.block as usize];
        node.calls = if node.calls.is_empty() { index } else { node.calls.start }..index + 1;
        node.is_dead_end |= matches!(callee, Callee::NeverReturns);
    }
    for (exit, callee) in graph.exits.iter().zip(&callees.of_exits) {
        if !matches!(callee, Callee::NeverReturns) {
            nodes[exit.block as usize].exit.get_or_insert(*callee);
        }
    }
    nodes
}

struct PathFinder<'p> {
    graph: &'p Graph,
    callees: &'p Callees,
    nodes: Vec<Node>,
    pending: Vec<usize>,
}

impl PathFinder<'_> {
    fn add_witness(&mut self, function: &GraphFunction, witness: &mut Vec<FunctionId>) -> Option<()> {
        // A function that is not wholly known is taken to return, with no condition.
        if function.view != View::Whole {
            return Some(());
        }
        let Some(entry) = self.node_at(function, function.range.start) else { return Some(()) };
        let (mut block, exit) = self.find_exit(function, entry)?;
        let mut add = |callee: &Callee| {
            if let Callee::Function(callee) = callee {
                witness.push(*callee);
            }
        };
        add(&exit);
        loop {
            let Node { calls, parent, .. } = &self.nodes[block];
            self.callees.of_calls[calls.start as usize..calls.end as usize].iter().for_each(&mut add);
            match parent {
                Some(parent) if block != entry => block = *parent as usize,
                _ => return Some(()),
            }
        }
    }

    /// A block that has a way out, and where that leads.
    fn find_exit(&mut self, function: &GraphFunction, entry: usize) -> Option<(usize, Callee)> {
        let graph = self.graph;
        self.nodes[entry].parent = Some(entry as u32);
        self.pending.clear();
        self.pending.push(entry);
        while let Some(block) = self.pending.pop() {
            if self.nodes[block].is_dead_end {
                continue;
            }
            if let Some(exit) = self.nodes[block].exit {
                return Some((block, exit));
            }
            // A branch's target comes first in the list, and tends to be nearer to the end than its fall-through.
            for successor in graph.successors_of(&graph.blocks[block]).iter().rev() {
                let falls_through = block + 1 < function.blocks.end && self.nodes[block + 1].address == *successor;
                let next = if falls_through { Some(block + 1) } else { self.node_at(function, *successor) };
                if let Some(next) = next
                    && self.nodes[next].parent.is_none()
                {
                    self.nodes[next].parent = Some(block as u32);
                    self.pending.push(next);
                }
            }
        }
        None
    }

    fn node_at(&self, function: &GraphFunction, address: Address) -> Option<usize> {
        let own = &self.nodes[function.blocks.clone()];
        let index = own.partition_point(|node| node.address < address);
        (own.get(index)?.address == address).then_some(function.blocks.start + index)
    }
}
