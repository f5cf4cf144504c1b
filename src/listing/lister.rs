//! Turns each instruction of a region into a row: its text with names in it, and what goes around it.

use std::fmt::Write;

use object::elf::Machine;

use super::file::{Job, MarkAt, overlaps};
use super::foreign::Foreign;
use super::memo::Memo;
use super::namer::{Namer, separate};
use super::options::ListingOptions;
use super::page::{BlockNote, ListingRow, Page};
use super::passage::{self, Body, Passage};
use super::spelling::write_name;
use crate::arch::text::OperandName;
use crate::arch::{Code, Flow, Instruction};
use crate::code::{Model, Reference, Source};
use crate::format::Address;
use crate::query::names::Demangler;

/// How many instructions' texts are fetched from memory together.
const PREFETCHED: usize = 64;

/// One thread's tools and buffers.
pub struct Lister<'l> {
    options: &'l ListingOptions,
    demangler: &'l Demangler<'l>,
    /// With the CPU and pointer size that it is for: the members of an archive may differ in those.
    printer: Option<((Machine, u8), Memo)>,
    names: [String; 2],
    text: String,
    comment: String,
}

impl<'l> Lister<'l> {
    pub fn new(options: &'l ListingOptions, demangler: &'l Demangler<'l>) -> Self {
        let names = Default::default();
        Lister { options, demangler, printer: None, names, text: String::new(), comment: String::new() }
    }

    /// The page is empty if nothing in the region was asked for.
    pub fn list(&mut self, job: &Job<'l>) -> Vec<u8> {
        let source = job.file.source;
        let cpu = (source.file().machine(), source.file().pointer_size());
        if self.printer.as_ref().is_none_or(|(known, _)| *known != cpu) {
            self.printer = Some((cpu, Memo::new(source.decoder().printer(self.options.syntax))));
        }
        match &job.model {
            Some(model) => self.list_model(job, model),
            None => self.list_model(job, &model_of(job)),
        }
    }

    fn list_model(&mut self, job: &Job<'l>, model: &Model<'l>) -> Vec<u8> {
        let mut references = model.references();
        if let Some(foreign) = &job.file.foreign {
            foreign.complete(model, &mut references);
        }
        let blocks = if self.options.blocks { blocks_of(job, model) } else { Vec::new() };
        let mut page = Page::new(self.options, job);
        for passage in passage::cut(model) {
            let marks = marks_of(job, &passage);
            if !self.is_chosen(job, &passage, &marks) {
                continue;
            }
            self.text.clear();
            if let Some(function) = passage.name {
                write_name(self.demangler, model.source, function, &mut self.text);
            }
            page.begin(&self.text);
            let body = Body::of(model, &passage, &references);
            let blocks = &blocks[blocks.partition_point(|(address, _)| *address < passage.range.start)..];
            let namer = Namer { model, body: &body, demangler: self.demangler, style: self.options.style };
            self.list_body(job, &namer, &marks, blocks, &mut page);
        }
        page.finish()
    }

    fn is_chosen(&self, job: &Job, passage: &Passage, marks: &[&MarkAt]) -> bool {
        let options = self.options;
        let bytes = job.listed.region.code.slice(&passage.range).bytes;
        let is_padding = passage.name.is_none() && job.file.source.decoder().padding_run(bytes) == bytes.len();
        overlaps(&job.listed.shown(&passage.range), &options.addresses)
            && (!is_padding || !marks.is_empty() || options.blocks && passage.is_run_through)
            && (options.marks.is_empty() || marks.iter().any(|mark| mark.matches(&options.marks)))
            && (options.functions.is_empty()
                || passage.name.is_some_and(|name| job.file.is_named(passage.range.start, name, &options.functions)))
    }

    fn list_body(
        &mut self,
        job: &Job,
        namer: &Namer<'_, 'l>,
        mut marks: &[&MarkAt],
        mut blocks: &[(Address, BlockNote)],
        page: &mut Page,
    ) {
        let body = namer.body;
        let region = &job.listed.region;
        let mut references = body.references;
        let mut labels = (1..).zip(&body.labels).peekable();
        for (index, instruction) in body.instructions.iter().enumerate() {
            if index % PREFETCHED == 0
                && let Some((_, memo)) = &self.printer
            {
                memo.prefetch(&body.instructions[index..body.instructions.len().min(index + PREFETCHED)], region.code);
            }
            let extent = instruction.address..instruction.end();
            let operands = take_while(&mut references, |reference| reference.field < extent.end);
            let shown = job.listed.shown(&extent);
            let code = Code { address: shown.start, ..region.code.of(instruction) };
            let mut row = ListingRow {
                address: shown.start,
                bytes: code.bytes,
                label: labels.next_if(|(_, label)| **label == extent.start).map(|(number, _)| number),
                marks: take_while(&mut marks, |mark| mark.address < extent.end),
                blocks: take_while(&mut blocks, |(address, _)| *address < extent.end),
                ..ListingRow::default()
            };
            if !overlaps(&shown, &self.options.addresses) {
                continue;
            }
            if self.options.lines {
                row.line = job.file.line_at(region.section, extent.start);
            }
            // A far call's name goes in both of its instructions.
            let shared = if instruction.field() < extent.start { body.reference_at(instruction.field()) } else { None };
            self.spell(job, namer, instruction, code, shared.map_or(operands, std::slice::from_ref));
            page.row(&ListingRow { text: &self.text, comment: &self.comment, ..row });
        }
        let end = job.listed.shown(&body.range).end;
        if end <= self.options.addresses.end && !marks.is_empty() {
            page.row(&ListingRow { address: end, marks, ..ListingRow::default() });
        }
    }

