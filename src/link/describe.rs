//! From a finished link to its map: evidence is taken from the cheapest source up, until nothing is open.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};

use super::study::Study;
use super::{Job, Report, Run, Tally, private};
use crate::analyze::{self, Analysis, Linked, Request};
use crate::arch;
use crate::elf::{Address, Image, Mapping, SectionIndex};
use crate::linker::inputs::{kept, tidy};
use crate::map::binary::Layout;
use crate::map::{Document, Output, Pieces, Span, Status, Strings, Tables, code_hash};
use crate::place::linker_map::LinkerMap;
use crate::place::{self, Facts, Index, Placement};

/// How many unresolved marks a link names.
const MOST_NAMED: usize = 10;

pub(super) struct Description {
    pub document: Document<'static>,
    pub pieces: Pieces,
    /// An input has `LDMARK_RESERVE`.
    pub has_reservation: bool,
    /// What `strict` turns into errors, and what it does not.
    shortfalls: Vec<String>,
    warnings: Vec<String>,
}

fn place(
    job: &Job,
    study: &mut Study,
    image: &Image,
    map: Option<&LinkerMap>,
    is_partial: bool,
) -> Result<Option<Placement>> {
    let (survey, given) = (&study.survey, job.arguments.facts());
    let has_unknown_inputs = is_partial || !survey.problems.is_empty();
    let (wrapped, assigned) = (&job.arguments.wrapped_symbols(), &survey.inputs.assigned);
    let facts = Facts {
        has_unknown_inputs,
        wrapped,
        assigned,
        scripted: given.scripted || survey.inputs.has_layout_script,
        ..given
    };
    let Some(index) = &mut study.index else { return Ok(None) };
    let placement = place::place(index, image, map, facts, &survey.goal)?;
    if placement.open_question.is_none() || index.is_whole() {
        return Ok(Some(placement));
    }
    *index = Index::whole(&survey.inputs.objects);
    place::place(index, image, map, facts, &survey.goal).map(Some)
}

/// Places the sections, and returns the study that the placement belongs to.
fn settle(
    job: &Job,
    run: Run,
    image: &Image,
    report: &mut Report,
    shortfalls: &mut Vec<String>,
) -> Result<(Study, Option<Placement>)> {
    let Run { mut study, map, is_partial, arguments } = run;
    let text = map.filter(|_| study.index.is_some()).and_then(|map| Mapping::open(&map).ok());
    let map = text.as_ref().map(|text| LinkerMap::read(text, None, image));
    let placement = place(job, &mut study, image, map.as_ref(), is_partial)?;
    report.lap(if map.is_some() {
        "placing sections by the linker's map and relocations"
    } else {
        "placing sections by symbols and relocations"
    });
    let unsettled = placement.as_ref().and_then(|placement| placement.open_question.as_deref());
    let Some(question) = is_partial.then_some("which objects LTO made").or(unsettled) else {
        return Ok((study, placement));
    };
    report.say(|| format!("linking again in private, to learn {question}"));
    let second = match private::link(job, &arguments, image) {
        Ok(second) => second,
        Err(error) => {
            shortfalls.push(format!("a private second link was needed to learn {question}, but {error:#}"));
            return Ok((study, placement));
        }
    };
    let mut study = Study::survey(second.inputs, &job.options)?.index()?;
    let with_symbols = Image::parse(&second.output)?;
    let map = second.map.as_ref().map(|map| LinkerMap::read(map, second.fold_log.as_deref(), &with_symbols));
    let placement = place(job, &mut study, &with_symbols, map.as_ref(), false)?;
    report.lap("a private second link, and placing sections by its map");
    Ok((study, placement))
}

