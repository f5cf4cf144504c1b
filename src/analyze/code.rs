//! One placed section, cut into functions, data and padding, and decoded.

use std::ops::Range;

use super::Scope;
use crate::arch::{Code, Contents, Flow, Instruction};
use crate::elf::{Address, Reloc, unwind};
use crate::place::Location;
use crate::scan::Place;

pub(super) struct Body {
    /// Absent for code that no symbol covers.
    pub symbol: Option<u32>,
    /// In the input section.
    pub offset: u64,
    pub range: Range<Address>,
    pub instructions: Range<usize>,
}

pub(super) struct Decoded<'a> {
    pub section: u32,
    pub location: &'a Location,
    pub code: Code<'a>,
    pub relocs: &'a [Reloc],
    /// Each sorted by address.
    pub bodies: Vec<Body>,
    pub instructions: Vec<Instruction>,
    pub data: Vec<Range<Address>>,
    /// The targets of indirect jumps that go through a table, by the jump's address.
    pub switches: Vec<(Address, Vec<Address>)>,
    /// Each relocated entry of those tables, with its true target. A PC-relative entry's addend is biased.
    pub table_entries: Vec<(Place, Place)>,
    pub padding: u64,
}

impl<'a> Decoded<'a> {
    pub fn new(scope: &Scope<'a>, section: u32, location: &'a Location, relocs: &'a [Reloc]) -> Decoded<'a> {
        let bytes = scope.linked.image.section_bytes(location.output, location.address).unwrap_or_default();
        let mut decoded = Decoded {
            section,
            location,
            code: Code { bytes, address: location.address, thumb: false }.take(location.size),
            relocs,
            bodies: Vec::new(),
            instructions: Vec::with_capacity(location.size as usize / 3),
            data: Vec::new(),
            switches: Vec::new(),
            table_entries: Vec::new(),
            padding: 0,
        };
        let mut at = 0;
        for function in &scope.unit.object.outline(section).functions {
            decoded.add_nameless(scope, at..function.offset);
            at = function.offset + function.size;
            decoded.add_body(scope, Some(function.symbol), function.offset..at, function.sized);
        }
        decoded.add_nameless(scope, at..scope.unit.object.bytes(section).len() as u64);
        decoded
    }

    pub fn run_of(&self, body: &Body) -> &[Instruction] {
        &self.instructions[body.instructions.clone()]
    }

    pub fn body_at(&self, address: Address) -> Option<&Body> {
        self.bodies[..self.bodies.partition_point(|body| body.range.start <= address)]
            .last()
            .filter(|body| address < body.range.end)
    }

    pub fn relocs_in(&self, range: Range<Address>) -> &[Reloc] {
        let rest =
            &self.relocs[self.relocs.partition_point(|reloc| self.location.address_of(reloc.offset) < range.start)..];
        &rest[..rest.partition_point(|reloc| self.location.address_of(reloc.offset) < range.end)]
    }

    pub fn switch_at(&self, jump: Address) -> Option<&[Address]> {
        self.switches.binary_search_by_key(&jump, |switch| switch.0).ok().map(|index| &self.switches[index].1[..])
    }

    fn addresses(&self, offsets: &Range<u64>) -> Range<Address> {
        self.location.address_of(offsets.start)..self.location.address_of(offsets.end)
    }

    fn slice(&self, range: &Range<Address>) -> Code<'a> {
        self.code.from(range.start).take(range.end.since(range.start))
    }

    /// Bytes between functions: padding, a table, or functions whose symbols were stripped.
    fn add_nameless(&mut self, scope: &Scope, mut offsets: Range<u64>) {
        while !offsets.is_empty() {
            let range = self.addresses(&offsets);

            let padding = scope.decoder.padding_run(self.slice(&range).bytes) as u64;
            if padding == range.end.since(range.start) {
                self.padding += padding;
                return;
            }
            // x86 has no mapping symbols to go by. Its offsets never shift, so unwind entries can stand in for them.
            let is_guessing = scope.decoder.unit() == 1
                && scope.unit.object.outline(self.section).contents_at(offsets.start) != Contents::Data;
            let frames =
                if is_guessing { &scope.frames.get_or_init(|| unwind::frames(scope.linked.image))[..] } else { &[] };
            let frames = &frames[frames.partition_point(|frame| frame.range.start < range.start)..];
            let end = match frames.first().filter(|frame| frame.range.start < range.end && !frame.range.is_empty()) {
                Some(frame) if frame.range.start == range.start => frame.range.end.min(range.end),
                Some(frame) => frame.range.start,
                None => range.end,
            };
            let piece =
                offsets.start..if end == range.end { offsets.end } else { offsets.start + end.since(range.start) };
            let has_frame = frames.first().is_some_and(|frame| frame.range.start == range.start);
            if padding >= end.since(range.start) {
                self.padding += end.since(range.start);
            } else if is_guessing && !has_frame && !self.is_plausible_code(scope, range.start + padding..end) {
                self.data.push(range.start..end);
            } else {
                let skipped = if is_guessing && !has_frame { padding } else { 0 };
                self.padding += skipped;
                self.add_body(scope, None, piece.start + skipped..piece.end, false);
            }
            offsets.start = piece.end;
        }
    }

