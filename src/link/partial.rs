//! A partial link (`-r`) has no addresses, and so no map. It is watched for two things. GNU ld's `-r --gc-sections` drops
//! mark records, which have to be put back. And an output such as a kernel module is final, so `require` and `strict` can
//! apply.

use std::fs;
use std::process::ExitStatus;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::describe::Description;
use super::private::run_quietly;
use super::report::Report;
use super::run::Session;
use super::workers;
use crate::format::{self, Binary, FileId, Mapping};
use crate::inputs::{Input, Inputs, Linkage};
use crate::linker::arguments::INPUT;
use crate::linker::dialect::Style;
use crate::linker::substitutes::Substitutes;
use crate::linker::{AddedFlags, Arguments, Family, Linker, RemoveOnDrop, process};

pub(super) fn link(session: Session, report: &mut Report) -> Result<ExitStatus> {
    let Session { invocation, options, files, scratch } = session;
    let arguments = &invocation.arguments;
    let output = arguments.output();
    let mut command = invocation.command(&arguments.words, &AddedFlags::default(), scratch)?;
    let (status, inputs) = process::run_beside(&mut command, |linker| {
        workers::start_beside(linker);
        invocation.dialect.predict_inputs(arguments, files)
    })?;
    if !status.success() {
        return Ok(status);
    }
    if may_collect(&invocation.linker, arguments)
        && invocation.dialect.style() == Style::Gnu
        && matches!(invocation.identity.family, Family::GnuLd | Family::Unknown)
        && let Err(error) = put_records_back(session, &inputs)
    {
        report.warn(format_args!(
            "this linker drops marks from a partial link, and {error:#}; leave --gc-sections to the final link"
        ));
    }
    if invocation.dialect.style() == Style::Apple
        && inputs.objects.iter().any(|input| input.linkage == Linkage::Always && has_records(input.data))
        && !Mapping::open(&output).is_ok_and(|file| has_records(&file))
    {
        report.warn("this linker drops marks from a partial link; give the marked objects to the final link instead");
    }
    if options.checks_partial_links() {
        let judged = Description::of_object(&output, options).and_then(|marks| marks.judge(options, report));
        if judged.is_err() {
            // Otherwise `make` would take it as done.
            let _ = fs::remove_file(&output);
        }
        judged.with_context(|| output.display().to_string())?;
    }
    Ok(status)
}

pub(super) fn may_drop_marks(linker: &Linker, style: Style, arguments: &Arguments) -> bool {
    style == Style::Apple || may_collect(linker, arguments)
}

/// Whether the user, or a script in the linker's place, asks for unused sections to be dropped.
fn may_collect(linker: &Linker, arguments: &Arguments) -> bool {
    arguments.collects()
        || linker.script_text().is_some_and(|text| memchr::memmem::find(&text, b"gc-sections").is_some())
}

/// Links again from copies of the marked inputs, in which the records pass for something that the linker keeps. That
/// output replaces the user's if the two have the same code and data.
fn put_records_back(session: Session, inputs: &Inputs) -> Result<()> {
    let Session { invocation, files, scratch, .. } = session;
    let mut marked: HashMap<FileId, Vec<&Input>> = HashMap::default();
    for input in inputs.objects.iter().filter(|input| has_records(input.data)) {
        marked.entry(input.file).or_default().push(input);
    }
    if marked.is_empty() {
        return Ok(());
    }
    let arguments = invocation.parse(invocation.dialect.without_side_outputs(&invocation.arguments));
    ensure!(!arguments.has(&["S", "strip-debug", "s", "strip-all"]), "they cannot be put back while it strips");

    let mut substitutes = Substitutes::default();
    let named: Vec<_> = files.names().collect();
    for path in named {
        let file = files.open(path)?;
        let Some(objects) = marked.remove(&file.id) else { continue };
        let mut bytes = file.data.to_vec();
        for object in objects {
            let start = object.member.as_ref().and_then(|member| member.offset).unwrap_or(0);
            let is_replaceable = match &object.member {
                Some(member) => member.offset.is_some(),
                None => arguments.items.iter().any(|item| item.key == INPUT && arguments.locate(item.path()) == path),
            };
            ensure!(
                is_replaceable,
                "those of {} cannot be put back, as only a script or a thin archive names it",
                path.display()
            );
            format::disguise(&mut bytes[start..][..object.data.len()]);
        }
        substitutes.add(file.id, path, &bytes, scratch)?;
    }

    let output = invocation.arguments.output().canonicalize()?;
    let (draft, _) = RemoveOnDrop::file_beside(&output)?;
    let added = AddedFlags { last: vec!["-o".into(), draft.path().into()], ..AddedFlags::default() };
    run_quietly(invocation.command(&substitutes.apply(invocation.dialect, &arguments), &added, scratch)?)
        .context("a second link was needed to put them back")?;
    let mut relinked = fs::read(draft.path())?;
    let has_kept_some = format::reveal(&mut relinked);
    let is_needed = |input: &Input| input.linkage == Linkage::Always && has_records(input.data);
    ensure!(has_kept_some || !inputs.objects.iter().any(is_needed), "a second link dropped them too");
    ensure!(loaded_sections(&relinked)? == loaded_sections(&Mapping::open(&output)?)?, "a second link gave other code");
    fs::write(draft.path(), relinked)?;
    Ok(fs::rename(draft.path(), output)?)
}

fn has_records(object: &[u8]) -> bool {
    Binary::parse_headers(object).is_ok_and(|file| file.record_sections().next().is_some())
}

/// The name and the bytes of each.
fn loaded_sections(object: &[u8]) -> Result<Vec<(&[u8], &[u8])>> {
    let file = Binary::parse_headers(object)?;
    let loaded = file.sections().filter(|(_, section)| section.is_loaded());
    loaded.map(|(index, section)| Ok((file.section_name(&section), file.contents(index)?))).collect()
}