/// `None` when the link has nothing to report.
pub(super) fn describe(job: &Job, run: Run, image: &Image, report: &mut Report) -> Result<Option<Description>> {
    report.tally = Some(Tally::default());
    let (mut strings, mut shortfalls) = (Strings::default(), Vec::new());
    let (study, placement) = settle(job, run, image, report, &mut shortfalls)?;
    let (survey, options) = (&study.survey, &job.options);
    shortfalls.extend(survey.problems.iter().map(|problem| format!("{problem}; any marks there are missing")));
    if image.loaded.is_empty() && options.analyses_code() {
        shortfalls.push("the output has no section headers, so its tables are empty".into());
    }
    let (mut analysis, mut marks) = (Analysis::default(), Vec::new());
    if let Some((index, placement)) = study.index.as_ref().zip(placement.as_ref()) {
        let linked = Linked { index, placement, image };
        if options.analyses_code() {
            let request = Request {
                tables: options.tables,
                selectors: &options.selectors,
                wrapped: &job.arguments.wrapped_symbols(),
                folds: job.arguments.facts().folds,
            };
            analysis = analyze::analyze(linked, &request, &mut strings)?;
            report.lap("decoding");
        }
        marks = analyze::marks::resolve(linked, &survey.marks, &mut analysis.pieces, &mut strings);
    }
    let Analysis { mut document, pieces, mut selected, warnings } = analysis;
    marks.append(&mut selected);
    let has_reservation = survey.has_reservation || crate::map::embedded::Room::find(image).is_some();
    std::mem::forget((study, placement));
    if options.analyses_code() {
        rayon::spawn(kept::release_pages);
    }
    let uncovered: u64 = document.uncovered.iter().map(|span| span.size).sum();
    let first_uncovered = document.uncovered.first().copied();
    if marks.is_empty() && !options.analyses_code() && !has_reservation && shortfalls.is_empty() {
        return Ok(None);
    } else if !options.tables.has_analysis() {
        document = Document::default();
    }
    document.tables = Tables(Tables::MARKS.0 | options.tables.0);
    describe_output(job, image, &mut document, &mut strings);
    document.strings = strings.finish()?.into();
    document.set_marks(marks);
    shortfalls.extend(unresolved(&document));
    shortfalls.extend(first_uncovered.map(|first| {
        format!("{uncovered} bytes of code are not covered, from {}: {}", first.address, document.string(first.text))
    }));
    report.lap("resolving marks, and hashing the code");
    Ok(Some(Description { document, pieces, has_reservation, shortfalls, warnings }))
}

fn describe_output(job: &Job, image: &Image, document: &mut Document, strings: &mut Strings) {
    let span = |(_, section): &(SectionIndex, crate::elf::Section)| {
        Span::new(section.address, section.size, strings.intern(image.elf.section_name(section)))
    };
    document.code = image.code_sections().map(span).collect();
    document.code.to_mut().sort_by_key(|span| span.address);
    document.output = Output {
        path: strings.intern(tidy(&job.output)),
        arch: strings.intern(arch::name(&image.elf)),
        kind: strings.intern(image.kind()),
        // Set last, since patching a table in changes it.
        build_id: Default::default(),
        code_hash: strings.intern(code_hash::of(image)),
        linker: strings.intern(job.linker.name().as_bytes()),
    };
}

fn unresolved(map: &Document) -> Vec<String> {
    let mut marks = map.marks.iter().filter(|mark| mark.status() == Status::Unresolved);
    let describe = |mark: &crate::map::Mark| {
        let origin = if map.bytes(mark.source).is_empty() { mark.object } else { mark.source };
        format!("mark {} ({}) is unresolved: {}", map.string(mark.name), map.string(origin), map.string(mark.reason))
    };
    let mut lines: Vec<String> = marks.by_ref().take(MOST_NAMED).map(describe).collect();
    lines.extend(
        Some(marks.count())
            .filter(|more| *more > 0)
            .map(|more| format!("{more} more marks are unresolved; `ldmark show` lists them")),
    );
    lines
}

impl Description {
    pub fn layout(&self, address: Address) -> Result<Layout<'_>> {
        Layout::with_pieces(&self.document, &self.pieces, address)
    }

    /// Whether there is anything to put in a sidecar.
    pub fn has_content(&self, job: &Job) -> bool {
        !self.document.marks.is_empty() || job.options.analyses_code()
    }

    /// Passes on the warnings, and fails if the user's conditions are not met.
    pub fn report(&self, job: &Job, report: &mut Report) -> Result<()> {
        let count = |status| self.document.marks.iter().filter(|mark| mark.status() == status).count();
        let [live, discarded, unresolved] = [Status::Live, Status::Discarded, Status::Unresolved].map(count);
        report.tally = Some(Tally { maps: self.has_content(job).into(), live, discarded, unresolved, warnings: 0 });
        self.warnings.iter().for_each(|warning| report.warn(&job.output, warning));
        if job.options.strict && !self.shortfalls.is_empty() {
            bail!("`strict` is set, and {}", self.shortfalls.join("; "));
        }
        self.shortfalls.iter().for_each(|shortfall| report.warn(&job.output, shortfall));
        job.options.check_required(&self.document)
    }
}
