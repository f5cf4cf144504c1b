//! The functions that never return, and so the calls at which a block ends.
//!
//! ```c
//! void fail(int code) { if (code) retry(); exit(code); }
//! void retry(void) { report(); fail(0); }
//! ```
//!
//! Neither of these returns, although each has a `ret` if its compiler could not see the other. To find that, no
//! function is believed to return until a path shows it. A walk starts at a function's entry. At a call it waits until
//! the callee is shown to return, and when it gets to an exit, it wakes the walks that wait for its own function. The
//! walks that still wait at the end are at calls that never return.
//!
//! This ends, and takes linear time, because each block is walked once and each function is shown to return once.
//!
//! Only proof counts, so whatever is not known is an exit: an open jump, a call through a pointer, an import with no
//! contract, or running off the end of a function.

use foldhash::HashMap;
use rayon::prelude::*;

use super::contracts::{LEAVE_FOR_ANOTHER_FRAME, import_never_returns};
use super::graph::{Graph, GraphFunction, View};
use crate::code::sources::{Lead, Linkage, Route};
use crate::format::Address;

/// `graphs` must have all the functions that may call each other.
pub fn end_blocks_at_calls_that_never_return(mut graphs: Vec<&mut Graph>, linkage: &dyn Linkage) {
    let shared: Vec<&Graph> = graphs.iter().map(|graph| &**graph).collect();
    let functions = Functions::new(&shared, linkage);
    let callees: Vec<Callees> = shared.par_iter().map(|graph| functions.callees_of(graph, linkage)).collect();
    let mut search = Search {
        states: functions.all.iter().map(|_| State::NotAsked).collect(),
        is_walked: shared.iter().map(|graph| vec![false; graph.blocks.len()]).collect(),
        functions: &functions,
        callees: &callees,
        pending: Vec::new(),
    };
    for callee in callees.iter().flat_map(|callees| &callees.of_calls) {
        if let Callee::Function(function) = callee {
            search.settle(*function);
        }
    }
    let returns: Vec<bool> = search.states.iter().map(|state| matches!(state, State::Returns)).collect();
    graphs.par_iter_mut().zip(callees).for_each(|(graph, callees)| {
        graph.end_blocks_at(|call| match callees.of_calls[call] {
            Callee::Function(function) => !returns[function.index()],
            Callee::NeverReturns => true,
            Callee::MayReturn => false,
        });
    });
}

#[derive(Clone, Copy)]
struct FunctionId(u32);

impl FunctionId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy)]
enum Callee {
    Function(FunctionId),
    NeverReturns,
    MayReturn,
}

/// One for each of a graph's calls, and one for each of its exits.
struct Callees {
    of_calls: Vec<Callee>,
    of_exits: Vec<Callee>,
}

#[derive(Clone, Copy)]
struct Member<'g> {
    graph: &'g Graph,
    graph_index: usize,
    function: &'g GraphFunction,
}

impl Member<'_> {
    fn block_at(&self, address: Address) -> Option<usize> {
        let own = &self.graph.blocks[self.function.blocks.clone()];
        // Of the compiler's blocks, an empty one comes before the one that shares its address.
        let index = own.partition_point(|block| block.address < address);
        own.get(index).filter(|block| block.address == address).map(|_| self.function.blocks.start + index)
    }
}

struct Functions<'g> {
    /// Sorted. Functions that share addresses, as those of overlays do, are left out.
    all: Vec<Member<'g>>,
    by_start: HashMap<Address, Callee>,
}

