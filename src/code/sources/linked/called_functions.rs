//! The functions of a stripped file that have no unwind entry either, as is usual for those written in assembly. Only
//! their callers show where they start.

use rayon::prelude::*;

use super::section::{CodeSection, merged};
use crate::arch::{Decoder, Flow};
use crate::code::sorted::addresses_within;
use crate::code::sources::image::LoadedImage;
use crate::code::sources::{FunctionBounds, Name};
use crate::format::Address;
use crate::inputs::Standing;

/// Declares a function at each place that is called and that is in none yet. It lasts until the next.
pub fn add(loaded: &LoadedImage, sections: &mut [CodeSection]) {
    let Some(decoder) = loaded.arch.decoder() else { return };
    // With a second instruction set, functions hold constants that may look like calls, and the index has them all.
    if decoder.conventions().instruction_sets.len() > 1 || !sections.iter().any(|section| section.is_stripped) {
        return;
    }
    let mut starts = vec![loaded.image.file.entry()];
    for section in loaded.sections.iter().filter(|section| matches!(section.name, b".init" | b".fini")) {
        starts.push(section.range.start);
    }
    for section in sections.iter().filter(|section| section.is_stripped) {
        let callers = section.functions.par_iter().filter(|function| function.is_sized);
        starts.par_extend(callers.flat_map_iter(|function| undeclared_callees(decoder, section, function)));
    }
    starts.sort_unstable();
    starts.dedup();

    for section in sections.iter_mut().filter(|section| section.is_stripped) {
        let whole = section.code.range();
        let own = addresses_within(&starts, &whole);
        let mut called = Vec::new();
        for (index, start) in own.iter().enumerate() {
            called.push(FunctionBounds {
                range: *start..own.get(index + 1).copied().unwrap_or(whole.end),
                name: Name::Unnamed(*start),
                standing: Standing::Function,
                is_sized: false,
                set: Default::default(),
            });
        }
        section.functions = merged(std::mem::take(&mut section.functions), called);
    }
}

/// None if the function does not decode from end to end, as it may then hold data.
fn undeclared_callees(decoder: &dyn Decoder, section: &CodeSection, function: &FunctionBounds) -> Vec<Address> {
    let code = section.code.slice(&function.range);
    let mut notable = Vec::new();
    decoder.sketch(code, &mut vec![0; code.bytes.len()], &mut notable);
    if notable.iter().any(|instruction| instruction.flow == Flow::Invalid) {
        return Vec::new();
    }
    let calls = notable.iter().filter(|instruction| instruction.flow == Flow::Call);
    calls.filter_map(|call| call.target()).filter(|target| section.function_at(*target).is_none()).collect()
}
