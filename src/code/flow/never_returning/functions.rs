//! The functions of all the graphs, and which of them each call leads to.

use foldhash::HashMap;

use super::contracts::{LEAVE_FOR_ANOTHER_FRAME, import_never_returns};
use crate::code::flow::graph::{Graph, GraphFunction, View};
use crate::code::sources::{Lead, Linkage, Route};
use crate::format::Address;

#[derive(Clone, Copy)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
pub enum Callee {
    Function(FunctionId),
    NeverReturns,
    MayReturn,
}

/// One for each of a graph's calls, and one for each of its exits.
pub struct Callees {
    pub of_calls: Vec<Callee>,
    pub of_exits: Vec<Callee>,
}

#[derive(Clone, Copy)]
pub struct Member<'g> {
    pub graph: &'g Graph,
    pub graph_index: usize,
    pub function: &'g GraphFunction,
    pub index_in_graph: usize,
}

impl Member<'_> {
    pub fn block_at(&self, address: Address) -> Option<usize> {
        self.graph.block_at(self.function, address)
    }
}

pub struct Functions<'g> {
    /// Sorted. Functions that share addresses, as those of overlays do, are left out.
    pub all: Vec<Member<'g>>,
    by_start: HashMap<Address, Callee>,
}

impl<'g> Functions<'g> {
    pub fn new(graphs: &[&'g Graph], linkage: &dyn Linkage) -> Functions<'g> {
        let mut members = Vec::new();
        for (graph_index, graph) in graphs.iter().enumerate() {
            let own =
                graph.functions.iter().enumerate().filter(|(_, one)| one.view != View::Stub && !one.range.is_empty());
            members.extend(own.map(|(index_in_graph, function)| Member {
                graph,
                graph_index,
                function,
                index_in_graph,
            }));
        }
        members.sort_by_key(|member| member.function.range.start);
        let mut all = Vec::with_capacity(members.len());
        let mut reached = Address(0);
        for (index, member) in members.iter().enumerate() {
            let range = &member.function.range;
            if reached <= range.start
                && members.get(index + 1).is_none_or(|next| range.end <= next.function.range.start)
            {
                all.push(*member);
            }
            reached = reached.max(range.end);
        }
        let ids = (0..).map(|id| Callee::Function(FunctionId(id)));
        let mut by_start: HashMap<_, _> = all.iter().map(|member| member.function.range.start).zip(ids).collect();
        for address in linkage.functions_named(&LEAVE_FOR_ANOTHER_FRAME) {
            by_start.entry(address).and_modify(|callee| *callee = Callee::NeverReturns);
        }
        Functions { all, by_start }
    }

    pub fn callees_of(&self, graph: &Graph, linkage: &dyn Linkage) -> Callees {
        let mut followed: HashMap<Route, Callee> = HashMap::default();
        let mut callee_of = |route: Route| {
            if let Route::Direct(target) = route
                && let Some(callee) = self.by_start.get(&target)
            {
                return *callee;
            }
            *followed.entry(route).or_insert_with(|| match linkage.follow(route) {
                Some(Lead::Import(name)) if import_never_returns(name) => Callee::NeverReturns,
                Some(Lead::Code(target)) => self.by_start.get(&target).copied().unwrap_or(Callee::MayReturn),
                _ => Callee::MayReturn,
            })
        };
        Callees {
            of_calls: graph.calls.iter().map(|call| callee_of(call.route())).collect(),
            of_exits: graph.exits.iter().map(|exit| exit.tail_call.map_or(Callee::MayReturn, &mut callee_of)).collect(),
        }
    }

    /// The function and the block that start at an address outside the function that jumps there.
    pub fn block_at(&self, address: Address) -> Option<(FunctionId, usize)> {
        let index = self.all.partition_point(|member| member.function.range.start <= address).checked_sub(1)?;
        Some((FunctionId(index as u32), self.all[index].block_at(address)?))
    }
}
