//! The answers to one query of `lookup`. They come from the map where it has them, and otherwise from the file, of
//! which no more is read than the queries need.

pub mod annotation;
pub mod modules;
pub mod writer;

use std::cell::OnceCell;

use anyhow::Result;
use foldhash::HashSet;

use crate::cli::subject::basis::Basis;
use crate::cli::subject::loaded_at::LoadedAt;
use crate::cli::subject::opened::Opened;
use crate::map::{Address, Document, Tables};
use crate::query::lookup::{self, Found, Ranges};
use crate::query::module::{Module, get_or_make};
use crate::query::symbols::is_unnamed;
use crate::query::{Pattern, parse_address};
use crate::report::{self, Frame};

/// What a file is decoded for.
const TABLES: Tables = Tables(Tables::CALLS.0 | Tables::BLOCKS.0);

/// All that is at one address. Each record comes with the map that holds its strings.
pub struct Answers<'a> {
    /// Only a mark that is not live has none.
    pub address: Option<Address>,
    /// Where the source lines are taken from. It is the call, if `address` is a frame's return address.
    pub instruction: Option<Address>,
    pub records: Vec<(&'a Document<'a>, Found<'a>)>,
}

pub struct Answerer {
    opened: Opened,
    /// Its map is the link's; or for a file that has none, its tables.
    pub module: Module<'static>,
    ranges: OnceCell<Ranges>,
    /// The tables that a map of marks alone lacks.
    decoded: OnceCell<Document<'static>>,
    hexadecimal_names: OnceCell<HashSet<String>>,
}

impl Answerer {
    pub fn new(opened: Opened, loaded_at: &LoadedAt) -> Result<Answerer> {
        let map = match opened.basis {
            Basis::Program => opened.basis.work_out(opened.subject, TABLES)?,
            Basis::Map(_) | Basis::Objects => opened.map(TABLES)?,
        };
        Ok(Answerer {
            opened,
            module: opened.loaded_module(map, loaded_at)?,
            ranges: OnceCell::new(),
            decoded: OnceCell::new(),
            hexadecimal_names: OnceCell::new(),
        })
    }

    /// `frame` is what the query says as a line of a report. A word that is a name stays a name, unless it starts with
    /// `0x`.
    pub fn find(&self, query: &str, frame: Option<&Frame>) -> Result<Vec<Answers<'_>>> {
        let may_be_a_name = if report::hexadecimal(query).is_some() {
            parse_address(query).is_none() && self.hexadecimal_names()?.contains(query)
        } else {
            // Searching all the functions for each line of a listing would be slow.
            frame.is_none() || self.names_a_mark(&Pattern::new(query))
        };
        if may_be_a_name {
            let named = self.by_name(&Pattern::new(query))?;
            if !named.is_empty() {
                return Ok(named);
            }
        }
        let Some(frame) = frame else { return Ok(Vec::new()) };
        let mut found = Vec::new();
        for address in self.module.locate(frame)? {
            found.push(self.by_address(self.module.without_mode_bit(address), frame)?);
        }
        found.retain(|answers| !answers.records.is_empty());
        Ok(found)
    }

    fn names_a_mark(&self, pattern: &Pattern) -> bool {
        !self.module.map_names.marks(&self.module.map, pattern).is_empty()
    }

    fn by_name(&self, pattern: &Pattern) -> Result<Vec<Answers<'_>>> {
        let mut map = &self.module.map;
        let mut answers = lookup::by_name(map, &self.module.map_names, pattern);
        if answers.is_empty() {
            map = self.module.functions()?;
            answers = lookup::by_name(map, &self.module.function_names, pattern);
        }
        let answers = answers.into_iter();
        Ok(answers
            .map(|it| Answers { address: it.address, instruction: it.address, records: vec![(map, it.found)] })
            .collect())
    }

    fn by_address(&self, address: Address, frame: &Frame) -> Result<Answers<'_>> {
        let map = &self.module.map;
        let tables = self.tables()?;
        let instruction = self.module.instruction_of(frame, address, tables)?;
        let mut holder = tables;
        if tables.function_at(instruction).is_none_or(|function| is_unnamed(tables, function)) {
            let declared = self.module.functions()?;
            if declared.function_at(instruction).is_some() {
                holder = declared;
            }
        }
        let function = holder.function_at(instruction);
        let mut marks =
            lookup::marks_around(map, self.ranges(), instruction, function.map(|function| function.address));
        if instruction != address {
            // A mark on the call lies before the address that is shown.
            for found in &mut marks {
                if let Found::Mark(mark) = *found {
                    *found = if address <= mark.end { Found::Range(mark) } else { Found::After(mark) };
                }
            }
            if function.is_some_and(|function| address < function.address + function.size) {
                marks.splice(0..0, map.marks_in(address..address + 1).iter().map(Found::Mark));
            }
        }

        let mut records: Vec<_> = marks.into_iter().map(|found| (map, found)).collect();
        records.extend(function.map(|function| (holder, Found::Function(function))));
        records.extend(lookup::in_tables(tables, address, instruction).into_iter().map(|found| (tables, found)));
        Ok(Answers { address: Some(address), instruction: Some(instruction), records })
    }

    fn ranges(&self) -> &Ranges {
        self.ranges.get_or_init(|| Ranges::of(&self.module.map))
    }

    fn tables(&self) -> Result<&Document<'_>> {
        if self.module.map.tables.has_analysis() || !self.module.can_be_decoded() {
            return Ok(&self.module.map);
        }
        get_or_make(&self.decoded, || self.opened.basis.work_out(self.opened.subject, TABLES))
    }

    fn hexadecimal_names(&self) -> Result<&HashSet<String>> {
        get_or_make(&self.hexadecimal_names, || {
            Ok([&self.module.map, self.module.functions()?].into_iter().flat_map(lookup::hexadecimal_names).collect())
        })
    }
}
