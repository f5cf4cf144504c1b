//! A region, cut into its declared functions and what lies between them.

use std::ops::Range;

use crate::arch::{Contents, InstructionSet};
use crate::code::sorted::within;
use crate::code::sources::{FunctionBounds, Name, Region, Source};
use crate::format::Address;
use crate::inputs::Standing;

pub struct Portion<'a> {
    pub range: Range<Address>,
    pub kind: PortionKind<'a>,
}

pub enum PortionKind<'a> {
    Declared(FunctionBounds<'a>),
    Padding,
    /// The type hash that `-fsanitize=function` puts before a function.
    Hash,
    /// Data, or code that has lost its symbols.
    Nameless,
}

impl Portion<'_> {
    pub fn standing(&self) -> Option<Standing> {
        match &self.kind {
            PortionKind::Declared(declaration) => Some(declaration.standing),
            _ => None,
        }
    }

    /// The instruction set, if something says that this is a function.
    pub fn declared_set(&self) -> Option<InstructionSet> {
        match &self.kind {
            PortionKind::Declared(declaration) if declaration.standing == Standing::Function => Some(declaration.set),
            _ => None,
        }
    }
}

/// What some bytes of a region turned out to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Code(InstructionSet),
    Data,
    Padding,
    /// They may run, but cannot be read as instructions.
    Uncovered,
}

/// Sorted, and never overlapping.
pub type Verdicts = Vec<(Range<Address>, Verdict)>;

/// The portions, in order. Together they cover the region.
pub fn cut<'a>(source: &dyn Source, region: &Region<'a>) -> Vec<Portion<'a>> {
    let mut portions = Vec::with_capacity(region.functions.len());
    let Range { start: mut done, end } = region.code.range();
    for function in &region.functions {
        add_gap(source, region, done..function.range.start, &mut portions);
        portions.push(Portion { range: function.range.clone(), kind: PortionKind::Declared(function.clone()) });
        done = function.range.end;
    }
    add_gap(source, region, done..end, &mut portions);
    portions
}

/// Unwind tables still show the functions whose symbols were stripped.
fn add_gap(source: &dyn Source, region: &Region, gap: Range<Address>, portions: &mut Vec<Portion>) {
    let mut done = gap.start;
    if !is_padding(source, region, &gap) {
        for entry in within(source.unwind_entries(), &gap, |entry| entry.range.start) {
            let range = entry.range.start..entry.range.end.min(gap.end);
            if range.start < done || range.is_empty() {
                continue;
            }
            add_undeclared(source, region, done..range.start, portions);
            done = range.end;
            let declaration = FunctionBounds {
                name: Name::Unnamed(range.start),
                standing: Standing::Function,
                is_sized: true,
                set: source.decoder().guess_instruction_set(region.code.slice(&range)),
                range: range.clone(),
            };
            portions.push(Portion { range, kind: PortionKind::Declared(declaration) });
        }
    }
    add_undeclared(source, region, done..gap.end, portions);
}

fn add_undeclared(source: &dyn Source, region: &Region, mut range: Range<Address>, portions: &mut Vec<Portion>) {
    if is_padding(source, region, &range) {
        if !range.is_empty() {
            portions.push(Portion { range, kind: PortionKind::Padding });
        }
        return;
    }
    // A hash is a random number, which may well decode as a jump or a return.
    let hash = hash_at_end(source, region, &range);
    if let Some(hash) = &hash {
        range.end = hash.start;
    }
    if !range.is_empty() {
        let kind = if is_padding(source, region, &range) { PortionKind::Padding } else { PortionKind::Nameless };
        portions.push(Portion { range, kind });
    }
    portions.extend(hash.map(|range| Portion { range, kind: PortionKind::Hash }));
}

/// clang writes a fixed word and then the hash, and its checks read the two right before the function that they call.
fn hash_at_end(source: &dyn Source, region: &Region, gap: &Range<Address>) -> Option<Range<Address>> {
    const SIGNATURE: u64 = 0xc105_cafe;
    let start = gap.start + gap.end.since(gap.start).checked_sub(8)?;
    (source.file().number(region.code.from(start).bytes, 0, 4)? == SIGNATURE).then_some(start..gap.end)
}

fn is_padding(source: &dyn Source, region: &Region, range: &Range<Address>) -> bool {
    if range.is_empty() {
        return true;
    }
    let bytes = region.code.slice(range).bytes;
    source.decoder().padding_run(bytes) == bytes.len()
        && within(&region.data_symbols, range, |data| data.start).is_empty()
}

/// The verdicts that a file's own list of changes gives.
pub fn verdicts_of_mapping(region: &Region, mapping: &[(Address, Contents)]) -> Verdicts {
    let whole = region.code.range();
    let mut verdicts = Verdicts::new();
    let mut start = whole.start;
    let mut current = Verdict::Code(region.functions.first().map(|first| first.set).unwrap_or_default());
    for &(address, contents) in mapping {
        let verdict = match contents {
            Contents::Code(set) => Verdict::Code(set),
            Contents::Data => Verdict::Data,
        };
        let address = address.clamp(start, whole.end);
        if verdict != current {
            verdicts.push((start..address, current));
            start = address;
            current = verdict;
        }
    }
    verdicts.push((start..whole.end, current));
    verdicts.retain(|(range, _)| !range.is_empty());
    verdicts
}
