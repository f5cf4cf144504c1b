//! The LLVM pass plugin, and the header for users' own passes.

mod building;
mod llvm;
mod marking;
mod observing;
mod own_passes;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    let mut trials = marking::trials();
    trials.extend(building::trials());
    trials.extend(observing::trials());
    trials.extend(own_passes::trials());
    support::run_trials(trials);
}
