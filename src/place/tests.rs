//! Placement on its own: objects and an output go in, and the fates of the marked sections come out.

use super::*;
use crate::format::toy_linker::{Function, Linked, STRIDE, TEXT, address, compile, link};
use crate::format::{Binary, FileId};
use crate::inputs::{Input, Linkage, ObjectIndex, Provenance, SectionId};

#[derive(Debug, PartialEq)]
enum Verdict {
    /// At this position among the output's functions.
    At(usize),
    Discarded,
    Open,
    Refused(Refusal),
}

/// The fate of the section of each `(object, function)` in `marked`, and whether a question is left open.
fn fates(objects: &[&[Function]], output: &[u8], facts: &Facts, marked: &[(usize, &str)]) -> (Vec<Verdict>, bool) {
    let compiled: Vec<Vec<u8>> = objects.iter().map(|functions| compile(functions)).collect();
    let inputs: Vec<Input> = compiled.iter().map(|data| input(data)).collect();
    let mut ids = Vec::new();
    for (object, function) in marked {
        let file = Binary::parse(&compiled[*object]).unwrap();
        let (section, _) = file.sections_named(format!(".text.{function}").as_bytes()).next().unwrap();
        ids.push(SectionId { object: ObjectIndex::new(*object), section });
    }
    let mut goal = Goal { marked: ids.clone(), ..Goal::default() };
    goal.marked.sort();
    let placement = place(&Scope::whole(&inputs), &Image::parse(output).unwrap(), None, facts, &goal).unwrap();
    let verdicts = ids.into_iter().map(|id| match placement.fate(id) {
        Fate::Placed(location) => {
            let position = ((location.address.0 - TEXT) / STRIDE) as usize;
            assert_eq!(location.address.0, address(position));
            Verdict::At(position)
        }
        Fate::Discarded => Verdict::Discarded,
        Fate::Open => Verdict::Open,
        Fate::Refused(refusal) => Verdict::Refused(refusal),
    });
    (verdicts.collect(), placement.question.is_some())
}

fn input(data: &[u8]) -> Input<'_> {
    Input {
        name: b"a.o".to_vec(),
        path: std::path::Path::new("a.o").into(),
        data,
        file: FileId::of("/".as_ref()).unwrap(),
        member: None,
        linkage: Linkage::Always,
        provenance: Provenance::Predicted,
    }
}

fn linked(function: &Function, targets: &[usize]) -> Linked {
    Linked { function: function.clone(), targets: targets.to_vec() }
}

fn collecting() -> Facts {
    Facts { collects: true, entry: Some(b"_start".to_vec()), ..Facts::default() }
}

#[test]
fn the_example_at_the_top_of_the_module() {
    let main = Function::global("main", 1).calling("helper");
    let helper = Function::local("helper", 2);
    let output = link(&[linked(&helper, &[]), linked(&main, &[0])], true);
    let objects: [&[Function]; 2] = [&[Function::local("helper", 2)], &[main, helper]];
    let found = fates(&objects, &output, &collecting(), &[(0, "helper"), (1, "helper")]);
    assert_eq!(found, (vec![Verdict::Discarded, Verdict::At(0)], false));
}

#[test]
fn twins_that_nothing_refers_to_stay_open() {
    let helper = Function::local("helper", 2);
    let output = link(&[linked(&helper, &[])], true);
    let objects: [&[Function]; 2] = [&[Function::local("helper", 2)], &[helper]];
    let found = fates(&objects, &output, &collecting(), &[(0, "helper"), (1, "helper")]);
    assert_eq!(found, (vec![Verdict::Open, Verdict::Open], true));
}

#[test]
fn twins_are_told_apart_by_what_they_call() {
    let helper = |callee| Function::local("helper", 2).calling(callee);
    let first = [helper("left"), Function::global("left", 3)];
    let second = [helper("right"), Function::global("right", 4)];
    let output = link(
        &[linked(&second[0], &[3]), linked(&first[0], &[2]), linked(&first[1], &[]), linked(&second[1], &[])],
        true,
    );
    let found = fates(&[&first, &second], &output, &collecting(), &[(0, "helper"), (1, "helper")]);
    assert_eq!(found, (vec![Verdict::At(1), Verdict::At(0)], false));
}

