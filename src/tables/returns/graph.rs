//! Who calls each function and who hands control to it, and the sets that follow from that.

use std::ops::Range;

use anyhow::{Context, Result};

use super::groups::Groups;
use super::pointers;
use super::shapes::{self, Shape};
use super::{function_at, require_covered};
use crate::arch;
use crate::format::{Address, Image};
use crate::map::{Call, Document, Function, ReturnSet, ReturnSets, ReturnSite};
use crate::tables::annexes;

/// Functions that replace their own return address, to go on where something else left off: after a call of `setjmp`
/// or `getcontext`, at a landing pad, or at the start of a new context. Leading underscores do not count.
const RESUMERS: [&str; 15] = [
    "longjmp",
    "longjmp_chk",
    "siglongjmp",
    "setcontext",
    "swapcontext",
    "Unwind_RaiseException",
    "Unwind_Resume",
    "Unwind_Resume_or_Rethrow",
    "Unwind_ForcedUnwind",
    "restore_core_regs",
    "libunwind_Registers_x86_jumpto",
    "libunwind_Registers_x86_64_jumpto",
    "libunwind_Registers_arm64_jumpto",
    "ZN9libunwind15Registers_riscv6jumptoEv",
    "jump_fcontext",
];
/// With split stacks, this calls the rest of its caller through a pointer.
const STACK_EXTENDER: &[u8] = b"__morestack";
/// A gap between sections of less than this is in the module's own pages.
const PAGE_SIZE: u64 = 4096;

pub struct CallGraph {
    pub sets: ReturnSets,
    /// The functions that a pointer may lead to, each with its group, sorted by that.
    taken: Vec<(u32, Address)>,
}

/// Functions are numbered as in the map.
struct Builder<'b> {
    map: &'b Document<'b>,
    /// Each return address, with the function that its call leads to if that is known.
    sites: Vec<(Address, Option<usize>)>,
    /// The addresses that may be returned to although no call precedes them.
    planted: Vec<Address>,
    donors: Vec<Vec<usize>>,
    /// Whether a pointer may lead to the function.
    is_taken: Vec<bool>,
    /// Whether it may leave by a jump through a pointer or a stub.
    jumps_anywhere: Vec<bool>,
}

impl CallGraph {
    /// `map` must have calls, blocks, fixups and names.
    pub fn of(map: &Document, image: &Image) -> Result<CallGraph> {
        require_covered(map)?;
        let decoder = arch::of(&image.file).decoder().context("return sets need a CPU that ldmark can decode")?;
        let shapes = shapes::of_all(map, image, decoder);
        let pointers = pointers::find(map, image, &shapes);
        let mut builder = Builder {
            map,
            sites: Vec::new(),
            planted: pointers.planted,
            donors: vec![Vec::new(); map.functions.len()],
            is_taken: pointers.is_taken,
            jumps_anywhere: vec![false; map.functions.len()],
        };
        for call in map.calls.iter() {
            builder.add_call(call);
        }
        builder.add_jumps(&shapes);
        Ok(builder.finish(module_of(image)))
    }

    /// The functions that a pointer may lead to, and from which control may pass to the set's function.
    pub fn taken_donors(&self, set: &ReturnSet) -> Vec<Address> {
        let mut donors = Vec::new();
        for groups in &set.groups {
            let later = &self.taken[self.taken.partition_point(|(group, _)| group < groups.start())..];
            donors.extend(later.iter().take_while(|(group, _)| group <= groups.end()).map(|(_, address)| *address));
        }
        donors
    }
}

