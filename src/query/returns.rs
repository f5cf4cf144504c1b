//! Where each function may return to.
//!
//! A function returns to the instruction after each call of it. If `hop` ends in a jump to `leaf`, then `leaf` also
//! returns wherever `hop` would have. So each function has *donors*, which hand control to it without a call: by a tail
//! call, from a hot part to a cold one, or by falling into it. Its return addresses are those of the direct calls of
//! itself and of all the functions that reach it through donors.

use foldhash::HashSet;
use rayon::prelude::*;

use super::vtables::VirtualCallers;
use crate::map::{Address, Call, Document, Function};

pub struct Returns<'a> {
    pub function: &'a Function,
    /// Sorted.
    pub addresses: Vec<Address>,
    /// It may also return to any indirect call, or to another module.
    pub address_taken: bool,
    /// Where only vtables take its address: the return addresses of the virtual calls that can reach it, sorted.
    pub virtual_addresses: Option<Vec<Address>>,
}

/// Functions are numbered as in the map. Of those that were folded, the last stands for all.
pub struct CallGraph<'a> {
    map: &'a Document<'a>,
    direct: Vec<Vec<Address>>,
    donors: Vec<Vec<usize>>,
}

impl<'a> CallGraph<'a> {
    /// `map` must have calls, blocks and fixups.
    pub fn of(map: &'a Document<'a>) -> CallGraph<'a> {
        let count = map.functions.len();
        let mut graph = CallGraph { map, direct: vec![Vec::new(); count], donors: vec![Vec::new(); count] };
        for call in map.calls.iter().filter(|call| !call.has(Call::INDIRECT)) {
            match (call.return_address(), graph.index_at(call.target)) {
                (Some(address), Some(callee)) => graph.direct[callee].push(address),
                (None, _) => graph.add_donor(call.address, call.target),
                (Some(_), None) => {}
            }
        }
        for (index, function) in map.functions.iter().enumerate() {
            // The padding that a function runs through is in a block, but past its end.
            let end = map.functions.get(index + 1).map_or(Address(u64::MAX), |next| next.address);
            for block in map.blocks_in(function.address..end) {
                for successor in
                    map.successors_of(block).iter().filter(|to| to.since(function.address) >= function.size)
                {
                    graph.add_donor(function.address, *successor);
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

    fn add_donor(&mut self, from: Address, to: Address) {
        if let (Some(donor), Some(receiver)) = (self.index_at(from), self.index_at(to)) {
            self.donors[receiver].push(donor);
        }
    }

    pub fn returns(&self, functions: &[&'a Function], virtuals: Option<&VirtualCallers>) -> Vec<Returns<'a>> {
        functions.par_iter().map(|function| self.returns_of(function, virtuals)).collect()
    }

    fn returns_of(&self, function: &'a Function, virtuals: Option<&VirtualCallers>) -> Returns<'a> {
        let mut addresses = Vec::new();
        let mut taken = Vec::new();
        let mut pending = Vec::from_iter(self.index_at(function.address));
        let mut seen: HashSet<usize> = pending.iter().copied().collect();
        while let Some(index) = pending.pop() {
            addresses.extend(&self.direct[index]);
            if self.map.functions[index].has(Function::ADDRESS_TAKEN) {
                taken.push(self.map.functions[index].address);
            }
            pending.extend(self.donors[index].iter().filter(|donor| seen.insert(**donor)));
        }
        addresses.sort_unstable();
        let virtual_addresses = match virtuals {
            Some(virtuals) if !taken.is_empty() => virtuals.return_addresses(&taken),
            _ => None,
        };
        Returns { function, addresses, address_taken: !taken.is_empty(), virtual_addresses }
    }
}
