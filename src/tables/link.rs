//! The tables of a link that has just ended, made object by object.

use std::borrow::Borrow;

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::analysis::Analysis;
use super::assemble::{self, span};
use super::batch::{RowBatch, SectionDraft};
use super::blocks::BlockDrafts;
use super::linked::Linked;
use super::names::SharedNames;
use super::pieces::{self, ObjectUnits, PieceRequest, ScriptUse};
use super::runs::{self, PlacedSection, SectionRun};
use super::select::{self, Selector};
use crate::arch;
use crate::code::sources::{LinkContext, PlacedSource, UnplacedPointers};
use crate::code::{Model, Name, Region, TableExtent};
use crate::format::{Address, Binding, Image};
use crate::inputs::NameId;
use crate::map::{Alias, Document, Placed, Strings, Tables, Text, readable};
use crate::place::{Gap, GapKind};

pub struct Request<'a> {
    pub tables: Tables,
    pub selectors: &'a [Selector],
    /// The symbols given to `--wrap`.
    pub wrapped: &'a [Vec<u8>],
    pub script: ScriptUse<'a>,
}

impl Request<'_> {
    fn wants_pieces(&self, image: &Image) -> bool {
        self.tables.has(Tables::BLOCKS) && self.tables.has(Tables::FIXUPS) && pieces::rewriter_for(image).is_some()
    }

    fn is_calls_alone(&self) -> bool {
        !self.tables.has(Tables::BLOCKS) && !self.tables.has(Tables::FIXUPS) && self.selectors.is_empty()
    }
}

/// The batches of one object, each with the rank of its run.
#[derive(Default)]
struct ObjectRows<'n> {
    batches: Vec<(usize, RowBatch<'n>)>,
    warning: Option<String>,
    units: ObjectUnits,
}

pub fn of_link(linked: Linked, request: &Request, strings: &mut Strings) -> Result<Analysis> {
    let Linked { index, placement, image } = linked;
    if arch::of(&image.file).decoder().is_none() {
        return Ok(assemble::undecodable(image, strings));
    }
    let (members, context) =
        rayon::join(|| runs::members(placement), || LinkContext::new(index, placement, image, request.wrapped));
    let runs = runs::by_object(index, &members);
    let shared = SharedNames::new(index.name_count());
    let objects: Vec<&[SectionRun]> = runs.chunk_by(|left, right| left.object() == right.object()).collect();
    let rows = objects.into_par_iter().with_max_len(8).map(|runs| {
        let name = &index.input(runs[0].object()).name;
        of_object(linked, request, &context, &shared, runs).with_context(|| readable(name).into_owned())
    });

    let mut ranked = Vec::with_capacity(runs.len());
    let mut warnings = Vec::new();
    let mut units = Vec::new();
    for mut rows in rows.collect::<Result<Vec<_>>>()? {
        ranked.append(&mut rows.batches);
        warnings.extend(rows.warning);
        units.push(rows.units);
    }
    ranked.sort_by_cached_key(|(rank, _)| *rank);
    let mut batches: Vec<RowBatch> = ranked.into_iter().map(|(_, batch)| batch).collect();

    // Each of these two has stretches of work for one core.
    let mut blocks = BlockDrafts::take_from(&mut batches);
    let (mut analysis, ()) = rayon::join(
        || all_but_blocks(linked, request, &context, batches, &shared, units, strings),
        || blocks.end_at_calls_that_never_return(&context),
    );
    analysis.add_blocks(blocks);
    Ok(Analysis { warnings, ..analysis })
}

fn all_but_blocks(
    linked: Linked,
    request: &Request,
    context: &LinkContext,
    batches: Vec<RowBatch>,
    shared: &SharedNames,
    units: Vec<ObjectUnits>,
    strings: &mut Strings,
) -> Analysis {
    let file = &linked.image.file;
    let wants_fixups = request.tables.has(Tables::FIXUPS);
    // Most of joining the batches is work for one core.
    let (mut analysis, (linker_made, linker_names)) = rayon::join(
        || join_batches(linked, batches, shared, strings),
        || (if wants_fixups { context.linker_references() } else { Vec::new() }, names_from_the_linker(linked)),
    );
    add_aliases(&linker_names, &mut analysis.document, strings);
    if wants_fixups {
        analysis.add_fixups(file, linker_made, strings);
        analysis.add_table_entries(file, strings);
        add_unplaced_pointers(linked, context, &mut analysis, strings);
        analysis.flag_taken_functions(file);
    }
    if request.wants_pieces(linked.image) {
        let Request { script, wrapped, .. } = *request;
        let request = PieceRequest { linked, script, wrapped, unwind_entries: context.unwind_entries() };
        pieces::decide(&request, units, &mut analysis, strings);
    }
    analysis
}

