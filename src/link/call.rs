//! What a call of the wrapper asks for: our options, the real linker, and its arguments.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use super::options::Options;
use crate::linker::dialect::{self, Dialect, Style};
use crate::linker::response::{self, Quoting};
use crate::linker::{Arguments, Linker, OptionNames};

pub(super) struct Call {
    pub linker: Linker,
    pub dialect: &'static dyn Dialect,
    pub arguments: Arguments,
    /// The caller's own words, response files unexpanded, if the linker can be given those.
    pub verbatim: Option<Vec<OsString>>,
    pub options: Options,
}

impl Call {
    pub fn read(called_as: &Path, words: Vec<OsString>) -> Result<Call> {
        let mut expansion = response::expand(&words)?;
        let mut linkers_words = expansion.words.clone();
        let mut options = Options::take_from(&mut linkers_words)?;
        let linker = Linker::find(called_as, options.linker.as_deref(), Style::of_words(&linkers_words))?;
        let dialect = dialect::of(&linker.path, &linkers_words);
        // A response file may name the linker, and only the linker tells how such a file is quoted.
        if dialect.style().quoting() != Quoting::Gnu {
            expansion = expansion.again(&words, dialect.style().quoting())?;
            linkers_words.clone_from(&expansion.words);
            options = Options::take_from(&mut linkers_words)?;
        }
        let is_verbatim = linkers_words.len() == expansion.words.len() && !expansion.consumed_a_pipe();
        let arguments = dialect.parse(linkers_words, &OptionNames::default());
        Ok(Call { linker, dialect, arguments, verbatim: is_verbatim.then_some(words), options })
    }
}
