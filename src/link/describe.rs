//! From placed sections to the map of a link, and whether that map meets the user's conditions.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};

use super::options::Options;
use super::proof::Proof;
use super::report::{Outcome, Report, Tally};
use crate::format::{Address, Image, Room};
use crate::inputs::tidy;
use crate::linker::Invocation;
use crate::map::binary::Layout;
use crate::map::embedded::{Form, without_names};
use crate::map::{Chunks, Document, Status, Strings, Tables, Text, compact, identity};
use crate::scan;
use crate::scan::unlinked::ObjectFile;
use crate::tables::pieces::ScriptUse;
use crate::tables::{self, Analysis, Linked, Request};

/// How many unresolved marks a link names.
const MOST_NAMED: usize = 10;

/// What to embed.
#[derive(Default)]
enum Table {
    #[default]
    WholeDocument,
    Plain(Box<Document<'static>>),
    Compact(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Description {
    pub document: Document<'static>,
    pub chunks: Chunks,
    table: Table,
    /// Where the table goes, if the output has such a place and there is a table to put there.
    pub room: Option<Room>,
    /// An input has `LDMARK_RESERVE`.
    pub has_reservation: bool,
    /// What the user's language calls that macro, where we know.
    pub reserving_macro: Option<&'static str>,
    /// It is of a partial link, which gets no map.
    is_of_object: bool,
    /// What `strict` turns into errors.
    shortfalls: Vec<String>,
    warnings: Vec<String>,
}

impl Description {
    pub fn new(
        invocation: &Invocation,
        options: &Options,
        proof: Proof,
        image: &Image,
        report: &mut Report,
    ) -> Result<Description> {
        let Proof { survey, placement, mut shortfalls } = proof;
        for problem in &survey.problems {
            shortfalls.push(format!("{problem}; any marks there are missing"));
        }
        if image.loaded.is_empty() && options.analyses_code() {
            shortfalls.push("the output has no section headers, so its tables are empty".into());
        }
        let mut strings = Strings::default();
        let mut analysis = Analysis::default();
        let mut marks = Vec::new();
        if let Some(index) = survey.index()
            && let Some(placement) = &placement
        {
            let linked = Linked { index, placement, image };
            if options.analyses_code() {
                let facts = invocation.dialect.facts(invocation, &invocation.arguments, &survey.inputs);
                let request = Request {
                    tables: tables::returns::with_ingredients(options.tables),
                    selectors: &options.selectors,
                    wrapped: &invocation.arguments.wrapped_symbols(),
                    script: ScriptUse {
                        has_layout: facts.scripted,
                        assigned: &facts.assigned,
                        provided: &facts.provided,
                        operands: &facts.operands,
                        may_be_unlisted: invocation.arguments.has(&["retain-symbols-file"]),
                    },
                };
                analysis = tables::of_link(linked, &request, &mut strings)?;
                report.lap("decoding");
            }
            marks = tables::marks::resolve(linked, &survey.marks, &mut analysis.chunks, &mut strings);
        }
        let Analysis { mut document, mut chunks, mut selected, warnings, .. } = analysis;
        marks.append(&mut selected);
        let reserving_macro = survey.reserving_macro;
        let has_reservation = reserving_macro.is_some() || Room::find(image).is_some();
        if marks.is_empty() && !options.analyses_code() && !has_reservation {
            return Ok(Description { shortfalls, ..Description::default() });
        }

        let uncovered = document.uncovered.to_vec();
        if !options.tables.has_analysis() {
            document = Document::default();
        }
        document.tables = Tables(Tables::MARKS.0 | options.tables.0);
        let path = tidy(&invocation.arguments.output());
        tables::describe_output(Path::new(OsStr::from_bytes(&path)), image, &mut document, &mut strings);
        document.output.linker = strings.intern(invocation.linker.name().as_bytes());
        document.strings = strings.finish()?.into();
        document.set_marks(marks);
        shortfalls.extend(unresolved_marks(&document, options.strict));
        if let Some(first) = uncovered.first() {
            let size: u64 = uncovered.iter().map(|span| span.size).sum();
            let reason = document.string(first.text);
            shortfalls.push(format!("{size} bytes of code are not covered, from {}: {reason}", first.address));
        }
        let wants_table = options.embed || has_reservation;
        // A linker script may have merged the room into another section.
        let room = if wants_table { Room::find(image).or_else(|| Room::between_symbols(image)) } else { None };
        identity::record(&mut document, image, room, has_fixed_build_id(invocation));
        report.lap("resolving marks, and hashing the program");
        if options.tables.has(Tables::RETURNS) {
            chunks.move_into(&mut document);
            tables::returns::add_to(&mut document, image)?;
            report.lap("working out the return sets");
        }
        if wants_table {
            chunks.move_into(&mut document);
            tables::annexes::add_to(&mut document, image);
        }
        let mut table = Table::WholeDocument;
        if wants_table && options.table != Form::Full {
            table = match options.table {
                Form::Compact => Table::Compact(compact::encode(&document, image)?),
                _ => Table::Plain(without_names(document.clone())?.into()),
            };
            report.lap("making the table");
        }
        Ok(Description {
            document,
            chunks,
            table,
            room,
            has_reservation,
            reserving_macro,
            is_of_object: false,
            shortfalls,
            warnings,
        })
    }

    /// The marks of a partial link's output, to be judged and not published.
    pub fn of_object(path: &Path, options: &Options) -> Result<Description> {
        let file = ObjectFile::open(path)?;
        let document = tables::of_objects(path, &file.objects()?, Tables::MARKS, &options.wanted)?;
        let shortfalls = unresolved_marks(&document, options.strict);
        Ok(Description { document, shortfalls, is_of_object: true, ..Description::default() })
    }

    pub fn layout(&self, address: Address) -> Result<Layout<'_>> {
        match &self.table {
            Table::WholeDocument => Layout::with_chunks(&self.document, &self.chunks, address),
            Table::Plain(document) => Layout::of(document, address),
            Table::Compact(bytes) => Ok(Layout::of_encoded(bytes, address)),
        }
    }

    /// Whether there is anything to put in a sidecar.
    pub fn has_content(&self, options: &Options) -> bool {
        !self.document.marks.is_empty() || options.analyses_code()
    }

    /// This comes last, since patching a table in changes the ID.
    pub fn set_build_id(&mut self, build_id: &[u8]) {
        if build_id.is_empty() {
            return;
        }
        let strings = self.document.strings.to_mut();
        self.document.output.build_id = Text(strings.len() as u32);
        for byte in build_id {
            strings.extend(format!("{byte:02x}").bytes());
        }
        strings.push(0);
    }

    /// Passes on the warnings, and fails if the user's conditions are not met.
    pub fn judge(&self, options: &Options, report: &mut Report) -> Result<()> {
        let mut tally = Tally { has_map: self.has_content(options) && !self.is_of_object, ..Tally::default() };
        for mark in self.document.marks.iter() {
            match mark.status() {
                Status::Live => tally.live += 1,
                Status::Discarded => tally.discarded += 1,
                Status::Unresolved => tally.unresolved += 1,
            }
        }
        report.outcome = Outcome::Examined(tally);
        report.note_effects(|setting| setting.shows_in(&self.document, self.room.is_some()));
        for warning in &self.warnings {
            report.warn(warning);
        }
        if options.strict && !self.shortfalls.is_empty() {
            bail!("`strict` is set, and {}", self.shortfalls.join("; "));
        }
        for shortfall in &self.shortfalls {
            report.warn(shortfall);
        }
        options.check_required(&self.document)
    }
}

/// Whether the user chose the build ID, rather than let the linker hash the output.
fn has_fixed_build_id(invocation: &Invocation) -> bool {
    let option = invocation.arguments.last(&["build-id"]);
    option.is_some_and(|item| item.bytes().to_ascii_lowercase().starts_with(b"0x"))
        || invocation.identity.script_mentions("build-id=0x")
}

/// Every large program that a compiler pass observes loses a few marks, so only `strict` complains of those.
fn unresolved_marks(map: &Document, is_strict: bool) -> Vec<String> {
    let mut unresolved = map
        .marks
        .iter()
        .filter(|mark| mark.status() == Status::Unresolved)
        .filter(|mark| is_strict || !scan::is_routine_loss(map.bytes(mark.reason)));
    let mut lines = Vec::new();
    for mark in unresolved.by_ref().take(MOST_NAMED) {
        let name = map.string(mark.name);
        let origin = map.string(if map.bytes(mark.source).is_empty() { mark.object } else { mark.source });
        lines.push(format!("mark {name} ({origin}) is unresolved: {}", map.string(mark.reason)));
    }
    let more = unresolved.count();
    if more > 0 {
        lines.push(format!("{more} more marks are unresolved; `ldmark show` lists them"));
    }
    lines
}
