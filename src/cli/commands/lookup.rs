//! `ldmark lookup`

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};

use crate::cli::answers::Answerer;
use crate::cli::answers::writer::{AnswerWriter, FramesAt};
use crate::cli::output::{Out, QueryStatus};
use crate::cli::subject::Subject;
use crate::cli::subject::basis::Basis;
use crate::cli::subject::loaded_at::LoadedAt;
use crate::cli::subject::opened::Opened;
use crate::code::sources::{FIRST_OBJECT_ADDRESS, ObjectSource};
use crate::map::readable;
use crate::query::module::Relation;
use crate::query::{ObjectDwarf, SourceLines, frames_in};
use crate::report::Parser;
use crate::report::input::{check_line, next_line, trimmed};
use crate::scan::unlinked::ObjectFile;

/// How many of the queries that found nothing the message repeats.
const MOST_NAMED: usize = 10;

/// Find the addresses of a name, or what is at an address, in any ELF file or archive
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ldmark lookup app checkpoint 'probe_*' 0x1139 main+0x10\n  \
                        ldmark lookup app --lines --pid \"$(pidof app)\" <backtrace.txt")]
pub struct Lookup {
    #[command(flatten)]
    subject: Subject,
    /// A mark or function by name or glob, or an address as a tool prints it. With none, reads one a line from stdin
    #[arg(value_name = "QUERY")]
    queries: Vec<String>,
    #[command(flatten)]
    loaded_at: LoadedAt,
    /// Add the source line of each address, and of each function that it was inlined into
    #[arg(long, short)]
    lines: bool,
    /// Print one JSON object for each answer
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

impl Lookup {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let opened = Opened::of(&self.subject, &self.loaded_at)?;
        let Opened { subject, basis, .. } = opened;
        if !self.lines {
            return self.answer_all(out, opened, &|_| Ok(Vec::new()));
        }
        if !matches!(basis, Basis::Objects) {
            let lines = basis.with_image(subject, |_, path| SourceLines::load_with(path, basis.map()))?;
            return self.answer_all(out, opened, &|address| lines.frames(address));
        }
        let file = ObjectFile::open(&self.subject.file)?;
        let objects = file.objects()?;
        ensure!(objects.len() == 1, "{}: --lines takes one object; extract it from the archive", self.subject);
        let source = ObjectSource::new(&objects[0].object, FIRST_OBJECT_ADDRESS)?;
        let dwarf = ObjectDwarf::load(&source).with_context(|| self.subject.to_string())?;
        let context = dwarf.context().with_context(|| self.subject.to_string())?;
        self.answer_all(out, opened, &|address| {
            Ok(context.find_frames(address.0).skip_all_loads().map(frames_in).unwrap_or_default())
        })
    }

    fn answer_all(&self, out: &mut Out, opened: Opened, frames_at: &FramesAt) -> Result<QueryStatus> {
        let answerer = Answerer::new(opened, &self.loaded_at)?;
        let loading = &answerer.module.loading;
        let writer = AnswerWriter { loading, frames_at, demangles: !self.no_demangle, json: self.json };
        let mut parser = Parser::default();
        let mut missing = Vec::new();
        let mut count_of_missing = 0;
        for line in self.lines() {
            let line = line.context("stdin")?;
            let query = trimmed(&line);
            let reading = parser.read(&line);
            if query.is_empty() {
                continue;
            }
            check_line(query).context("stdin")?;
            let places = answerer.find(query, reading.frame())?;
            for place in &places {
                writer.write(out, query, place)?;
            }
            if places.iter().all(|place| place.address.is_none()) {
                count_of_missing += 1;
                if missing.len() < MOST_NAMED {
                    let relation = reading.frame().map(|frame| answerer.module.relation_to(frame));
                    missing.push(format!("{query:?}{}", reason(relation)));
                }
            }
            // Another program may be waiting for this answer before it asks again.
            out.flush()?;
        }
        if count_of_missing > MOST_NAMED {
            missing.push(format!("and {} more", count_of_missing - MOST_NAMED));
        }
        Ok(QueryStatus::found_if(missing.is_empty(), || format!("{}: not found: {}", self.subject, missing.join(", "))))
    }

    fn lines(&self) -> Box<dyn Iterator<Item = Result<String>> + '_> {
        if self.queries.is_empty() {
            let mut input = io::stdin().lock();
            let mut line = Vec::new();
            Box::new(std::iter::from_fn(move || match next_line(&mut input, &mut line) {
                Ok(has_line) => has_line.then(|| Ok(readable(&line).into())),
                Err(error) => Some(Err(error)),
            }))
        } else {
            Box::new(self.queries.iter().cloned().map(Ok))
        }
    }
}

/// Why a frame was not found, where its module tells.
fn reason(relation: Option<Relation>) -> &'static str {
    match relation {
        Some(Relation::Other) => " (in another module)",
        Some(Relation::OtherBuild) => " (in another build)",
        _ => "",
    }
}