#[test]
fn a_stripped_output_is_read_from_its_entry_point() {
    let functions =
        [Function::global("_start", 1).calling("used"), Function::local("used", 2), Function::global("unused", 3)];
    let output = link(&[linked(&functions[0], &[1]), linked(&functions[1], &[])], false);
    let facts = Facts { strips: true, ..collecting() };
    let found = fates(&[&functions], &output, &facts, &[(0, "used"), (0, "unused")]);
    assert_eq!(found, (vec![Verdict::At(1), Verdict::Discarded], false));
}

#[test]
fn code_that_no_input_explains_may_be_a_section_that_we_cannot_find() {
    let functions = [Function::global("_start", 1), Function::global("sought", 2)];
    let output = link(&[linked(&functions[0], &[]), linked(&Function::global("sought", 9), &[])], false);
    let facts = Facts { strips: true, ..collecting() };
    assert_eq!(fates(&[&functions], &output, &facts, &[(0, "sought")]), (vec![Verdict::Open], true));
}

#[test]
fn a_symbol_over_other_bytes_is_neither_placed_nor_discarded() {
    let output = link(&[linked(&Function::global("patched", 9), &[])], true);
    let found = fates(&[&[Function::global("patched", 2)]], &output, &collecting(), &[(0, "patched")]);
    assert_eq!(found, (vec![Verdict::Refused(Refusal::Rewritten)], true));
}

#[test]
fn a_section_whose_call_leads_elsewhere_fails_the_audit() {
    let functions =
        [Function::global("caller", 1).calling("meant"), Function::global("meant", 2), Function::global("other", 3)];
    let output = link(&[linked(&functions[0], &[2]), linked(&functions[1], &[]), linked(&functions[2], &[])], true);
    let found = fates(&[&functions], &output, &collecting(), &[(0, "caller")]);
    assert_eq!(found, (vec![Verdict::Refused(Refusal::OtherTargets)], true));
}

#[test]
fn a_folded_section_is_not_discarded_though_nobody_asked_for_folding() {
    let main = Function::global("main", 1).calling("kept").calling("folded");
    let functions = [main, Function::local("kept", 2), Function::local("folded", 2)];
    let output = link(&[linked(&functions[0], &[1, 1]), linked(&functions[1], &[])], true);
    let found = fates(&[&functions], &output, &collecting(), &[(0, "folded")]);
    assert_eq!(found, (vec![Verdict::Refused(Refusal::Overlaps)], true));
}

#[test]
fn an_input_that_cannot_be_read_is_a_rival_for_every_local_symbol() {
    let functions = [Function::local("helper", 2), Function::global("exported", 3)];
    let output = link(&[linked(&functions[0], &[]), linked(&functions[1], &[])], true);
    let facts = Facts { has_unknown_inputs: true, ..collecting() };
    let found = fates(&[&functions], &output, &facts, &[(0, "helper"), (0, "exported")]);
    assert_eq!(found, (vec![Verdict::Open, Verdict::At(1)], true));
}

/// A wrapper script may have folded or redirected `second` to `first`, and no symbol is left to show it.
fn twins_behind_hidden_options(has_hidden_options: bool) -> Vec<Verdict> {
    let start = Function::global("_start", 1).calling("first");
    let functions = [start, Function::global("first", 2), Function::global("second", 2)];
    let output = link(&[linked(&functions[0], &[1]), linked(&functions[1], &[])], false);
    let facts = Facts { strips: true, has_hidden_options, ..collecting() };
    fates(&[&functions], &output, &facts, &[(0, "first"), (0, "second")]).0
}

#[test]
fn a_name_tells_twins_apart_only_if_every_option_is_known() {
    assert_eq!(twins_behind_hidden_options(false), [Verdict::At(1), Verdict::Discarded]);
    assert_eq!(twins_behind_hidden_options(true), [Verdict::Refused(Refusal::HasTwin), Verdict::Open]);
}

#[test]
fn a_missing_symbol_proves_nothing_if_its_function_may_have_been_folded() {
    let functions = [Function::local("kept", 2), Function::local("sought", 2)];
    let output = link(&[linked(&functions[0], &[])], true);
    for (has_hidden_options, verdict) in [(false, Verdict::Discarded), (true, Verdict::Open)] {
        let facts = Facts { has_hidden_options, ..collecting() };
        assert_eq!(fates(&[&functions], &output, &facts, &[(0, "sought")]).0, [verdict]);
    }
}
