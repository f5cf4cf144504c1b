//! The walks that show which functions return.

use super::functions::{Callee, Callees, FunctionId, Functions};
use super::witness::Witnesses;
use crate::format::Address;

/// By function.
pub fn which_return(functions: &Functions, callees: &[Callees], witnesses: &[Witnesses]) -> Vec<bool> {
    let count = functions.all.len();
    let mut search = Search {
        functions,
        callees,
        witnesses,
        returns: vec![false; count],
        waiting: vec![Vec::new(); count],
        has_started: vec![false; count],
        is_walked: vec![Vec::new(); callees.len()],
        pending: Vec::new(),
    };
    let all = (0..count as u32).map(FunctionId);
    for function in all.clone() {
        search.check_witness(function, 0);
        search.finish_pending();
    }
    // A function with no witness is likely to hold up those of others, which then need no walk of their own.
    let (without, with): (Vec<_>, Vec<_>) = all.partition(|function| search.witness_of(*function).is_none());
    for function in without.into_iter().chain(with) {
        search.start_walks(function);
        search.finish_pending();
    }
    search.returns
}

#[derive(Clone, Copy)]
enum Task {
    /// Goes on with the function's witness, of which this many callees are known to return.
    Witness {
        function: FunctionId,
        checked: u32,
    },
    Enter {
        function: FunctionId,
        block: usize,
    },
    /// Goes on in a block, from this one of the graph's calls.
    Continue {
        function: FunctionId,
        block: usize,
        call: usize,
    },
    Return(FunctionId),
}

struct Search<'s> {
    functions: &'s Functions<'s>,
    /// These two are by graph.
    callees: &'s [Callees],
    witnesses: &'s [Witnesses],
    /// These three are by function.
    returns: Vec<bool>,
    /// What to do once it is shown to return.
    waiting: Vec<Vec<Task>>,
    has_started: Vec<bool>,
    /// By graph and block. A graph's list is empty until one of its blocks is walked.
    is_walked: Vec<Vec<bool>>,
    pending: Vec<Task>,
}

impl<'s> Search<'s> {
    fn finish_pending(&mut self) {
        while let Some(task) = self.pending.pop() {
            match task {
                Task::Witness { function, checked } => self.check_witness(function, checked),
                Task::Enter { function, block } => self.enter(function, block),
                Task::Continue { function, block, call } => self.walk(function, block, call),
                Task::Return(function) => {
                    self.returns[function.index()] = true;
                    self.pending.extend(std::mem::take(&mut self.waiting[function.index()]));
                }
            }
        }
    }

    fn returns(&self, function: FunctionId) -> bool {
        self.returns[function.index()]
    }

    /// Does `task` once the callee is shown to return.
    fn after(&mut self, callee: Callee, task: Task) {
        match callee {
            Callee::Function(function) if !self.returns(function) => self.waiting[function.index()].push(task),
            Callee::Function(_) | Callee::MayReturn => self.pending.push(task),
            Callee::NeverReturns => {}
        }
    }

    fn witness_of(&self, function: FunctionId) -> Option<&'s [FunctionId]> {
        let member = &self.functions.all[function.index()];
        self.witnesses[member.graph_index].get(member.index_in_graph)
    }

    fn check_witness(&mut self, function: FunctionId, checked: u32) {
        let Some(witness) = self.witness_of(function) else { return };
        match (checked..).zip(&witness[checked as usize..]).find(|(_, callee)| !self.returns(**callee)) {
            Some((checked, callee)) => self.after(Callee::Function(*callee), Task::Witness { function, checked }),
            None => self.pending.push(Task::Return(function)),
        }
    }

    fn start_walks(&mut self, function: FunctionId) {
        if self.returns(function) || std::mem::replace(&mut self.has_started[function.index()], true) {
            return;
        }
        let member = self.functions.all[function.index()];
        let entrances = member.graph.entrances[member.function.entrances.clone()].iter().copied();
        let entry = member.block_at(member.function.range.start);
        self.pending.extend(entrances.chain(entry).map(|block| Task::Enter { function, block }));
    }

    fn enter(&mut self, function: FunctionId, block: usize) {
        if self.returns(function) {
            return;
        }
        let member = self.functions.all[function.index()];
        let is_walked = &mut self.is_walked[member.graph_index];
        is_walked.resize(member.graph.blocks.len(), false);
        if !std::mem::replace(&mut is_walked[block], true) {
            self.walk(function, block, member.graph.calls_in(member.function, block).start);
        }
    }

    fn walk(&mut self, function: FunctionId, block: usize, first_call: usize) {
        if self.returns(function) {
            return;
        }
        let member = self.functions.all[function.index()];
        let graph = member.graph;
        let callees = &self.callees[member.graph_index];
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
        for exit in &callees.of_exits[graph.exits_in(member.function, block)] {
            self.after(*exit, Task::Return(function));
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
