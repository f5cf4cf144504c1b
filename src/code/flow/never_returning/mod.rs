//! The functions that never return, and so the calls at which a block ends.
//!
//! ```c
//! void fail(int code) { if (code) retry(); exit(code); }
//! void retry(void) { report(); fail(0); }
//! ```
//!
//! Neither of these returns, although each has a `ret` if its compiler could not see the other. To find that, no
//! function is believed to return until a path shows it. A walk starts at a function's entry. At a call it waits until
//! the callee is shown to return, and when it gets to an exit, it wakes the walks that wait for its own function. The
//! walks that still wait at the end are at calls that never return.
//!
//! This ends, and takes linear time, because each block is walked once and each function is shown to return once.
//!
//! Only proof counts, so whatever is not known is an exit: an open jump, a call through a pointer, an import with no
//! contract, or running off the end of a function.

mod contracts;
mod functions;
mod search;
mod witness;

use rayon::prelude::*;

use self::functions::{Callee, Callees, Functions};
use self::witness::Witnesses;
use super::graph::Graph;
use crate::code::sources::Linkage;

/// `graphs` must have all the functions that may call each other.
pub fn end_blocks_at_calls_that_never_return(mut graphs: Vec<&mut Graph>, linkage: &dyn Linkage) {
    let shared: Vec<&Graph> = graphs.iter().map(|graph| &**graph).collect();
    let functions = Functions::new(&shared, linkage);
    let (callees, witnesses): (Vec<Callees>, Vec<Witnesses>) = shared
        .par_iter()
        .map(|graph| {
            let callees = functions.callees_of(graph, linkage);
            let witnesses = Witnesses::of(graph, &callees);
            (callees, witnesses)
        })
        .unzip();
    let returns = search::which_return(&functions, &callees, &witnesses);
    graphs.par_iter_mut().zip(callees).for_each(|(graph, callees)| {
        graph.end_blocks_at(|call| match callees.of_calls[call] {
            Callee::Function(function) => !returns[function.index()],
            Callee::NeverReturns => true,
            Callee::MayReturn => false,
        });
    });
}