fn join_batches(linked: Linked, batches: Vec<RowBatch>, shared: &SharedNames, strings: &mut Strings) -> Analysis {
    let Linked { index, placement, image } = linked;
    let name_of = |number: usize| index.name(NameId::new(number));
    let mut analysis = assemble::assemble(batches, shared, image.file.machine(), name_of, strings);
    add_gaps(&placement.gaps, &mut analysis.document, strings);
    analysis
}

/// A script or `--defsym` can give a function a name that no object has, as `PROVIDE(SysTick = DefaultHandler)` does.
fn names_from_the_linker<'a>(Linked { index, image, .. }: Linked<'a>) -> Vec<(Address, &'a [u8])> {
    let file = &image.file;
    let arch = arch::of(file);
    let mut names = Vec::new();
    // Linkers give such a symbol no size, which rules out nearly all the others without reading their names.
    for (_, symbol) in file.symbols().filter(|(_, symbol)| symbol.size == 0 && symbol.is_function()) {
        let name = file.symbol_name(&symbol);
        if symbol.section.is_some()
            && symbol.binding != Binding::Local
            && index.find(name).is_none_or(|name| index.definitions(name).is_empty())
        {
            names.push((Address(arch.symbol_offset(&symbol)), name));
        }
    }
    names
}

fn add_aliases(names: &[(Address, &[u8])], document: &mut Document, strings: &mut Strings) {
    let mut aliases = document.aliases.to_vec();
    for &(address, name) in names {
        if let Some(function) = document.function_at(address).filter(|function| function.address == address) {
            aliases.push(Alias { address, function: function.name, name: strings.intern(name) });
        }
    }
    document.set_aliases(aliases);
}

fn add_unplaced_pointers(linked: Linked, context: &LinkContext, analysis: &mut Analysis, strings: &mut Strings) {
    let pointers = UnplacedPointers::of(linked.index, linked.placement, context, linked.image);
    let found = pointers.find(linked.image, |field| analysis.has_fixup_at(field));
    analysis.add_fixups(&linked.image.file, found, strings);
}

fn of_object<'n>(
    linked: Linked,
    request: &Request,
    context: &LinkContext,
    shared: &'n SharedNames,
    runs: &[SectionRun],
) -> Result<ObjectRows<'n>> {
    let object = runs[0].object();
    let name = &linked.index.input(object).name;
    let mut rows = ObjectRows::default();
    let mut source = PlacedSource::new(context, object, linked.index.object(object).context("it was not read")?);
    if request.tables.has(Tables::BLOCKS)
        && let Err(error) = source.use_compiler_blocks()
    {
        rows.warning = Some(format!("{}: its block address map is not used, since {error}", readable(name)));
    }

    let mut work = ObjectWork { linked, request, source: &source, name, jump_tables: Vec::new() };
    if request.is_calls_alone() {
        // One model at a time stays in the cache.
        let batches = runs.par_iter().map(|run| {
            let models = run.decoded().iter().map(|member| Ok(Model::for_calls(&source, work.region(member)?)));
            Ok((run.rank, work.batch(run, models, shared)?))
        });
        rows.batches = batches.collect::<Result<_>>()?;
    } else {
        let regions = runs.iter().flat_map(SectionRun::decoded).map(|member| work.region(member));
        let models = Model::together(&source, regions.collect::<Result<_>>()?);
        work.jump_tables = Model::all_jump_tables(&models);
        if request.wants_pieces(linked.image) {
            rows.units = ObjectUnits::of(linked, object, runs, &models, &work.jump_tables);
        }
        let mut later = &models[..];
        let mut jobs = Vec::with_capacity(runs.len());
        for run in runs {
            let (own, rest) = later.split_at(run.decoded().len());
            jobs.push((run, own));
            later = rest;
        }
        let batches =
            jobs.into_par_iter().map(|(run, models)| Ok((run.rank, work.batch(run, models.iter().map(Ok), shared)?)));
        rows.batches = batches.collect::<Result<_>>()?;
    }
    rows.batches.retain(|(_, batch)| !batch.rows.sections.is_empty() || !batch.rows.fixups.is_empty());
    Ok(rows)
}