    /// Fills `text` and `comment`. `code` has the address that is shown.
    fn spell(
        &mut self,
        job: &Job,
        namer: &Namer<'_, 'l>,
        instruction: &Instruction,
        code: Code,
        operands: &[Reference<'l>],
    ) {
        self.text.clear();
        self.comment.clear();
        let is_data = instruction.flow == Flow::Invalid;
        let mut names = const { [OperandName::NONE; 2] };
        let mut count = 0;
        for (operand, text) in operands.iter().zip(&mut self.names) {
            text.clear();
            if namer.write(operand, is_data, text) {
                if job.file.foreign.is_some() {
                    Foreign::qualify(job.file.source.file(), operand, text);
                }
                let Reference { field, part, pc_relative, via_got, .. } = *operand;
                let offset = field.max(instruction.address).since(instruction.address) as u8;
                names[count] = OperandName { offset, text, part, pc_relative, via_got };
                count += 1;
            }
        }
        let names = &names[..count];
        let has_names = match (&job.file.foreign, &mut self.printer) {
            _ if is_data => false,
            (Some(foreign), _) => foreign.print(namer.model, instruction.address, names, &mut self.text),
            (None, Some((_, printer))) => printer.print(instruction, code, names, &mut self.text),
            (None, None) => false,
        };
        if self.text.is_empty() {
            write_data(job.file.source, code.bytes, &mut self.text);
        }
        if !has_names {
            for name in names {
                separate(&mut self.comment).push_str(name.text);
            }
        }
        if instruction.target().is_none() {
            for operand in operands {
                namer.describe_target(operand, is_data, &mut self.comment);
            }
        }
        if instruction.flow == Flow::IndirectJump {
            namer.write_targets(instruction.address, &mut self.comment);
        }
    }
}

fn model_of<'a>(job: &Job<'a>) -> Model<'a> {
    let region = job.listed.region.clone();
    match &job.file.foreign {
        Some(foreign) => Model::borrowed(job.file.source, region, |code, found| {
            foreign.decode(job.file.source, &job.listed.region, code, found)
        }),
        None => Model::alone(job.file.source, region, job.file.side_entries()),
    }
}

/// The map's blocks if it has them, since the link knew more than the file does.
fn blocks_of(job: &Job, model: &Model) -> Vec<(Address, BlockNote)> {
    let alone;
    let blocks = match job.listed.blocks {
        Some(map) => map.blocks_in(model.region.code.range()),
        None if job.model.is_some() => &job.graph.blocks,
        None => {
            alone = model.graph();
            &alone.blocks
        }
    };
    blocks.iter().map(|block| (block.address, BlockNote { size: block.size.into(), fixups: block.fixups })).collect()
}

/// A mark on the border between two passages goes with the later one, and the end of a range with the earlier.
fn marks_of<'j>(job: &Job<'j>, passage: &Passage) -> Vec<&'j MarkAt> {
    let region = &job.listed.region;
    let ends_section = passage.range.end == region.code.range().end && region.next.is_none();
    let marks = job.file.marks_in(region.section, &passage.range).iter();
    let own = marks.filter(|mark| {
        if mark.is_end {
            mark.address != passage.range.start
        } else {
            mark.address != passage.range.end || ends_section
        }
    });
    own.collect()
}

fn write_data(source: &dyn Source, bytes: &[u8], text: &mut String) {
    let (directive, size) = match bytes.len() {
        4 => (source.decoder().conventions().word_directive, 4),
        2 => (".short", 2),
        _ => (".byte", 1),
    };
    let _ = write!(text, "{directive:6}");
    for (index, item) in bytes.chunks(size).enumerate() {
        let value = source.file().number(item, 0, size as u8).unwrap_or_default();
        let _ = write!(text, "{}{value:#0width$x}", if index == 0 { " " } else { "," }, width = 2 + 2 * size);
    }
}

/// Removes and returns the items at the front that pass the test.
fn take_while<'t, T>(items: &mut &'t [T], test: impl Fn(&T) -> bool) -> &'t [T] {
    let (taken, rest) = items.split_at(items.iter().take_while(|item| test(item)).count());
    *items = rest;
    taken
}
