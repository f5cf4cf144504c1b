//! Keeping the generated objects of one link, whichever toolchain makes them.

use std::ffi::OsString;

use anyhow::Result;

use super::gcc::GccCapture;
use super::llvm::LlvmCapture;
use crate::inputs::{InputFiles, Inputs};
use crate::linker::arguments::Arguments;
use crate::linker::invocation::{AddedFlags, Invocation};
use crate::linker::temporary::Scratch;

pub struct Capture {
    /// The link's words, with the stand-in for gcc's `lto-wrapper` among them.
    pub words: Vec<OsString>,
    gcc: Option<GccCapture>,
    llvm: Option<LlvmCapture>,
}

/// Whether the generated objects were all kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Catch {
    Whole,
    /// Some may have escaped.
    Partial,
}

impl Capture {
    /// For the user's link. `predicted` is absent if the linker cannot read LLVM's bitcode.
    pub fn plan(
        invocation: &Invocation,
        arguments: &Arguments,
        predicted: Option<&Inputs>,
        added: &mut AddedFlags,
        scratch: &Scratch,
    ) -> Result<Capture> {
        let mut capture = Capture::for_gcc(invocation, arguments, scratch)?;
        if let Some(inputs) = predicted {
            capture.llvm = LlvmCapture::plan(invocation, arguments, inputs, added, scratch)?;
        }
        Ok(capture)
    }

    /// For a private link, whose output may differ in its symbols. `first` is how the user's link fared.
    pub fn plan_privately(
        invocation: &Invocation,
        arguments: &Arguments,
        inputs: &Inputs,
        first: Catch,
        added: &mut AddedFlags,
        scratch: &Scratch,
    ) -> Result<Capture> {
        let mut capture = Capture::for_gcc(invocation, arguments, scratch)?;
        capture.llvm =
            LlvmCapture::plan_privately(invocation, arguments, inputs, first == Catch::Partial, added, scratch)?;
        if let Some(llvm) = &capture.llvm {
            capture.words =
                llvm.substitutes(inputs, scratch)?.apply(invocation.dialect, &invocation.parse(capture.words));
        }
        Ok(capture)
    }

    fn for_gcc(invocation: &Invocation, arguments: &Arguments, scratch: &Scratch) -> Result<Capture> {
        let Some(gcc) = GccCapture::plan(&invocation.identity, arguments, scratch) else {
            return Ok(Capture { words: arguments.words.clone(), gcc: None, llvm: None });
        };
        Ok(Capture { words: gcc.with_stand_in(arguments)?, gcc: Some(gcc), llvm: None })
    }

    /// After the link: adds the generated objects to `inputs`, and returns whether there are any.
    pub fn add_generated<'f>(&self, inputs: &mut Inputs<'f>, files: &'f InputFiles) -> bool {
        let mut paths = Vec::new();
        if let Some(gcc) = &self.gcc {
            paths.extend(gcc.generated());
        }
        if let Some(llvm) = &self.llvm {
            paths.extend(llvm.generated());
        }
        inputs.add_generated(&paths, files);
        !paths.is_empty()
    }

    /// Once `inputs` are confirmed: sets aside the machine code of fat objects that were linked as bitcode, and judges
    /// whether anything escaped.
    pub fn finish(&self, invocation: &Invocation, inputs: &mut Inputs) -> Catch {
        let gcc_is_whole = self.gcc.as_ref().is_none_or(|gcc| gcc.finish(inputs));
        let llvm_is_whole = match &self.llvm {
            Some(llvm) => llvm.finish(inputs),
            None => !super::llvm::may_have_run_unseen(invocation, inputs),
        };
        if gcc_is_whole && llvm_is_whole { Catch::Whole } else { Catch::Partial }
    }
}
