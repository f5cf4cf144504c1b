//! Marks that a compiler pass observed, but could not follow to an instruction.
//!
//! Such a mark has a record of its own, whose operand names the stage of the compiler that lost it. The instruction may
//! well exist, so the mark is unresolved and not discarded.

/// Each stage at which a compiler loses a few marks in the normal course of things, and the reason that the map gives.
const ROUTINE_LOSSES: [(&str, &str); 5] = [
    ("optimiser", "the optimiser removed or replaced its instruction"),
    ("preparation", "the code generator removed or replaced its instruction before selecting machine instructions"),
    ("selection", "instruction selection removed its instruction, or rebuilt it beyond recognition"),
    ("library", "its atomic operation became a call to a library"),
    ("machine", "a machine pass removed or replaced its instruction"),
];

/// The stages at which a compiler loses every mark, because of how it was run.
const LOSSES_TO_MEND: [(&str, &str); 2] = [
    (
        "lto",
        "LTO ran without the plugin; link with LDMARK_PASS set and with -Wl,--load-pass-plugin=PLUGIN, and empty any \
         ThinLTO cache",
    ),
    (
        "codegen",
        "its code was generated without the plugin; with LTO, link with -Wl,--load-pass-plugin=PLUGIN and empty any \
         ThinLTO cache; otherwise leave out -fembed-bitcode and -save-temps",
    ),
];

pub(super) fn reason_for(stage: &[u8]) -> &'static str {
    match ROUTINE_LOSSES.iter().chain(&LOSSES_TO_MEND).find(|(name, _)| name.as_bytes() == stage) {
        Some((_, reason)) => reason,
        None => "the compiler could not follow it to an instruction",
    }
}

/// Whether a mark with this reason is one of those that any large observed program has. No link could mend them.
pub fn is_routine_loss(reason: &[u8]) -> bool {
    ROUTINE_LOSSES.iter().any(|(_, routine)| routine.as_bytes() == reason)
}
