//! The steps that a program takes under qemu, and the rules that hold them against a map. objdump, not ldmark, says
//! what each instruction is.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::map::{Block, Call, Span};
use super::objdump::{self, Instruction};
use super::{Cpu, Map, Scratch};

/// One instruction's address, and that of the next one that ran.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    pub from: u64,
    pub to: u64,
}

/// A run of `app`, which must be static and not position-independent.
pub struct Trace {
    pub steps: BTreeSet<Step>,
    pub code: BTreeMap<u64, Instruction>,
    cpu: Cpu,
}

impl Trace {
    #[track_caller]
    pub fn of(dir: &Scratch, cpu: Cpu, qemu: &str) -> Trace {
        let mut command = dir.command(qemu);
        command.args(["-d", "exec,nochain", "./app"]).stdout(Stdio::null()).stderr(Stdio::piped());
        // qemu 8.1 renamed the first of these.
        let mut child = command.env("QEMU_SINGLESTEP", "1").env("QEMU_ONE_INSN_PER_TB", "1").spawn().unwrap();
        let mut steps = BTreeSet::new();
        let mut last = None;
        for line in BufReader::new(child.stderr.take().unwrap()).lines() {
            // Trace 0: 0x7f3c28000100 [00000000/00401530/00000000/00000201] _start
            let line = line.unwrap();
            let Some(field) = line.strip_prefix("Trace").and_then(|rest| rest.split('/').nth(1)) else { continue };
            let to = u64::from_str_radix(field, 16).unwrap();
            steps.extend(last.replace(to).map(|from| Step { from, to }));
        }
        assert!(child.wait().unwrap().success() && steps.len() > 100, "the program did not run");
        let code = objdump::disassemble(dir, cpu, "app").into_iter().map(|one| (one.address, one)).collect();
        Trace { steps, code, cpu }
    }

    /// Each step that the tables do not allow, with the rule that it breaks.
    pub fn misses(&self, map: &Map) -> Vec<String> {
        let tables = Tables::of(map);
        let mut misses = Vec::new();
        for step in &self.steps {
            // The linker's stubs are in no table, and a string instruction repeats itself.
            if holding(&map.sections, step.from).is_none() || step.from == step.to {
                continue;
            }
            if let Err(rule) = tables.allow(*step, self.code.get(&step.from), self.cpu) {
                let function = holding(&map.functions, step.from).map(|function| &function.name);
                misses.push(format!("{:#x} -> {:#x} in {function:?}: {rule}", step.from, step.to));
            }
        }
        for successor in map.blocks.iter().flat_map(|block| &block.successors) {
            if !tables.blocks.contains_key(successor) && holding(&map.sections, *successor).is_some() {
                misses.push(format!("{successor:#x} is a successor, but starts no block"));
            }
        }
        misses
    }

    /// The steps that are returns.
    pub fn returns(&self) -> impl Iterator<Item = &Step> {
        self.steps
            .iter()
            .filter(|step| self.code.get(&step.from).is_some_and(|one| one.is_return(self.cpu) && one.end() != step.to))
    }
}

/// The row of a sorted table that holds `address`.
pub fn holding(spans: &[Span], address: u64) -> Option<&Span> {
    spans[..spans.partition_point(|span| span.address <= address)].last().filter(|span| span.contains(address))
}

struct Tables<'m> {
    map: &'m Map,
    blocks: BTreeMap<u64, &'m Block>,
    calls: BTreeMap<u64, &'m Call>,
    /// Return addresses and landing pads.
    ways_back: BTreeSet<u64>,
}

impl<'m> Tables<'m> {
    fn of(map: &'m Map) -> Tables<'m> {
        let pads = map.blocks.iter().filter(|block| block.landing_pad).map(|block| block.address);
        Tables {
            map,
            blocks: map.blocks.iter().map(|block| (block.address, block)).collect(),
            calls: map.calls.iter().map(|call| (call.address, call)).collect(),
            ways_back: map.calls.iter().filter_map(|call| call.return_address).chain(pads).collect(),
        }
    }

    /// `instruction` is absent where objdump is out of step, as it is after a jump over a prefix.
    fn allow(&self, Step { from, to }: Step, instruction: Option<&Instruction>, cpu: Cpu) -> Result<(), &'static str> {
        let block = self.blocks.range(..=from).next_back().map(|(_, block)| *block);
        let block = block.filter(|block| from < block.address + block.size).ok_or("it ran, but is in no block")?;
        let Some(instruction) = instruction else { return Ok(()) };
        let call = self.calls.get(&from);
        let is_last = instruction.end() >= block.address + block.size;
        let is_successor = is_last && (block.successors.contains(&to) || block.open);
        let there = holding(&self.map.functions, to);
        let is_tail_call = call.is_some_and(|call| call.tail) && there.is_none_or(|there| there.address == to);
        let stays = there.is_some_and(|there| there.contains(from));
        let (holds, rule) = if to == instruction.end() {
            (!is_last || is_successor || is_tail_call, "it fell into a block that is no successor")
        } else if instruction.is_call(cpu) {
            (call.is_some_and(|call| call.return_address == Some(instruction.end())), "it is a call, but is not listed")
        } else if instruction.is_return(cpu) {
            (self.ways_back.contains(&to), "it returned to no return address")
        } else {
            // `longjmp` and the unwinder leave by a jump.
            (is_successor || is_tail_call || !stays && self.ways_back.contains(&to), "it jumped to no successor")
        };
        if holds { Ok(()) } else { Err(rule) }
    }
}
