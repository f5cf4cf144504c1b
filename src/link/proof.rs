//! Places the marked sections, and fetches the cheapest evidence that could settle what is left open.

use anyhow::Result;

use super::private::{FirstLink, PrivateLink, add_files_in};
use super::report::Report;
use super::run::{FinishedLink, Session};
use super::side_files;
use super::survey::Survey;
use crate::format::Image;
use crate::linker::dialect::Tell;
use crate::linker::lto::Catch;
use crate::place::{self, Extent, Facts, Folding, GapKind, Placement, Question, Remedy, SecondLink};

/// Without symbols, placing every section of a large link takes longer than linking again to get them.
const LARGE_LINK: usize = 64 << 20;

/// The marks, and where their sections went.
pub(super) struct Proof<'s> {
    pub survey: Survey<'s>,
    /// Absent when there was nothing to place.
    pub placement: Option<Placement>,
    /// Why the answer may be incomplete.
    pub shortfalls: Vec<String>,
}

pub(super) fn prove<'s>(
    session: Session<'s>,
    run: FinishedLink<'s>,
    image: &Image,
    report: &mut Report,
) -> Result<Proof<'s>> {
    let FinishedLink { arguments, survey, has_input_list, catch, .. } = run;
    let first = FirstLink::new(session.invocation, &arguments, survey.inputs.clone(), catch, image);
    let mut prover = Prover { session, first, has_input_list, survey, second: None, tried: Vec::new(), failure: None };
    if !has_input_list {
        report.say("the linker gave no list of its inputs, so all of the code has to be explained");
        prover.survey.require_every_byte();
    } else if prover.survey.goal.extent == Extent::MarkedSections && prover.survey.is_whole() {
        report.say("reading every input, since the marked sections are too many or too plain to search for");
    }

    let mut placement = prover.place(report)?;
    // This ends, since the index is widened once for each private link at most, and no kind of link is tried twice.
    while let Some(question) = prover.question(placement.as_ref())
        && let Some(step) = prover.cheapest_step(question, placement.as_ref())
    {
        if prover.take(step, question, report)? {
            placement = prover.place(report)?;
        }
    }
    if !prover.tried.is_empty() {
        side_files::restore(session, &arguments, report)?;
    }
    let shortfalls = prover.shortfalls(placement.as_ref());
    Ok(Proof { survey: prover.survey, placement, shortfalls })
}

#[derive(Clone, Copy)]
enum Step {
    ReadEveryInput,
    LinkAgain(Tell),
}

struct Prover<'p, 's> {
    session: Session<'s>,
    first: FirstLink<'p, 's>,
    /// Whether the linker told which files it read.
    has_input_list: bool,
    survey: Survey<'s>,
    /// The last private link that gave the same code.
    second: Option<PrivateLink<'s>>,
    tried: Vec<Tell>,
    /// Why the last private link was of no use.
    failure: Option<String>,
}

