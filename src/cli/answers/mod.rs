//! The answers to one query of `lookup`. They come from the map where it has them, and otherwise from the file, of
//! which no more is read than the queries need.

pub mod writer;

use std::cell::OnceCell;

use anyhow::Result;
use foldhash::HashSet;

use crate::arch;
use crate::cli::subject::Subject;
use crate::cli::subject::basis::Basis;
use crate::map::{Address, Document, Function, Tables};
use crate::query::loading::Loading;
use crate::query::lookup::{self, Found, Ranges};
use crate::query::{NameIndex, Pattern, parse_address, readings};
use crate::tables;

/// What a file is decoded for.
const TABLES: Tables = Tables(Tables::CALLS.0 | Tables::BLOCKS.0);

/// All that is at one address. Each record comes with the map that holds its strings.
pub struct Answers<'a> {
    /// Only a mark that is not live has none.
    pub address: Option<Address>,
    pub records: Vec<(&'a Document<'a>, Found<'a>)>,
}

pub struct Answerer<'a> {
    subject: &'a Subject,
    basis: &'a Basis,
    /// The link's map; or for a file that has none, its tables.
    pub map: Document<'a>,
    names: NameIndex,
    ranges: OnceCell<Ranges>,
    /// Absent unless the linked file is in sight.
    program: Option<ProgramFacts>,
    /// The tables that a map of marks alone lacks.
    decoded: OnceCell<Document<'static>>,
    /// The functions that the file declares, with its PLT.
    declared: OnceCell<Document<'static>>,
    declared_names: NameIndex,
    hexadecimal_names: OnceCell<HashSet<String>>,
}

struct ProgramFacts {
    can_be_decoded: bool,
    /// Its symbols say where each function ends.
    declares_functions: bool,
    /// The bit of a pointer to code that is no part of the address.
    mode_bit: u64,
}

