//! The marks of a link: all that can be learnt from the inputs alone, which is done while the linker runs.

use anyhow::{Context, Result};
use rayon::prelude::*;

use super::options::Options;
use crate::format::{Binary, lacks_our_names};
use crate::inputs::{Index, Input, Inputs, Linkage, Object, ObjectIndex, SectionId};
use crate::map::{Tables, readable};
use crate::place::{Extent, Facts, Goal, Scope};
use crate::scan::Site;
use crate::tables::marks::{self, Sites};

pub(super) struct Survey<'f> {
    pub inputs: Inputs<'f>,
    pub marks: Vec<Sites<'f>>,
    pub goal: Goal,
    /// Why some inputs could not be read. They may hold marks.
    pub problems: Vec<String>,
    /// The macro with which an input reserved room for the table, if one did.
    pub reserving_macro: Option<&'static str>,
    /// Absent until there is something to place.
    pub scope: Option<Scope<'f>>,
}

/// What one object holds.
enum Finding<'f> {
    Readable { sites: Vec<Site<'f>>, reserving_macro: Option<&'static str> },
    Unreadable(String),
}

impl<'f> Survey<'f> {
    pub fn new(inputs: Inputs<'f>, options: &Options, facts: &Facts) -> Result<Survey<'f>> {
        let findings: Vec<Result<Finding>> = inputs.objects.par_iter().map(|input| examine(input, options)).collect();
        let goal = Goal {
            marked: Vec::new(),
            extent: if options.analyses_code() { Extent::EverySection } else { Extent::MarkedSections },
            code_pointers: options.tables.has(Tables::FIXUPS) || options.tables.has(Tables::RETURNS),
        };
        let problems = inputs.problems.iter().map(|(path, cause)| format!("{}: {cause}", path.display())).collect();
        let mut survey = Survey { inputs, marks: Vec::new(), goal, problems, reserving_macro: None, scope: None };
        for (position, finding) in findings.into_iter().enumerate() {
            survey.add(ObjectIndex::new(position), finding?);
        }
        survey.goal.marked.sort_unstable();
        survey.goal.marked.dedup();

        if options.analyses_code() {
            let scope = Scope::whole(&survey.inputs.objects);
            read_outlines(&scope.index);
            survey.scope = Some(scope);
        } else if survey.has_work() {
            let objects: Vec<ObjectIndex> = survey.marks.iter().map(|marks| marks.object).collect();
            survey.scope = Some(Scope::around(&survey.inputs.objects, &objects, &survey.goal.marked, facts)?);
        }
        if let Some((_, first)) = survey.index().into_iter().flat_map(Index::objects).next() {
            marks::warm_up(first.object.arch);
        }
        Ok(survey)
    }

    fn add(&mut self, object: ObjectIndex, finding: Finding<'f>) {
        match finding {
            Finding::Unreadable(problem) => self.problems.push(problem),
            Finding::Readable { sites, reserving_macro } => {
                self.reserving_macro = self.reserving_macro.or(reserving_macro);
                for place in sites.iter().filter_map(|site| site.place) {
                    self.goal.marked.push(SectionId { object, section: place.section });
                }
                if !sites.is_empty() {
                    self.marks.push(Sites { object, sites });
                }
            }
        }
    }

    pub fn index(&self) -> Option<&Index<'f>> {
        self.scope.as_ref().map(|scope| &scope.index)
    }

    pub fn has_work(&self) -> bool {
        self.goal.extent != Extent::MarkedSections || !self.marks.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.index().is_some_and(Index::is_whole)
    }

    /// Makes the index cover every input.
    pub fn widen(&mut self) {
        match &mut self.scope {
            Some(scope) => scope.widen(),
            None => self.scope = Some(Scope::whole(&self.inputs.objects)),
        }
    }

    /// With no list of the inputs, only the output can show that none was missed.
    pub fn require_every_byte(&mut self) {
        if self.goal.extent == Extent::MarkedSections {
            self.goal.extent = Extent::EveryByte;
        }
        self.widen();
    }
}

/// An object keeps what its symbols say about its code. The tables will ask for that of all that is linked.
fn read_outlines(index: &Index) {
    for (_, indexed) in index.objects().filter(|(object, _)| index.input(*object).linkage == Linkage::Always) {
        let object = &indexed.object;
        for section in object.file.section_indices().filter(|section| object.is_code(*section)) {
            object.outline(section);
        }
    }
}

fn examine<'f>(input: &Input<'f>, options: &Options) -> Result<Finding<'f>> {
    if options.wanted.has_only_our_names() && lacks_our_names(input.data) {
        return Ok(Finding::Readable { sites: Vec::new(), reserving_macro: None });
    }
    let file = match Binary::parse(input.data) {
        Ok(file) => file,
        // If the linker needs this object, it will have its own words for it.
        Err(error) => return Ok(Finding::Unreadable(format!("{}: {error}", readable(&input.name)))),
    };
    let mut reserving_macro = None;
    if input.linkage == Linkage::Always && file.sections_named(file.table_section().as_bytes()).next().is_some() {
        reserving_macro = Some(if is_from_rustc(&file) { "reserve!" } else { "LDMARK_RESERVE" });
    }
    let mut sites = Vec::new();
    if options.wanted.may_be_in(&file) {
        let found = Object::new(file).and_then(|object| options.wanted.sites(&object));
        sites = found.with_context(|| readable(&input.name).into_owned())?;
    }
    Ok(Finding::Readable { sites, reserving_macro })
}

fn is_from_rustc(file: &Binary) -> bool {
    let mut comments = file.sections_named(b".comment").filter_map(|(index, _)| file.contents(index).ok());
    comments.any(|comment| memchr::memmem::find(comment, b"rustc version").is_some())
}
