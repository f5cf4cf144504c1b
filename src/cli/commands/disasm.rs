//! `ldmark disasm`

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;

use crate::arch::text::Syntax;
use crate::cli::output::{Out, QueryStatus};
use crate::cli::records::address_range;
use crate::cli::subject::basis::Basis;
use crate::cli::subject::{ANY_FILE, Subject};
use crate::format::Address;
use crate::listing::{self, ListingOptions, Style};
use crate::map::MapFile;
use crate::query::{EVERYWHERE, Pattern, Patterns};

/// Disassemble an object, an archive or a linked file, with names in the operands
#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.help(ANY_FILE)))]
#[command(after_help = "Examples:\n  ldmark disasm main.o\n  ldmark disasm app --function 'Parser::*' --blocks\n  \
                        ldmark disasm main.o --objdump s390x-linux-gnu-objdump")]
pub struct Disasm {
    #[command(flatten)]
    subject: Subject,
    /// Only functions with this name or glob, mangled or demangled. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    function: Vec<Pattern>,
    /// Only functions that hold a mark with this name or glob. May be repeated
    #[arg(long, short, value_name = "GLOB")]
    mark: Vec<Pattern>,
    /// Only these addresses, which in an object are offsets; the end is excluded
    #[arg(long, value_name = "START..END", value_parser = address_range)]
    addresses: Option<Range<Address>>,
    /// Show each basic block's size and number of fixups
    #[arg(long)]
    blocks: bool,
    /// Show each instruction's bytes
    #[arg(long)]
    bytes: bool,
    /// Show source lines, from the file's DWARF
    #[arg(long, short)]
    lines: bool,
    /// The syntax for x86
    #[arg(long, default_value = "att")]
    syntax: X86Syntax,
    /// Take the instructions' text from this disassembler, for a CPU that ldmark cannot decode
    #[arg(long, value_name = "PATH")]
    objdump: Option<PathBuf>,
    /// When to use colour; `auto` means on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
    /// Print a JSON array, one instruction a line
    #[arg(long)]
    json: bool,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
    /// Ignore the file's map, and use only what the file itself holds
    #[arg(long, conflicts_with = "map")]
    no_map: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum X86Syntax {
    Att,
    Intel,
}

impl Disasm {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let basis = if self.no_map { Basis::Program } else { Basis::of(&self.subject)? };
        let map = basis.map().map(MapFile::document);
        let found = listing::write(basis.file(&self.subject)?, map.as_ref(), &self.options(), out)?;
        let is_filtered = !self.function.is_empty() || !self.mark.is_empty() || self.addresses.is_some();
        Ok(QueryStatus::found_if(found, || {
            format!("{}: no code{}", self.subject, if is_filtered { " matches" } else { "" })
        }))
    }

    fn options(&self) -> ListingOptions {
        ListingOptions {
            functions: Patterns::new(&self.function),
            marks: Patterns::new(&self.mark),
            may_want_unnamed: self.function.iter().any(may_match_unnamed),
            addresses: self.addresses.clone().unwrap_or(EVERYWHERE),
            demangle: !self.no_demangle,
            syntax: if self.syntax == X86Syntax::Intel { Syntax::Intel } else { Syntax::Att },
            bytes: self.bytes,
            blocks: self.blocks,
            lines: self.lines,
            objdump: self.objdump.clone(),
            style: self.style(),
        }
    }

    fn style(&self) -> Style {
        match self.color {
            _ if self.json => Style::Json,
            clap::ColorChoice::Always => Style::Coloured,
            clap::ColorChoice::Auto if stdout_suits_colour() => Style::Coloured,
            _ => Style::Plain,
        }
    }
}

fn may_match_unnamed(pattern: &Pattern) -> bool {
    pattern.literal().is_none_or(|name| name.starts_with("sub_") || name.contains("+0x"))
}

fn stdout_suits_colour() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}
