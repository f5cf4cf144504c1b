//! Where each function may return to.
//!
//! A function returns to the instruction after each call of it. If `hop` ends in a jump to `leaf`, then `leaf` also
//! returns wherever `hop` would have. So each function has *donors*, which hand control to it without a call: by a tail
//! call, from a hot part to a cold one, or by falling into it. Its return addresses are those of the direct calls of
//! itself and of all the functions that reach it through donors.
//!
//! Nothing says where a pointer or a stub leads, so all the functions whose address is taken share one more set. It
//! has the return addresses of the calls through those, and of the functions that jump through one.

use foldhash::HashSet;

use super::vtables::VirtualCallers;
use crate::map::{Address, Call, Document, Function};

pub struct Returns {
    /// Sorted.
    pub addresses: Vec<Address>,
    /// It may also return to any of [`CallGraph::shared_addresses`], or to another module.
    pub address_taken: bool,
    /// Where only vtables take its address: the return addresses of the virtual calls that can reach it, sorted.
    pub virtual_addresses: Option<Vec<Address>>,
}

/// Functions are numbered as in the map. Of those that were folded, the last stands for all.
pub struct CallGraph<'a> {
    map: &'a Document<'a>,
    direct: Vec<Vec<Address>>,
    /// After [`CallGraph::skip_idle_donors`], only those that add an address or lead to several that do.
    donors: Vec<Vec<usize>>,
    /// Whether a pointer may lead to the function, or to one that reaches it through donors.
    is_taken: Vec<bool>,
    virtuals: Option<VirtualCallers>,
    /// The return addresses of the calls through a pointer or a stub.
    after_unknown_callees: Vec<Address>,
    /// The functions that may leave by a jump through a pointer or a stub.
    donors_to_any: Vec<usize>,
}

impl<'a> CallGraph<'a> {
    /// `map` must have calls, blocks and fixups.
    pub fn of(map: &'a Document<'a>, virtuals: Option<VirtualCallers>) -> CallGraph<'a> {
        let count = map.functions.len();
        let mut graph = CallGraph {
            map,
            direct: vec![Vec::new(); count],
            donors: vec![Vec::new(); count],
            is_taken: map.functions.iter().map(|function| function.has(Function::ADDRESS_TAKEN)).collect(),
            virtuals,
            after_unknown_callees: Vec::new(),
            donors_to_any: Vec::new(),
        };
        for call in map.calls.iter() {
            let callee = if call.has(Call::INDIRECT) { None } else { graph.index_at(call.target) };
            match (call.return_address(), callee) {
                (Some(address), Some(callee)) => graph.direct[callee].push(address),
                (Some(address), None) => graph.after_unknown_callees.push(address),
                (None, callee) => graph.add_donor(call.address, callee),
            }
        }
        for block in map.open_blocks.iter() {
            graph.add_donor(*block, None);
        }
        for (index, function) in map.functions.iter().enumerate() {
            // The padding that a function runs through is in a block, but past its end.
            let end = map.functions.get(index + 1).map_or(Address(u64::MAX), |next| next.address);
            for block in map.blocks_in(function.address..end) {
                for successor in
                    map.successors_of(block).iter().filter(|to| to.since(function.address) >= function.size)
                {
                    graph.add_donor(function.address, graph.index_at(*successor));
                }
            }
        }
        graph.pass_on_taken();
        graph.skip_idle_donors();
        graph
    }

    fn pass_on_taken(&mut self) {
        let mut receivers = vec![Vec::new(); self.donors.len()];
        for (receiver, donors) in self.donors.iter().enumerate() {
            donors.iter().for_each(|donor| receivers[*donor].push(receiver));
        }
        let mut pending: Vec<usize> = (0..self.is_taken.len()).filter(|function| self.is_taken[*function]).collect();
        while let Some(donor) = pending.pop() {
            pending.extend(receivers[donor].iter().filter(|next| !std::mem::replace(&mut self.is_taken[**next], true)));
        }
    }

    /// Replaces each donor that only passes on the addresses of one other by that other. Otherwise every function of a
    /// long chain of tail calls would walk the whole chain, to find one address.
    fn skip_idle_donors(&mut self) {
        let count = self.donors.len();
        // Until a function is done it stands for itself, which is what a cycle then sees.
        let mut stand_ins: Vec<Option<usize>> = (0..count).map(Some).collect();
        let mut is_seen = vec![false; count];
        let mut pending: Vec<(usize, bool)> = (0..count).map(|function| (function, false)).collect();
        while let Some((function, are_donors_done)) = pending.pop() {
            if !are_donors_done {
                if !std::mem::replace(&mut is_seen[function], true) {
                    pending.push((function, true));
                    pending.extend(self.donors[function].iter().map(|donor| (*donor, false)));
                }
                continue;
            }
            let mut donors: Vec<usize> = self.donors[function].iter().filter_map(|donor| stand_ins[*donor]).collect();
            donors.retain(|donor| *donor != function);
            donors.sort_unstable();
            donors.dedup();
            let may_be_a_method = self.virtuals.is_some() && self.map.functions[function].has(Function::ADDRESS_TAKEN);
            if self.direct[function].is_empty() && !may_be_a_method && donors.len() <= 1 {
                stand_ins[function] = donors.first().copied();
            }
            self.donors[function] = donors;
        }
    }

    fn index_at(&self, address: Address) -> Option<usize> {
        let index = self.map.functions.partition_point(|function| function.address <= address).checked_sub(1)?;
        let function = &self.map.functions[index];
        (address.since(function.address) < function.size.max(1)).then_some(index)
    }

    /// With no `receiver`, it may be any function whose address is taken.
    fn add_donor(&mut self, from: Address, receiver: Option<usize>) {
        let Some(donor) = self.index_at(from) else { return };
        match receiver {
            Some(receiver) => self.donors[receiver].push(donor),
            None => self.donors_to_any.push(donor),
        }
    }

    /// These functions, and all that reach them through donors.
    fn with_donors(&self, functions: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let mut seen: HashSet<usize> = HashSet::default();
        let mut all: Vec<usize> = functions.into_iter().filter(|function| seen.insert(*function)).collect();
        let mut done = 0;
        while let Some(&function) = all.get(done) {
            all.extend(self.donors[function].iter().filter(|donor| seen.insert(**donor)));
            done += 1;
        }
        all
    }

    /// Where any function whose address is taken may return to, sorted.
    pub fn shared_addresses(&self) -> Vec<Address> {
        let mut addresses = self.after_unknown_callees.clone();
        for function in self.with_donors(self.donors_to_any.iter().copied()) {
            addresses.extend(&self.direct[function]);
        }
        addresses.sort_unstable();
        addresses
    }

    pub fn returns_of(&self, function: &Function) -> Returns {
        let own = self.index_at(function.address);
        let mut addresses = Vec::new();
        let mut taken = Vec::new();
        for index in self.with_donors(own) {
            addresses.extend(&self.direct[index]);
            if self.map.functions[index].has(Function::ADDRESS_TAKEN) {
                taken.push(self.map.functions[index].address);
            }
        }
        addresses.sort_unstable();
        let virtual_addresses = match &self.virtuals {
            Some(virtuals) if !taken.is_empty() => virtuals.return_addresses(&taken),
            _ => None,
        };
        Returns { addresses, address_taken: own.is_some_and(|own| self.is_taken[own]), virtual_addresses }
    }
}
