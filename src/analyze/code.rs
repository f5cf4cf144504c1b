//! One placed section, cut into functions, data and padding, and decoded.

use std::ops::Range;

use anyhow::Result;

use super::Scope;
use crate::arch::{Code, Contents, Flow, Forecast, Instruction};
use crate::elf::{Address, Reloc, SectionIndex, SymbolIndex, unwind};
use crate::place::Location;
use crate::scan::Place;

/// A relocated entry of a jump table, with its true target. A PC-relative entry's addend is biased.
pub(super) type TableEntry = (Place, Place);

pub(super) struct Body {
    /// Absent for code that no symbol covers.
    pub symbol: Option<SymbolIndex>,
    /// In the input section.
    pub offset: u64,
    pub range: Range<Address>,
    /// Its part of the section's `notable`.
    notable: Range<usize>,
}

pub(super) struct Decoded<'a> {
    pub section: SectionIndex,
    pub location: &'a Location,
    pub code: Code<'a>,
    pub relocs: Vec<Reloc>,
    /// Each sorted by address.
    pub bodies: Vec<Body>,
    /// The instructions, though plain ones may be left out: most analyses have no use for them.
    pub notable: Vec<Instruction>,
    pub data: Vec<Range<Address>>,
    /// The targets of indirect jumps that go through a table, by the jump's address.
    pub switches: Vec<(Address, Vec<Address>)>,
    pub table_entries: Vec<TableEntry>,
    pub padding: u64,
    /// For each byte, the size of the instruction that starts there, or 0.
    sizes: Vec<u8>,
    forecast: Forecast<'a>,
}

impl<'a> Decoded<'a> {
    pub fn new(scope: &Scope<'a>, section: SectionIndex, location: &'a Location) -> Result<Decoded<'a>> {
        let bytes = scope.linked.image.section_bytes(location.output, location.address).unwrap_or_default();
        let code = Code { bytes, address: location.address, thumb: false }.take(location.size);
        let steps = &[];
        let mut decoded = Decoded {
            section,
            location,
            code,
            relocs: scope.unit.object.relocations(section)?,
            bodies: Vec::new(),
            notable: Vec::with_capacity(code.bytes.len() / 8),
            data: Vec::new(),
            switches: Vec::new(),
            table_entries: Vec::new(),
            padding: 0,
            sizes: vec![0; code.bytes.len()],
            forecast: Forecast { address: location.address, steps },
        };
        let mut at = 0;
        for function in &scope.unit.object.outline(section).functions {
            decoded.add_nameless(scope, at..function.offset);
            at = function.offset + function.size;
            decoded.add_body(scope, Some(function.symbol), function.offset..at, function.sized);
        }
        decoded.add_nameless(scope, at..scope.unit.object.bytes(section).len() as u64);
        Ok(decoded)
    }

    pub fn notable_in(&self, body: &Body) -> &[Instruction] {
        &self.notable[body.notable.clone()]
    }

    /// The size of the instruction that starts at `address`, if one does.
    pub fn size_at(&self, address: Address) -> Option<u8> {
        self.sizes.get(address.since(self.code.address) as usize).copied().filter(|size| *size != 0)
    }

    /// The instructions that start in `range`, plain ones included, from the last to the first.
    pub fn backwards(&self, range: Range<Address>) -> impl Iterator<Item = Instruction> {
        let mut notable = &self.notable[..self.notable.partition_point(|one| one.address < range.end)];
        let starts = self.offsets(&range).rev().filter(|offset| self.sizes[*offset] != 0);
        starts.map(move |offset| match (self.code.address + offset as u64, notable) {
            (address, [earlier @ .., last]) if last.address == address => {
                notable = earlier;
                *last
            }
            (address, _) => Instruction::plain(address, self.sizes[offset]),
        })
    }

    /// The same in order.
    pub fn all_in(&self, range: Range<Address>) -> Vec<Instruction> {
        let mut run: Vec<Instruction> = self.backwards(range).collect();
        run.reverse();
        run
    }

    /// The instruction that covers `address`, given that it is not notable.
    pub fn plain_over(&self, address: Address) -> Option<Instruction> {
        const LONGEST: u64 = 15;
        let mut starts = (0..LONGEST).map(|back| Address(address.0.wrapping_sub(back)));
        let nearest = starts.find_map(|start| Some(Instruction::plain(start, self.size_at(start)?)))?;
        (address < nearest.end()).then_some(nearest)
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

    /// Where `range` is in the section's linked bytes.
    fn offsets(&self, range: &Range<Address>) -> Range<usize> {
        let offset = |address: Address| address.since(self.code.address).min(self.sizes.len() as u64) as usize;
        offset(range.start)..offset(range.end)
    }

    fn decode(&mut self, scope: &Scope, range: &Range<Address>, thumb: bool) {
        let (code, offsets) = (Code { thumb, ..self.slice(range) }, self.offsets(range));
        scope.decoder.sketch(code, &mut self.forecast, &mut self.sizes[offsets.start..], &mut self.notable);
    }

    /// Forgets the instructions in `range`, which are the last that were decoded.
    fn forget(&mut self, range: Range<Address>) {
        let offsets = self.offsets(&range);
        self.sizes[offsets].fill(0);
        self.notable.truncate(self.notable.partition_point(|one| one.address < range.start));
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

    fn add_body(&mut self, scope: &Scope, symbol: Option<SymbolIndex>, offsets: Range<u64>, is_sized: bool) {
        let (mut range, first) = (self.addresses(&offsets), self.notable.len());
        for (run, contents) in scope.unit.object.outline(self.section).runs(offsets.clone()) {
            let run = self.addresses(&run);
            match contents {
                Contents::Data => self.data.push(run),
                Contents::Code { thumb } => self.decode(scope, &run, thumb),
            }
        }
        if scope.decoder.unit() == 1 {
            self.cut_out_tables(scope, first, range.clone());
        }
        if let Some(padding) = (!is_sized).then(|| self.padding_at_end(scope, &range)).flatten() {
            self.padding += range.end.since(padding);
            self.forget(padding..range.end);
            range.end = padding;
        }
        if symbol.is_some() || self.backwards(range.clone()).next().is_some() {
            self.bodies.push(Body { symbol, offset: offsets.start, range, notable: first..self.notable.len() });
        }
    }

    /// Where the no-ops start that end a body, if nothing runs into them.
    fn padding_at_end(&self, scope: &Scope, body: &Range<Address>) -> Option<Address> {
        let is_padding = |one: &Instruction| scope.decoder.padding(self.slice(&(one.address..body.end)).bytes) > 0;
        let mut backwards = self.backwards(body.clone()).peekable();
        let start = std::iter::from_fn(|| backwards.next_if(is_padding)).last()?.address;
        let ends_in_code = self.data.last().is_none_or(|data| data.end <= start);
        (ends_in_code && !backwards.next()?.falls_through()).then_some(start)
    }

    /// Hand-written x86 keeps tables inside functions. One starts where the function refers to itself other than by a
    /// branch, or where nothing can reach and nothing decodes, and it runs up to the next branch target.
    fn cut_out_tables(&mut self, scope: &Scope, first: usize, body: Range<Address>) {
        let mut resume = body.start;
        while let Some(table) = self.next_table(scope, first, &body, resume) {
            self.forget(table.start..body.end);
            self.decode(scope, &(table.end..body.end), false);
            resume = table.end;
            self.data.push(table);
        }
    }

    fn next_table(&self, scope: &Scope, first: usize, body: &Range<Address>, after: Address) -> Option<Range<Address>> {
        let run = &self.notable[first..];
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
            is_table.then_some(start..end)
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
