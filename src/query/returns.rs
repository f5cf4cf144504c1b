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
use rayon::prelude::*;

use super::vtables::VirtualCallers;
use crate::map::{Address, Call, Document, Function};

pub struct Returns<'a> {
    pub function: &'a Function,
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
    donors: Vec<Vec<usize>>,
    /// The return addresses of the calls through a pointer or a stub.
    after_unknown_callees: Vec<Address>,
    /// The functions that may leave by a jump through a pointer or a stub.
    donors_to_any: Vec<usize>,
}

impl<'a> CallGraph<'a> {
    /// `map` must have calls, blocks and fixups.
    pub fn of(map: &'a Document<'a>) -> CallGraph<'a> {
        let count = map.functions.len();
        let mut graph = CallGraph {
            map,
            direct: vec![Vec::new(); count],
            donors: vec![Vec::new(); count],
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
        graph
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

    pub fn returns(&self, functions: &[&'a Function], virtuals: Option<&VirtualCallers>) -> Vec<Returns<'a>> {
        functions.par_iter().map(|function| self.returns_of(function, virtuals)).collect()
    }

    fn returns_of(&self, function: &'a Function, virtuals: Option<&VirtualCallers>) -> Returns<'a> {
        let mut addresses = Vec::new();
        let mut taken = Vec::new();
        for index in self.with_donors(self.index_at(function.address)) {
            addresses.extend(&self.direct[index]);
            if self.map.functions[index].has(Function::ADDRESS_TAKEN) {
                taken.push(self.map.functions[index].address);
            }
        }
        addresses.sort_unstable();
        let virtual_addresses = match virtuals {
            Some(virtuals) if !taken.is_empty() => virtuals.return_addresses(&taken),
            _ => None,
        };
        Returns { function, addresses, address_taken: !taken.is_empty(), virtual_addresses }
    }
}
