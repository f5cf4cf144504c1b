//! What a link can be relied on to have done, or not done. The options are weighed here and nowhere else.

use super::facts::{Facts, Folding};

/// Each field is a promise. When it is false, nothing is promised either way.
#[derive(Clone, Copy)]
pub(super) struct Guarantees {
    /// Every object that the linker read is among the inputs, so no section has a rival that we do not know.
    pub all_inputs: bool,
    /// We have seen every option that the linker was given.
    pub all_options: bool,
    /// There is a symbol table that names every function of the output, local ones included.
    pub all_symbols: bool,
    /// The linker lists each object's global symbols together, as every linker does its local ones.
    pub lists_globals_by_object: bool,
    /// Of equal definitions, the linker took the first in the order in which we have the inputs.
    pub input_order: bool,
    /// No script arranged the output, so code is among code, and everything that was kept is loaded.
    pub usual_layout: bool,
    /// No script that we saw can have lowered an alignment, or put data among the code.
    pub no_known_script: bool,
    /// No two sections were merged for having the same contents.
    pub no_folding: bool,
    /// If two sections share their bytes, it is because the user asked for folding.
    pub folding_explains_overlaps: bool,
    /// The linker has no way to fold.
    pub cannot_fold: bool,
    /// Each name stands for its own definition, since no option or script can have set it to another.
    pub names_as_defined: bool,
    /// A section that was reached by its name is that section, and not its twin, even with no symbol to show it.
    pub twins_stay_apart: bool,
    /// Every section of a linked object, outside a COMDAT group, has a place of its own in the output.
    pub keeps_every_section: bool,
    /// A section that nothing refers to is gone, unless it asks to be kept.
    pub drops_unused_sections: bool,
}

impl Guarantees {
    /// `names_local_symbols` says whether the output was seen to have any. Before the link has ended, pass false.
    pub fn of(facts: &Facts, names_local_symbols: bool) -> Guarantees {
        let all_options = !facts.has_hidden_options;
        let usual_layout = all_options && !facts.scripted;
        let names_as_defined = usual_layout && facts.assigned.is_empty();
        let no_folding = match facts.folding {
            Folding::Impossible => true,
            Folding::Possible => all_options,
            Folding::Requested => false,
        };
        Guarantees {
            all_inputs: !facts.has_unknown_inputs,
            all_options,
            all_symbols: names_local_symbols && !facts.strips,
            lists_globals_by_object: facts.lists_globals_by_object,
            input_order: !facts.scripted && !facts.may_prefer_later && (all_options || facts.is_order_confirmed),
            usual_layout,
            no_known_script: !facts.scripted,
            no_folding,
            folding_explains_overlaps: facts.folding == Folding::Requested,
            cannot_fold: facts.folding == Folding::Impossible,
            names_as_defined,
            // An output that lacks symbols though nobody asked for that shows that we have not seen every option.
            twins_stay_apart: facts.strips && no_folding && names_as_defined,
            keeps_every_section: !facts.collects && usual_layout && no_folding,
            drops_unused_sections: facts.collects && !facts.scripted,
        }
    }
}
