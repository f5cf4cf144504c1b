//! Places the sections, taking evidence from the cheapest source up until no question is open.

use anyhow::Result;

use super::private::{FirstLink, MapChannel, PrivateLink, add_files_in};
use super::report::Report;
use super::run::{FinishedLink, Session};
use super::survey::Survey;
use super::{facts, side_files};
use crate::format::Image;
use crate::inputs::Index;
use crate::linker::lto::Catch;
use crate::place::{self, Extent, Facts, GapKind, Placement};

/// The marks, and where their sections went.
pub(super) struct PlacedMarks<'s> {
    pub survey: Survey<'s>,
    /// Absent when there was nothing to place.
    pub placement: Option<Placement>,
    /// Why the answer may be incomplete.
    pub shortfalls: Vec<String>,
}

/// `has_input_list` says whether the linker told which files it read.
pub(super) fn gather<'s>(
    session: Session<'s>,
    run: FinishedLink<'s>,
    has_input_list: bool,
    image: &Image,
    report: &mut Report,
) -> Result<PlacedMarks<'s>> {
    let FinishedLink { arguments, mut survey, catch, .. } = run;
    if !has_input_list {
        report.say("the linker gave no list of its inputs, so all of the code has to be explained");
        require_every_byte(&mut survey);
    }
    let mut facts = facts::of(&arguments, &session.invocation.identity, &survey.inputs);
    facts.has_unknown_inputs = catch == Catch::Partial || !survey.problems.is_empty();
    let placement = place_from_output(&mut survey, image, &facts, report)?;
    report.lap("placing sections by symbols and relocations");

    let question = match catch {
        Catch::Partial => Some("which objects LTO made".to_owned()),
        Catch::Whole => placement.as_ref().and_then(|placement| placement.open_question.clone()),
    };
    let mut proof = PlacedMarks { survey, placement, shortfalls: Vec::new() };
    let Some(question) = question else { return Ok(proof) };
    report.say(format_args!("linking again in private, to learn {question}"));
    let first = FirstLink { arguments: &arguments, inputs: proof.survey.inputs.clone(), catch, image };
    for channel in [MapChannel::File, MapChannel::Stdout] {
        let link = PrivateLink::run(session, &first, channel).or_else(|error| match channel {
            MapChannel::File => PrivateLink::run(session, &first, MapChannel::Nowhere).map_err(|_| error),
            _ => Err(error),
        });
        let link = match link {
            Ok(link) => link,
            Err(error) => {
                proof.shortfalls.push(format!("a private second link was needed to learn {question}, but {error:#}"));
                break;
            }
        };
        proof = place_from_private_link(session, &link, has_input_list)?;
        report.lap("a private link, and placing sections by its map");
        let lacks_rows = |placement: &Placement| placement.open_question.is_some() && !placement.has_whole_map;
        if !link.has_map_in_a_file() || !proof.placement.as_ref().is_some_and(lacks_rows) {
            break;
        }
        // On a full disk, linkers cut the map short and succeed.
        report.say("the map does not account for the code, so it is asked for once more, on a stream");
    }
    side_files::restore(session, &arguments, report)?;
    Ok(proof)
}

/// With no list of the inputs, only the output can show that none was missed.
fn require_every_byte(survey: &mut Survey) {
    if survey.goal.extent == Extent::MarkedSections {
        survey.goal.extent = Extent::EveryByte;
    }
    survey.widen_index();
}

fn place_from_output(
    survey: &mut Survey,
    image: &Image,
    facts: &Facts,
    report: &mut Report,
) -> Result<Option<Placement>> {
    if survey.goal.extent == Extent::MarkedSections && survey.index().is_some_and(Index::is_whole) {
        report.say("reading every input, since the marked sections are too many or too plain to search for");
    }
    loop {
        let Some(scope) = &survey.scope else { return Ok(None) };
        let placement = place::place(scope, image, None, facts, &survey.goal)?;
        let Some(question) = &placement.open_question else { return Ok(Some(placement)) };
        if !survey.widen_index() {
            return Ok(Some(placement));
        }
        report.say(format_args!("reading every input, to learn {question}"));
    }
}

fn place_from_private_link<'s>(
    session: Session<'s>,
    link: &PrivateLink<'s>,
    has_input_list: bool,
) -> Result<PlacedMarks<'s>> {
    let image = Image::parse(&link.output)?;
    let map = link.map(&image);
    let mut inputs = link.inputs.clone();
    if !has_input_list && let Some(map) = &map {
        add_files_in(map, &mut inputs, session.files);
    }
    let mut facts = facts::of(&link.arguments, &session.invocation.identity, &inputs);
    let mut survey = Survey::new(inputs, session.options, &facts)?;
    if survey.has_work() {
        survey.widen_index();
    }
    if !has_input_list {
        require_every_byte(&mut survey);
    }
    facts.has_unknown_inputs = link.catch == Catch::Partial || !survey.problems.is_empty();

    let mut shortfalls = Vec::new();
    if link.catch == Catch::Partial {
        shortfalls.push("the objects of link-time optimisation could not be kept; any marks there are missing".into());
    }
    let mut placement = None;
    if let Some(scope) = &survey.scope {
        let placed = place::place(scope, &image, map.as_ref(), &facts, &survey.goal)?;
        if survey.goal.extent == Extent::EveryByte
            && let Some(gap) = placed.gaps.iter().find(|gap| gap.kind == GapKind::Unknown)
        {
            shortfalls.push(format!(
                "the linker gave no list of its inputs, and none that we know explains the code at {}; \
                 any marks there are missing",
                gap.range.start
            ));
        }
        placement = Some(placed);
    }
    Ok(PlacedMarks { survey, placement, shortfalls })
}
