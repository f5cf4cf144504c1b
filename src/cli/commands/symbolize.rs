//! `ldmark symbolize`

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::cli::answers::modules::Modules;
use crate::cli::output::{Out, QueryStatus};
use crate::cli::subject::Subject;
use crate::cli::subject::loaded_at::LoadedAt;
use crate::cli::subject::opened::Opened;
use crate::map::Tables;
use crate::query::module::Module;
use crate::query::names::printable;
use crate::report::input::{LONGEST_LINE, trimmed};
use crate::report::{self, Line, Parser};

/// Copy a log from stdin, and add function, source line and marks to each frame of its stacks
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  ./app 2>&1 | ldmark symbolize\n  \
                        ldmark symbolize build/app build/libshop.so <crash.log\n  dmesg | ldmark symbolize vmlinux shop.ko")]
pub struct Symbolize {
    /// Files that the log may be about. Others are found by the path or the build ID on a frame's line
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    loaded_at: LoadedAt,
    /// Print symbol names as they are in the file
    #[arg(long)]
    no_demangle: bool,
}

impl Symbolize {
    pub(super) fn run(self, out: &mut Out) -> Result<QueryStatus> {
        let mut modules = Modules::new(self.open_files()?, !self.no_demangle);
        let mut parser = Parser::default();
        let mut input = BufReader::with_capacity(64 << 10, io::stdin().lock());
        let mut bytes = Vec::new();
        // A line that is too long to be a frame is copied in parts.
        let mut is_inside_a_line = false;
        loop {
            // The program that writes the log may be running, and the user waiting for what it has written so far.
            if !input.buffer().contains(&b'\n') {
                out.flush()?;
            }
            bytes.clear();
            let length = (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut bytes).context("stdin")?;
            if length == 0 {
                return Ok(QueryStatus::Found);
            }
            let is_cut = length as u64 == LONGEST_LINE && !bytes.ends_with(b"\n");
            if std::mem::replace(&mut is_inside_a_line, is_cut) || is_cut {
                out.write_all(&bytes)?;
                continue;
            }
            let ending = bytes.iter().rev().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            let (line, ending) = bytes.split_at(length - ending);
            out.write_all(line)?;
            let description = describe(&String::from_utf8_lossy(line), &mut parser, &mut modules);
            if !description.is_empty() {
                write!(out, "  # {}", printable(&description))?;
            }
            out.write_all(ending)?;
        }
    }

    fn open_files(&self) -> Result<Vec<Module<'static>>> {
        let mut files = self.files.clone();
        if files.is_empty() {
            files.extend(self.loaded_at.pid().map(|pid| PathBuf::from(format!("/proc/{pid}/exe"))));
        }
        ensure!(!files.is_empty() || !self.loaded_at.is_given(), "name the file that the load address is for");
        let mut modules = Vec::new();
        for (number, file) in files.into_iter().enumerate() {
            let loaded_at = self.loaded_at.for_file(number);
            let opened = Opened::of(&Subject { file, map: None }, &loaded_at)?;
            modules.push(opened.loaded_module(opened.map(Tables::CALLS)?, &loaded_at)?);
        }
        Ok(modules)
    }
}

fn describe(text: &str, parser: &mut Parser, modules: &mut Modules) -> String {
    let line = parser.read(text);
    if let Line::ProgramCode(code) = &line {
        modules.meet_program(code);
    }
    // In a log, `1200` or `face` on a line of its own is seldom an address.
    let word = trimmed(text);
    let is_any_number =
        matches!(line, Line::Frame(_)) && report::hexadecimal(word).is_some() && !word.contains(['x', 'X']);
    match line.frame() {
        Some(frame) if !is_any_number => modules.describe(frame),
        _ => String::new(),
    }
}