    fn add_body(&mut self, scope: &Scope, symbol: Option<u32>, offsets: Range<u64>, is_sized: bool) {
        let (mut range, first) = (self.addresses(&offsets), self.instructions.len());
        for (run, contents) in scope.unit.object.outline(self.section).runs(offsets.clone()) {
            let run = self.addresses(&run);
            match contents {
                Contents::Data => self.data.push(run),
                Contents::Code { thumb } => {
                    scope.decoder.decode(Code { thumb, ..self.slice(&run) }, &mut self.instructions)
                }
            }
        }
        if scope.decoder.unit() == 1 {
            self.cut_out_tables(scope, first, range.clone());
        }
        let run = &self.instructions[first..];
        let is_padding = |one: &Instruction| {
            scope.decoder.padding(self.code.from(one.address).take(range.end.since(one.address)).bytes) > 0
        };
        let kept = run.len() - run.iter().rev().take_while(|one| !is_sized && is_padding(one)).count();
        let ends_in_code = self.data.last().is_none_or(|data| run.get(kept).is_none_or(|cut| data.end <= cut.address));
        if kept < run.len() && kept > 0 && ends_in_code && !run[kept - 1].falls_through() {
            self.padding += range.end.since(run[kept].address);
            range.end = run[kept].address;
            self.instructions.truncate(first + kept);
        }
        if symbol.is_some() || self.instructions.len() > first {
            self.bodies.push(Body {
                symbol,
                offset: offsets.start,
                range,
                instructions: first..self.instructions.len(),
            });
        }
    }

    /// Hand-written x86 keeps tables inside functions. One starts where the function refers to itself other than by a
    /// branch, or where nothing can reach and nothing decodes, and it runs up to the next branch target.
    fn cut_out_tables(&mut self, scope: &Scope, first: usize, body: Range<Address>) {
        let mut resume = body.start;
        while let Some((position, table)) = self.next_table(scope, first, &body, resume) {
            self.instructions.truncate(position);
            scope.decoder.decode(self.slice(&(table.end..body.end)), &mut self.instructions);
            resume = table.end;
            self.data.push(table);
        }
    }

    fn next_table(
        &self,
        scope: &Scope,
        first: usize,
        body: &Range<Address>,
        after: Address,
    ) -> Option<(usize, Range<Address>)> {
        let run = &self.instructions[first..];
        let inside = |one: &Instruction| {
            one.reference.map(|reference| reference.target).filter(|target| *target > after && *target < body.end)
        };
        let suspect = |one: &Instruction| match one.flow {
            Flow::Invalid => Some((one.address, false)).filter(|_| one.address >= after),
            Flow::Call | Flow::Jump => None,
            _ => inside(one).map(|target| (target, scope.decoder.effect(self.code.of(one)).loads)),
        };
        // Nearly every function has none, which a pass without branches shows sooner.
        let may_be_suspect = |one: &Instruction| {
            (one.flow == Flow::Invalid)
                | (!matches!(one.flow, Flow::Call | Flow::Jump)
                    & (one.reference.map_or(u64::MAX, |reference| reference.target.since(body.start))
                        < body.end.since(body.start)))
        };
        run.iter().fold(false, |any, one| any | may_be_suspect(one)).then_some(())?;
        let mut suspects: Vec<(Address, bool)> = run.iter().filter_map(suspect).collect();
        suspects.sort_unstable();
        suspects.into_iter().find_map(|(address, is_read)| {
            let before = &run[..run.partition_point(|one| one.end() <= address)];
            let position = before.iter().rposition(|one| !one.falls_through())? + 1;
            let start = before[position - 1].end();
            let targets = before[..position]
                .iter()
                .filter_map(Instruction::target)
                .filter(|target| (start..body.end).contains(target));
            let end = targets.min().unwrap_or(body.end);
            let is_table = start >= after && end > address && (is_read || !self.is_plausible_code(scope, address..end));
            is_table.then_some((first + position, start..end))
        })
    }

    fn is_plausible_code(&self, scope: &Scope, range: Range<Address>) -> bool {
        let code = self.slice(&range);
        let mut run = scope.decoder.instructions(code);
        while run.pop_if(|last| scope.decoder.padding(code.from(last.address).bytes) > 0).is_some() {}
        // Two zero bytes are an instruction, but one that no code uses.
        let is_odd = |one: &Instruction| one.flow == Flow::Invalid || code.of(one).bytes == [0, 0];
        !run.iter().any(is_odd)
            && run
                .last()
                .is_none_or(|last| last.flow != Flow::Next || range.end == self.location.range().end && run.len() <= 4)
    }
}