impl Builder<'_> {
    fn add_call(&mut self, call: &Call) {
        let map = self.map;
        let callee = if call.has(Call::INDIRECT) { None } else { function_at(map, call.target) };
        let Some(after) = call.return_address() else { return self.add_donor(call.address, callee) };
        self.sites.push((after, callee));
        let (Some(caller), Some(callee)) = (function_at(map, call.address), callee) else { return };

        // A retpoline calls a label of its own function, and then returns to the pointer that it means to jump to. A
        // call of the very next instruction only reads the PC.
        if caller == callee && call.target != map.functions[callee].address && call.target != after {
            self.jumps_anywhere[caller] = true;
        }
        self.is_taken[caller] |= map.bytes(map.functions[callee].name) == STACK_EXTENDER;
        // Thumb-1 calls a helper for a `switch`, which returns to one of the cases.
        if let Some(block) = map.block_at(call.address).filter(|block| block.address + block.size.into() == after)
            && map.successors_of(block).iter().any(|successor| *successor != after)
        {
            self.is_taken[callee] = true;
            self.planted.extend(map.successors_of(block));
        }
    }

    fn add_jumps(&mut self, shapes: &[Shape]) {
        let map = self.map;
        for block in map.open_blocks.iter() {
            self.add_donor(*block, None);
        }
        for (function, shape) in map.functions.iter().zip(shapes) {
            for exit in &shape.exits {
                self.add_donor(function.address, function_at(map, *exit));
            }
        }
        // The unwinder may pass from one part of a function to a landing pad in another, with no jump between them.
        for (part, entry) in annexes::parts(map) {
            self.add_donor(entry, function_at(map, part));
            if has_landing_pad(map, entry) {
                self.add_donor(part, function_at(map, entry));
            }
        }
    }

    /// With no `receiver`, it may be any function whose address is taken.
    fn add_donor(&mut self, from: Address, receiver: Option<usize>) {
        let Some(donor) = function_at(self.map, from) else { return };
        match receiver {
            Some(receiver) if self.donors[receiver].last() == Some(&donor) => {}
            Some(receiver) => self.donors[receiver].push(donor),
            None => self.jumps_anywhere[donor] = true,
        }
    }

    fn resumers(&self) -> Vec<bool> {
        let is_resumer = |name: &[u8]| {
            let bare = &name[name.iter().take_while(|byte| **byte == b'_').count()..];
            RESUMERS.iter().any(|known| known.as_bytes() == bare)
        };
        let mut resumers = vec![false; self.donors.len()];
        for function in self.map.functions.iter().filter(|function| self.map.names_of(function).any(is_resumer)) {
            if let Some(index) = function_at(self.map, function.address) {
                resumers[index] = true;
            }
        }
        resumers
    }

    fn finish(self, module: Vec<Range<Address>>) -> CallGraph {
        let functions = &self.map.functions;
        let mut needs_number = self.is_taken.clone();
        for callee in self.sites.iter().filter_map(|(_, callee)| *callee) {
            needs_number[callee] = true;
        }
        let groups = Groups::of(&self.donors, |function| needs_number[function]);
        let resumers = self.resumers();
        let is_shared = spread(&self.is_taken, &reversed(&self.donors));

        let mut sets = Vec::with_capacity(functions.len());
        let mut taken = Vec::new();
        for (index, &Function { address, size, .. }) in functions.iter().enumerate() {
            if function_at(self.map, address) != Some(index) {
                continue;
            }
            let reaching = if resumers[index] { vec![0..=groups.count] } else { groups.reaching(index).to_vec() };
            sets.push(ReturnSet { address, size, groups: reaching, shared: is_shared[index] || resumers[index] });
            if self.is_taken[index] {
                taken.push((groups.own[index], address));
            }
        }
        taken.sort_unstable();
        let mut sites = self.numbered_sites(&groups);
        if resumers.contains(&true) {
            let entries = self.map.landing_pads.iter().copied().chain(taken.iter().map(|(_, address)| *address));
            sites.extend(entries.map(|address| ReturnSite { address, group: 0, shared: false, planted: true }));
        }
        let mut sets = ReturnSets { sets, sites, module };
        sets.sort();
        CallGraph { sets, taken }
    }

    fn numbered_sites(&self, groups: &Groups) -> Vec<ReturnSite> {
        let hands_on_anywhere = spread(&self.jumps_anywhere, &self.donors);
        let mut sites = Vec::with_capacity(self.sites.len() + self.planted.len());
        for &(address, callee) in &self.sites {
            let group = callee.map_or(0, |callee| groups.own[callee]);
            let shared = callee.is_none_or(|callee| hands_on_anywhere[callee]);
            sites.push(ReturnSite { address, group, shared, planted: false });
        }
        sites.extend(self.planted.iter().map(|&address| ReturnSite { address, group: 0, shared: true, planted: true }));
        sites
    }
}

fn has_landing_pad(map: &Document, entry: Address) -> bool {
    let later = &map.landing_pads[map.landing_pads.partition_point(|pad| *pad < entry)..];
    later.first().is_some_and(|pad| function_at(map, *pad) == function_at(map, entry))
}

fn reversed(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (from, targets) in edges.iter().enumerate() {
        for to in targets {
            reversed[*to].push(from);
        }
    }
    reversed
}

/// The functions that are `chosen`, and all that `edges` lead to from those.
fn spread(chosen: &[bool], edges: &[Vec<usize>]) -> Vec<bool> {
    let mut reached = chosen.to_vec();
    let mut pending: Vec<usize> = (0..chosen.len()).filter(|function| chosen[*function]).collect();
    while let Some(function) = pending.pop() {
        pending.extend(edges[function].iter().filter(|next| !std::mem::replace(&mut reached[**next], true)));
    }
    reached
}

fn module_of(image: &Image) -> Vec<Range<Address>> {
    let mut ranges: Vec<Range<Address>> = image.loaded.iter().map(|(_, section)| section.range()).collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, range| {
        let is_close = next.start < range.end + PAGE_SIZE;
        if is_close {
            range.end = range.end.max(next.end);
        }
        is_close
    });
    ranges
}