impl<'g> Functions<'g> {
    fn new(graphs: &[&'g Graph], linkage: &dyn Linkage) -> Functions<'g> {
        let mut members = Vec::new();
        for (graph_index, graph) in graphs.iter().enumerate() {
            let own = graph.functions.iter().filter(|one| one.view != View::Stub && !one.range.is_empty());
            members.extend(own.map(|function| Member { graph, graph_index, function }));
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

    fn callees_of(&self, graph: &Graph, linkage: &dyn Linkage) -> Callees {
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
    fn block_at(&self, address: Address) -> Option<(FunctionId, usize)> {
        let index = self.all.partition_point(|member| member.function.range.start <= address).checked_sub(1)?;
        Some((FunctionId(index as u32), self.all[index].block_at(address)?))
    }
}

#[derive(Clone, Copy)]
enum Task {
    Enter {
        function: FunctionId,
        block: usize,
    },
    /// Goes on in a block, with this call of the graph if the block has it.
    Continue {
        function: FunctionId,
        block: usize,
        call: usize,
    },
    Return(FunctionId),
}

enum State {
    NotAsked,
    /// No path has shown yet that it returns. These tasks wait for one.
    Awaited(Vec<Task>),
    Returns,
}

struct Search<'s> {
    functions: &'s Functions<'s>,
    callees: &'s [Callees],
    /// By function.
    states: Vec<State>,
    /// By graph and block.
    is_walked: Vec<Vec<bool>>,
    pending: Vec<Task>,
}

impl Search<'_> {
    fn settle(&mut self, function: FunctionId) {
        self.ask(function);
        while let Some(task) = self.pending.pop() {
            match task {
                Task::Enter { function, block } => self.enter(function, block),
                Task::Continue { function, block, call } => self.walk(function, block, call),
                Task::Return(function) => {
                    if let State::Awaited(tasks) = std::mem::replace(&mut self.states[function.index()], State::Returns)
                    {
                        self.pending.extend(tasks);
                    }
                }
            }
        }
    }

    fn returns(&self, function: FunctionId) -> bool {
        matches!(self.states[function.index()], State::Returns)
    }

    /// Starts the walks of a function, unless they have started.
    #[inline]
    fn ask(&mut self, function: FunctionId) {
        if !matches!(self.states[function.index()], State::NotAsked) {
            return;
        }
        let member = self.functions.all[function.index()];
        let entry = member.block_at(member.function.range.start).filter(|_| member.function.view == View::Whole);
        let Some(entry) = entry else {
            self.states[function.index()] = State::Returns;
            return;
        };
        self.states[function.index()] = State::Awaited(Vec::new());
        let entrances = member.graph.entrances[member.function.entrances.clone()].iter().copied();
        self.pending.extend(entrances.chain([entry]).map(|block| Task::Enter { function, block }));
    }

    /// Does `task` once the callee is shown to return.
    fn after(&mut self, callee: Callee, task: Task) {
        match callee {
            Callee::MayReturn => self.pending.push(task),
            Callee::NeverReturns => {}
            Callee::Function(function) => {
                self.ask(function);
                match &mut self.states[function.index()] {
                    State::Awaited(tasks) => tasks.push(task),
                    _ => self.pending.push(task),
                }
            }
        }
    }

    fn enter(&mut self, function: FunctionId, block: usize) {
        let member = self.functions.all[function.index()];
        if self.returns(function) || std::mem::replace(&mut self.is_walked[member.graph_index][block], true) {
            return;
        }
        let calls = &member.graph.calls[member.function.calls.clone()];
        let earlier = calls.partition_point(|call| (call.block as usize) < block);
        self.walk(function, block, member.function.calls.start + earlier);
    }

    fn walk(&mut self, function: FunctionId, block: usize, first_call: usize) {
        if self.returns(function) {
            return;
        }
        let member = self.functions.all[function.index()];
        let Member { graph, graph_index, .. } = member;
        let callees = &self.callees[graph_index];
        for call in (first_call..graph.calls.len()).take_while(|call| graph.calls[*call].block as usize == block) {
            match callees.of_calls[call] {
                Callee::MayReturn => {}
                Callee::Function(callee) if self.returns(callee) => {}
                callee => return self.after(callee, Task::Continue { function, block, call: call + 1 }),
            }
        }
        for successor in graph.successors_of(&graph.blocks[block]) {
            self.follow(function, *successor);
        }
        let exits = &graph.exits[member.function.exits.clone()];
        let first_exit = member.function.exits.start + exits.partition_point(|exit| (exit.block as usize) < block);
        for exit in (first_exit..graph.exits.len()).take_while(|exit| graph.exits[*exit].block as usize == block) {
            self.after(callees.of_exits[exit], Task::Return(function));
        }
    }

    fn follow(&mut self, function: FunctionId, successor: Address) {
        if let Some(block) = self.functions.all[function.index()].block_at(successor) {
            return self.pending.push(Task::Enter { function, block });
        }
        // The edge leads into another function, such as a cold part. If that returns from there, it does so to our
        // caller. Counting the block as one more entry of the other function can only make it seem to return.
        match self.functions.block_at(successor) {
            Some((other, block)) => {
                self.after(Callee::Function(other), Task::Return(function));
                self.pending.push(Task::Enter { function: other, block });
            }
            None => self.pending.push(Task::Return(function)),
        }
    }
}