impl<'a> Answerer<'a> {
    pub fn new(subject: &'a Subject, basis: &'a Basis) -> Result<Answerer<'a>> {
        let map = match basis.map() {
            Some(file) => file.document(),
            None => basis.work_out(subject, TABLES)?,
        };
        let program = basis.with_image(subject, |image, _| {
            let arch = arch::of(&image.file);
            Ok(ProgramFacts {
                can_be_decoded: image.file.has_code_model() && arch.decoder().is_some() && !image.is_debug_file(),
                declares_functions: image.file.has_code_model(),
                mode_bit: arch.mode_bit(),
            })
        });
        Ok(Answerer {
            subject,
            basis,
            map,
            names: NameIndex::default(),
            ranges: OnceCell::new(),
            program: program.ok(),
            decoded: OnceCell::new(),
            declared: OnceCell::new(),
            declared_names: NameIndex::default(),
            hexadecimal_names: OnceCell::new(),
        })
    }

    /// A word that is a name stays a name, unless it starts with `0x`.
    pub fn find(&self, query: &str, loading: &Loading) -> Result<Vec<Answers<'_>>> {
        let reading = readings::read(query);
        let may_be_a_name = if readings::hexadecimal(query).is_some() {
            parse_address(query).is_none() && self.hexadecimal_names()?.contains(query)
        } else {
            // Searching all the functions for each line of a listing would be slow.
            reading.address.is_none() || has_parameters(query) || self.names_a_mark(&Pattern::new(query))
        };
        if may_be_a_name {
            let named = self.by_name(&Pattern::new(query))?;
            if !named.is_empty() {
                return Ok(named);
            }
        }

        let mut found = Vec::new();
        if let Some(address) = reading.address {
            found = self.by_addresses(loading.in_map(&self.map, address))?;
        }
        if found.is_empty()
            && let Some(relative) = reading.relative
        {
            let mut addresses = lookup::by_offset(&self.map, &self.names, relative);
            if addresses.is_empty() {
                addresses = lookup::by_offset(self.declared()?, &self.declared_names, relative);
            }
            // The sections of an object are not loaded by pages.
            addresses.retain(|address| matches!(self.basis, Basis::Objects) || reading.agrees_with(*address));
            found = self.by_addresses(addresses)?;
        }
        if found.is_empty()
            && !matches!(self.basis, Basis::Objects)
            && let Some(name) = self.subject.file.file_name()
            && let Some(address) = readings::offset_in_file(query, &name.to_string_lossy())
        {
            found = self.by_addresses(vec![address])?;
        }
        Ok(found)
    }

    fn names_a_mark(&self, pattern: &Pattern) -> bool {
        !self.names.marks(&self.map, pattern).is_empty()
    }

    fn by_name(&self, pattern: &Pattern) -> Result<Vec<Answers<'_>>> {
        let mut map = &self.map;
        let mut answers = lookup::by_name(map, &self.names, pattern);
        if answers.is_empty() {
            map = self.declared()?;
            answers = lookup::by_name(map, &self.declared_names, pattern);
        }
        Ok(answers
            .iter()
            .map(|answer| Answers { address: answer.address, records: vec![(map, answer.found)] })
            .collect())
    }

    fn by_addresses(&self, addresses: Vec<Address>) -> Result<Vec<Answers<'_>>> {
        let mut found = Vec::new();
        for address in addresses {
            found.push(self.by_address(self.without_mode_bit(address))?);
        }
        found.retain(|answers| !answers.records.is_empty());
        Ok(found)
    }

    fn by_address(&self, address: Address) -> Result<Answers<'_>> {
        let tables = self.tables()?;
        let mut holder = tables;
        if tables.function_at(address).is_none_or(|function| tables.bytes(function.name).is_empty()) {
            let declared = self.declared()?;
            if declared.function_at(address).is_some() {
                holder = declared;
            }
        }
        let function = holder.function_at(address);
        let marks = lookup::marks_around(&self.map, self.ranges(), address, function.map(|function| function.address));

        let mut records: Vec<_> = marks.into_iter().map(|found| (&self.map, found)).collect();
        records.extend(function.map(|function| (holder, Found::Function(function))));
        records.extend(lookup::in_tables(tables, address).into_iter().map(|found| (tables, found)));
        Ok(Answers { address: Some(address), records })
    }

    fn without_mode_bit(&self, pointer: Address) -> Address {
        let mode_bit = match &self.program {
            Some(program) => program.mode_bit,
            None => self.map.function_at(pointer).is_some_and(|function| function.has(Function::THUMB)).into(),
        };
        Address(pointer.0 & !mode_bit)
    }

    fn ranges(&self) -> &Ranges {
        self.ranges.get_or_init(|| Ranges::of(&self.map))
    }

    fn tables(&self) -> Result<&Document<'_>> {
        if self.map.tables.has_analysis() || !self.program.as_ref().is_some_and(|program| program.can_be_decoded) {
            return Ok(&self.map);
        }
        get_or_make(&self.decoded, || self.basis.work_out(self.subject, TABLES))
    }

    fn declared(&self) -> Result<&Document<'_>> {
        get_or_make(&self.declared, || match self.program {
            Some(ProgramFacts { declares_functions: true, .. }) => {
                self.basis.with_image(self.subject, |image, _| tables::functions_of_linked_file(image, Some(&self.map)))
            }
            _ => Ok(Document::default()),
        })
    }

    fn hexadecimal_names(&self) -> Result<&HashSet<String>> {
        get_or_make(&self.hexadecimal_names, || {
            Ok([&self.map, self.declared()?].into_iter().flat_map(lookup::hexadecimal_names).collect())
        })
    }
}

/// `add(int, int)`
fn has_parameters(query: &str) -> bool {
    query.split_once('(').is_some_and(|(name, _)| !name.contains([' ', '\t']))
}

fn get_or_make<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let value = make()?;
    Ok(cell.get_or_init(|| value))
}
