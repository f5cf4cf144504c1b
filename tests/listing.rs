//! The subcommands that read a map or list code, judged by binutils, gdb and running programs.

mod support;

mod listing {
    pub mod agreement;
    pub mod disasm;
    pub mod exports;
    pub mod foreign;
    pub mod movable;
    pub mod queries;
}

fn main() {
    use listing::*;
    let groups = [
        queries::trials(),
        disasm::trials(),
        foreign::trials(),
        agreement::trials(),
        exports::trials(),
        movable::trials(),
    ];
    support::run_trials(groups.into_iter().flatten().collect());
}
