//! One call of the real linker as the user made it, and the commands that repeat it with changes.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use super::arguments::{Arguments, split_flavor};
use super::dialect::Dialect;
use super::identity::Identity;
use super::pipes::Pipes;
use super::real::Linker;
use super::temporary::Scratch;

pub struct Invocation {
    pub linker: Linker,
    pub dialect: &'static dyn Dialect,
    pub identity: Identity,
    pub arguments: Arguments,
    pub pipes: Pipes,
    /// The caller's own words, response files unexpanded, when they hold nothing but `arguments`.
    verbatim: Option<Vec<OsString>>,
}

/// Our own flags for one link.
#[derive(Default)]
pub struct AddedFlags {
    /// These give way to the same option from the user, or from a wrapper that appends it.
    pub first: Vec<OsString>,
    pub last: Vec<OsString>,
}

impl Invocation {
    /// Asks the linker what it is, and reads `arguments` again with the options that it has.
    pub fn new(
        linker: Linker,
        dialect: &'static dyn Dialect,
        arguments: Arguments,
        verbatim: Option<Vec<OsString>>,
    ) -> Result<Invocation> {
        let identity = Identity::of(&linker, dialect.style(), &arguments);
        let arguments = dialect.parse(arguments.words, &identity.options);
        let pipes = Pipes::drain(&arguments)?;
        Ok(Invocation { linker, dialect, identity, arguments, pipes, verbatim })
    }

    /// Reads an edited command line.
    pub fn parse(&self, words: Vec<OsString>) -> Arguments {
        self.dialect.parse(words, &self.identity.options)
    }

    /// Whether the linker saves its command line, in the output or beside it, so that any flag of ours would show.
    pub fn records_command_line(&self) -> bool {
        let variables = ["LLD_REPRODUCE", "MOLD_REPRO", "MOLD_DEBUG", "WILD_SAVE_DIR", "WILD_SAVE_BASE"];
        // A PDB holds it, and the program holds a hash of its PDB.
        self.arguments.has(&["reproduce", "repro", "pdb"])
            || self.identity.script_mentions("-repro")
            || variables.iter().any(|variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty()))
    }

    /// The command for one link, which must be started next: the inputs on pipes are being written for it.
    pub fn command(&self, words: &[OsString], added: &AddedFlags, scratch: &Scratch) -> Result<Command> {
        let words = match &self.verbatim {
            Some(verbatim) if words == self.arguments.words => verbatim,
            _ => words,
        };
        let (flavor, rest) = split_flavor(words);
        self.pipes.refill()?;
        self.linker.command_with(&[flavor, &added.first, rest, &added.last].concat(), self.dialect.style(), scratch)
    }
}