struct ObjectWork<'w> {
    linked: Linked<'w>,
    request: &'w Request<'w>,
    source: &'w PlacedSource<'w>,
    name: &'w [u8],
    jump_tables: Vec<TableExtent>,
}

impl<'w> ObjectWork<'w> {
    fn region(&self, member: &PlacedSection<'w>) -> Result<Region<'w>> {
        self.source.region(member.id.section, member.location, member.next)
    }

    /// `models` has one for each member that is decoded.
    fn batch<'n>(
        &self,
        run: &SectionRun,
        models: impl Iterator<Item = Result<impl Borrow<Model<'w>>>>,
        shared: &'n SharedNames,
    ) -> Result<RowBatch<'n>> {
        let code_size = if run.needs_decoding { run.size() } else { 0 };
        let mut batch = RowBatch::new(self.request.tables, shared, code_size);
        for (member, model) in run.members.iter().zip(models) {
            let model = model?;
            let model = model.borrow();
            self.add_section(member, model.functions.first().map(|first| first.name), &mut batch);
            batch.add_code(model);
            if !self.request.selectors.is_empty() {
                let section = select::SelectedSection {
                    image: self.linked.image,
                    location: member.location,
                    object: self.source.object(),
                    object_name: self.name,
                };
                select::add_marks(self.request.selectors, model, &section, &mut batch);
            }
        }
        if !run.needs_decoding {
            for member in run.members {
                self.add_undecoded(member, &mut batch)?;
            }
        }
        Ok(batch.finish())
    }

    fn is_among_code(&self, member: &PlacedSection) -> bool {
        self.linked.image.file.section(member.location.output).is_some_and(|output| output.is_code())
    }

    fn add_section(&self, member: &PlacedSection, first_function: Option<Name>, batch: &mut RowBatch) {
        if !self.is_among_code(member) {
            return;
        }
        let object = self.source.object();
        let Some(header) = object.file.section(member.id.section) else { return };
        let mut flags = Placed::alignment_flags(header.align);
        if member.location.one_of_twins {
            flags |= Placed::ONE_OF_COPIES;
        }
        let mut named_after = None;
        if let Some(Name::Symbol(symbol)) = first_function {
            named_after = self.source.indexed().name_in_section_name(symbol);
        }
        let draft = SectionDraft {
            row: Placed { address: member.location.address, size: member.location.size, flags, ..Placed::default() },
            object: batch.rows.sections.first().map_or_else(|| batch.names.of_text(self.name), |first| first.object),
            section: match named_after {
                Some(function) => batch.names.shared.section_of(function),
                None => batch.names.of_text(object.file.section_name(&header)),
            },
        };
        batch.rows.sections.push(draft);
    }

    /// For data, or for code that was folded into another section's.
    fn add_undecoded(&self, member: &PlacedSection, batch: &mut RowBatch) -> Result<()> {
        let section = member.id.section;
        if self.source.object().is_code(section) {
            let functions = self.source.declared_functions(section, member.location);
            self.add_section(member, functions.first().map(|first| first.name), batch);
            for function in &functions {
                batch.add_function(self.source, function);
            }
            return Ok(());
        }
        self.add_section(member, None, batch);
        if member.is_repeat {
            return Ok(());
        }
        if self.is_among_code(member) {
            batch.add_data(member.location.range());
        }
        if self.request.tables.has(Tables::FIXUPS) {
            batch.add_fixups(self.source, &self.source.data_references(section, member.location, &self.jump_tables)?);
        }
        Ok(())
    }
}

/// Accounts for the executable bytes between the input sections.
fn add_gaps(gaps: &[Gap], document: &mut Document, strings: &mut Strings) {
    for gap in gaps {
        match gap.kind {
            GapKind::Padding => document.coverage.padding += gap.size(),
            GapKind::Stub => document.coverage.stubs += gap.size(),
            GapKind::Data => {
                document.coverage.data += gap.size();
                document.data.to_mut().push(span(&gap.range, Text::default()));
            }
            GapKind::Ambiguous | GapKind::Unknown => {
                let reason = strings.intern("no input section is proven to be here");
                document.uncovered.to_mut().push(span(&gap.range, reason));
            }
        }
    }
    assemble::sort_small_tables(document);
}