impl<'s> Prover<'_, 's> {
    fn catch(&self) -> Catch {
        self.second.as_ref().map_or(self.first.catch, |second| second.catch)
    }

    fn facts(&self) -> Facts {
        let invocation = self.session.invocation;
        let arguments = self.second.as_ref().map_or(self.first.arguments, |second| &second.arguments);
        let facts = invocation.dialect.facts(invocation, arguments, &self.survey.inputs);
        Facts { has_unknown_inputs: self.catch() == Catch::Partial || !self.survey.problems.is_empty(), ..facts }
    }

    fn place(&self, report: &mut Report) -> Result<Option<Placement>> {
        let Some(scope) = &self.survey.scope else { return Ok(None) };
        let mut second = None;
        let second_image = self.second.as_ref().map(|link| Image::parse(&link.output)).transpose()?;
        if let Some(link) = &self.second
            && let Some(image) = &second_image
        {
            let map = link.map(self.session.invocation, image);
            second = Some(SecondLink { output: &image.file, map, has_same_data: link.has_same_data });
        }
        let placement = place::place(scope, self.first.image, second.as_ref(), &self.facts(), &self.survey.goal)?;
        report.lap("placing sections");
        Ok(Some(placement))
    }

    fn question(&self, placement: Option<&Placement>) -> Option<Question> {
        if self.catch() == Catch::Partial && self.second.is_none() {
            return Some(Question::WhatLtoMade);
        }
        placement?.question
    }

    fn cheapest_step(&self, question: Question, placement: Option<&Placement>) -> Option<Step> {
        let facts = self.facts();
        let input_size: usize = self.survey.inputs.objects.iter().map(|input| input.data.len()).sum();
        let by_cost = if facts.strips && input_size > LARGE_LINK {
            [Remedy::Symbols, Remedy::EveryInput, Remedy::LinkersMap]
        } else {
            [Remedy::EveryInput, Remedy::Symbols, Remedy::LinkersMap]
        };
        let mut useful = by_cost.into_iter().filter(|remedy| question.remedies().contains(remedy));
        useful.find_map(|remedy| match remedy {
            Remedy::EveryInput => (!self.survey.is_whole()).then_some(Step::ReadEveryInput),
            Remedy::Symbols => self.symbols_step(&facts),
            Remedy::LinkersMap => self.map_step(placement),
        })
    }

    /// Behind a wrapper, a symbol may have been set or stripped by an option that we cannot see, so only a map will do.
    fn symbols_step(&self, facts: &Facts) -> Option<Step> {
        if !self.tried.is_empty() || facts.has_hidden_options || !self.has_input_list {
            return None;
        }
        if facts.strips && !self.first.can_keep_symbols() {
            None
        } else if facts.folding == Folding::Requested {
            Some(Step::LinkAgain(Tell::Folds))
        } else {
            facts.strips.then_some(Step::LinkAgain(Tell::Nothing))
        }
    }

    fn map_step(&self, placement: Option<&Placement>) -> Option<Step> {
        let has_tried = |tell| self.tried.contains(&tell);
        let tell = if !has_tried(Tell::MapInAFile) {
            Tell::MapInAFile
        } else if self.failure.is_some() && !has_tried(Tell::Folds) {
            // Asking for a map may be what made the link fail. Its symbols and its folds still tell much.
            Tell::Folds
        } else if self.second.as_ref()?.has_map() && !placement?.has_whole_map && !has_tried(Tell::MapOnStdout) {
            // On a full disk, linkers cut the map short and succeed.
            Tell::MapOnStdout
        } else {
            return None;
        };
        Some(Step::LinkAgain(tell))
    }

    /// Returns whether there is anything new to place from.
    fn take(&mut self, step: Step, question: Question, report: &mut Report) -> Result<bool> {
        let question = question.describe(self.survey.index());
        let Step::LinkAgain(tell) = step else {
            report.say(format_args!("reading every input, to learn {question}"));
            self.survey.widen();
            return Ok(true);
        };
        self.tried.push(tell);
        let announce = || {
            let with = if matches!(tell, Tell::Nothing | Tell::Folds) { "its symbols" } else { "the linker's map" };
            report.say(format_args!("linking again in private, with {with}, to learn {question}"));
        };
        let outcome = PrivateLink::run(self.session, &self.first, tell, self.second.is_some(), announce);
        report.lap("a private link");
        match outcome {
            Ok(Some(link)) => {
                self.failure = None;
                self.adopt(link, tell)?;
                Ok(true)
            }
            Ok(None) => Ok(false),
            Err(error) => {
                self.failure = Some(format!("a private second link was needed to learn {question}, but {error:#}"));
                Ok(false)
            }
        }
    }

    fn adopt(&mut self, link: PrivateLink<'s>, tell: Tell) -> Result<()> {
        let invocation = self.session.invocation;
        let was_whole = self.survey.is_whole();
        if link.has_other_inputs || !self.has_input_list {
            let mut inputs = link.inputs.clone();
            if !self.has_input_list
                && let Some(map) = link.map(invocation, &Image::parse(&link.output)?)
            {
                add_files_in(&map, &mut inputs, self.session.files);
            }
            let facts = invocation.dialect.facts(invocation, &link.arguments, &inputs);
            self.survey = Survey::new(inputs, self.session.options, &facts)?;
        }
        if !self.has_input_list {
            self.survey.require_every_byte();
        }
        // The linker's names can only be looked up among all the inputs.
        if self.survey.has_work() && (was_whole || tell != Tell::Nothing) {
            self.survey.widen();
        }
        self.second = Some(link);
        Ok(())
    }

    fn shortfalls(&self, placement: Option<&Placement>) -> Vec<String> {
        let mut shortfalls = Vec::new();
        if self.question(placement).is_some() {
            shortfalls.extend(self.failure.clone());
        }
        if self.second.is_none() {
            return shortfalls;
        }
        if self.catch() == Catch::Partial {
            shortfalls
                .push("the objects of link-time optimisation could not be kept; any marks there are missing".into());
        }
        if self.survey.goal.extent == Extent::EveryByte
            && let Some(gap) = placement.iter().flat_map(|placed| &placed.gaps).find(|gap| gap.kind == GapKind::Unknown)
        {
            shortfalls.push(format!(
                "the linker gave no list of its inputs, and none that we know explains the code at {}; \
                 any marks there are missing",
                gap.range.start
            ));
        }
        shortfalls
    }
}
