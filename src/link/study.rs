//! All that can be learnt from the inputs alone, which is done while the linker runs.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::options::Options;
use crate::analyze::marks::{self, Sites};
use crate::elf::Elf;
use crate::linker::inputs::{Inputs, kept};
use crate::linker::process::{self, Running};
use crate::map::{Tables, embedded, readable};
use crate::place::{Goal, Index, SectionId};
use crate::scan::{Input, Linkage, Object, records};

/// The marks of a link.
pub(super) struct Survey {
    /// Kept for the rest of the process, like the files that it points into.
    pub inputs: &'static Inputs,
    pub marks: Vec<Sites<'static>>,
    pub goal: Goal,
    /// The inputs that could not be read, and so may hold marks.
    pub problems: Vec<String>,
    pub has_reservation: bool,
}

pub(super) struct Study {
    pub survey: Survey,
    /// Absent when there is nothing to place.
    pub index: Option<Index<'static>>,
}

#[derive(Default)]
struct Finding {
    marks: Option<Sites<'static>>,
    problem: Option<String>,
    has_reservation: bool,
}

pub(super) fn has_records(object: &[u8]) -> bool {
    Elf::parse_headers(object).is_ok_and(|file| file.sections_named(records::SECTION).next().is_some())
}

pub(super) fn is_linked_with_records(input: &Input) -> bool {
    input.linkage == Linkage::Always && has_records(input.data)
}

fn examine(object: u32, input: &Input<'static>, options: &Options) -> Result<Finding> {
    let name = || readable(&input.name).into_owned();
    let file = match Elf::parse(input.data) {
        Ok(file) => file,
        // If the linker needs this object, it will have its own words for it.
        Err(error) => return Ok(Finding { problem: Some(format!("{}: {error}", name())), ..Finding::default() }),
    };
    let has_reservation = file.sections_named(embedded::SECTION.as_bytes()).next().is_some();
    let sites = options
        .wanted
        .may_be_in(&file)
        .then(|| options.wanted.sites(&Object::new(file)?))
        .transpose()
        .with_context(name)?;
    let marks = sites.filter(|sites| !sites.is_empty()).map(|sites| Sites { object, sites });
    Ok(Finding { marks, problem: None, has_reservation: has_reservation && input.linkage == Linkage::Always })
}

impl Study {
    /// Uses the time until the linker has ended. Placing a few marks needs few of the pages that finding them took.
    pub fn prepare(mut self, linker: Running) -> Study {
        match self.index.as_mut().filter(|_| self.survey.goal.all_code) {
            Some(index) => process::in_idle_time(|| index.prepare_code(|| linker.has_ended())),
            None => kept::release_pages(),
        }
        self
    }

    pub fn survey(inputs: Inputs, options: &Options) -> Result<Survey> {
        let inputs: &'static Inputs = Box::leak(Box::new(inputs));
        let findings =
            inputs.objects.par_iter().enumerate().map(|(object, input)| examine(object as u32, input, options));
        let goal = Goal {
            marked: Vec::new(),
            all_code: options.analyses_code(),
            code_pointers: options.tables.has(Tables::FIXUPS),
        };
        let mut survey =
            Survey { inputs, marks: Vec::new(), goal, problems: inputs.problems.clone(), has_reservation: false };
        for finding in findings.collect::<Vec<_>>() {
            let Finding { marks, problem, has_reservation } = finding?;
            survey.marks.extend(marks);
            survey.problems.extend(problem);
            survey.has_reservation |= has_reservation;
        }
        let places = survey.marks.iter().flat_map(|marks| {
            marks.sites.iter().filter_map(|site| Some(SectionId { object: marks.object, section: site.place?.section }))
        });
        survey.goal.marked = places.collect();
        survey.goal.marked.sort_unstable();
        survey.goal.marked.dedup();
        Ok(survey)
    }
}

impl Survey {
    pub fn has_work(&self) -> bool {
        self.goal.all_code || !self.marks.is_empty()
    }

    pub fn index(self) -> Result<Study> {
        let marked_objects: Vec<u32> = self.marks.iter().map(|marks| marks.object).collect();
        let index = match (self.goal.all_code, self.has_work()) {
            (true, _) => Some(Index::whole(&self.inputs.objects)),
            (_, true) => Some(Index::around(&self.inputs.objects, &self.goal.marked, &marked_objects)?),
            _ => None,
        };
        index.iter().flat_map(Index::units).take(1).for_each(|(_, unit)| marks::warm_up(unit.object.arch));
        Ok(Study { survey: self, index })
    }
}
