//! What the command line, the scripts and the linker's own word say about a link, in placement's terms.

use super::script::Effects;
use crate::inputs::Inputs;
use crate::linker::{Arguments, Family, Identity};
use crate::place::{Facts, Folding};

pub(super) fn of(arguments: &Arguments, identity: &Identity, inputs: &Inputs) -> Facts {
    let scripts = Effects::of(arguments, inputs);
    let folding = if arguments.folds() {
        Folding::Requested
    } else if identity.can_fold() {
        Folding::Possible
    } else {
        Folding::Impossible
    };
    let collects_by_default = identity.family == Family::Wild && !arguments.has(&["no-gc-sections"]);
    let entry = arguments.last(&["entry"]).map(|item| item.bytes().to_vec());
    Facts {
        folding,
        collects: arguments.collects() || collects_by_default,
        strips: arguments.strips(),
        scripted: scripts.has_layout || arguments.has(&["script", "dT", "default-script", "mri-script"]),
        wrapped: arguments.wrapped_symbols(),
        assigned: scripts.assigned,
        provided: scripts.provided,
        operands: scripts.operands,
        entry: entry.or(scripts.entry).or_else(|| Some(b"_start".to_vec())),
        has_hidden_options: identity.is_wrapper || identity.family == Family::Unknown,
        is_order_confirmed: inputs.is_order_confirmed,
        lists_globals_by_object: identity.family == Family::Mold,
        may_prefer_later: false,
        has_unknown_inputs: false,
    }
}
