//! What other tools print about a place in a program: crashes, profiles, traces and listings.
//!
//! A number in a line of text says little by itself. These three lines are about the same instruction:
//!
//! ```text
//! ./app(+0x3727)[0x55c28596d727]             a link-time address in `app`, just after a call
//!     55c28596d727 boom+0x26 (/tmp/app)      a run-time address
//! <TAB>       2727 boom+0x26 (/tmp/app)      a file offset
//! ```
//!
//! So each tool has a parser, which knows the whole form of its lines, and gives a [`Frame`]: the module, the kind of
//! number, and the name. A line of no known form gives nothing. Nothing here opens a file; `query::module` finds a frame
//! in one.

mod backtrace;
mod binutils;
mod frame;
mod gdb;
pub mod input;
mod kernel;
mod log_prefix;
mod perf;
mod qemu;
mod rust;
mod sanitizer;
#[cfg(test)]
mod tests;
mod typed;
mod words;

use std::ops::Range;

pub use self::frame::{Frame, ModuleName, Number, Symbol};
pub use self::words::hexadecimal;
use crate::format::Address;

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Frame(Frame<'a>),
    /// A frame in one of perf's call chains. The leaf takes several lines if it was inlined.
    InChain {
        frame: Frame<'a>,
        is_leaf: bool,
    },
    /// qemu is about to run the instruction here, or a whole block that starts here.
    Executed {
        frame: Frame<'a>,
        is_block: bool,
    },
    /// qemu did not run what it last announced at this place.
    Cancelled(Frame<'a>),
    /// Where qemu loaded the executable segments of the program.
    ProgramCode(Range<Address>),
    /// Another line that only qemu's log has.
    QemuRemark,
    /// A line that goes with a report, but is about no place: a blank line, a comment, or the heading of a call chain.
    Remark,
    Unknown,
}

impl<'a> Line<'a> {
    pub fn frame(&self) -> Option<&Frame<'a>> {
        match self {
            Line::Frame(frame) | Line::InChain { frame, .. } | Line::Executed { frame, .. } => Some(frame),
            Line::Cancelled(_) | Line::ProgramCode(_) | Line::QemuRemark | Line::Remark | Line::Unknown => None,
        }
    }
}

/// Reads the lines of one report in order, since what a line means can depend on those before it.
#[derive(Default)]
pub struct Parser {
    chain: perf::Chain,
    stack: gdb::Stack,
    log: qemu::Log,
    /// perf can put a sample's source line on a line of its own.
    follows_perf: bool,
}

impl Parser {
    /// `line` must have its indentation, which is part of perf's form.
    pub fn read<'a>(&mut self, line: &'a str) -> Line<'a> {
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let follows_perf = std::mem::take(&mut self.follows_perf);
        if let Some(link) = self.chain.read(line) {
            self.follows_perf = true;
            return link;
        }
        if follows_perf && perf::is_source_line(line) {
            return Line::Remark;
        }
        self.chain = perf::Chain::default();

        let text = line.trim_start();
        if let Some(frame) = typed::address(text) {
            return Line::Frame(frame);
        }
        if text.is_empty() || text == "#" || text.starts_with("# ") {
            return Line::Remark;
        }
        if let Some(found) = self.log.read(text) {
            return found;
        }
        let message = log_prefix::strip(text);
        let frame = sanitizer::read(message)
            .or_else(|| self.stack.read(message))
            .or_else(|| rust::read(message))
            .or_else(|| backtrace::read(message))
            .or_else(|| kernel::read(message, message.len() < text.len()))
            .or_else(|| binutils::read(text));
        if let Some(frame) = frame {
            return Line::Frame(frame);
        }
        if let Some(found) = perf::read(line) {
            self.follows_perf = true;
            return found;
        }
        typed::name_and_offset(text).map_or(Line::Unknown, Line::Frame)
    }
}
