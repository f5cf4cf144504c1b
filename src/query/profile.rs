//! Counting sampled addresses.

use std::cell::OnceCell;
use std::io::BufRead;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;

use super::loading::Loading;
use super::names::demangled_path;
use super::readings::{self, Reading};
use crate::map::{Address, Document, Function, readable};

/// Samples at a map's addresses.
pub struct Samples {
    /// Addresses in order, each with the number of samples up to it.
    running_totals: Vec<(Address, u64)>,
    /// With those that are in no code of this file.
    pub total: u64,
}

/// What it takes to tell where a sample is.
pub struct SampledFile<'a> {
    pub map: &'a Document<'a>,
    /// The map that has the functions, which may be another.
    pub functions: Document<'a>,
    pub loading: Loading,
    /// The bit of a pointer to code that is no part of the address.
    pub mode_bit: u64,
}

impl Samples {
    /// One sample a line. Blank lines and those that start with `#` and a space do not count.
    pub fn read(mut input: impl BufRead, file: &SampledFile) -> Result<Samples> {
        // A profile is mostly repeats, so each line is worked out once.
        let mut lines: HashMap<Vec<u8>, u64> = HashMap::default();
        let mut line = Vec::new();
        let mut number = 0;
        while readings::next_line(&mut input, &mut line)? {
            number += 1;
            if let Some(count) = lines.get_mut(&line) {
                *count += 1;
            } else if is_sample(&line, number)? {
                lines.insert(line.clone(), 1);
            }
        }

        let by_name = OnceCell::new();
        let mut samples = Vec::new();
        for (line, count) in &lines {
            let text = String::from_utf8_lossy(line);
            let reading = readings::read(readings::trimmed(&text));
            if let Some(address) = file.place_of(&reading, &by_name) {
                samples.push((address, *count));
            }
        }
        samples.sort_unstable();
        let mut so_far = 0;
        for (_, count) in &mut samples {
            so_far += *count;
            *count = so_far;
        }
        Ok(Samples { running_totals: samples, total: lines.values().sum() })
    }

    pub fn within(&self, range: Range<Address>) -> u64 {
        self.before(range.end).saturating_sub(self.before(range.start))
    }

    /// The addresses that have a sample, in order. One may come more than once.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.running_totals.iter().map(|(address, _)| *address)
    }

    fn before(&self, limit: Address) -> u64 {
        let earlier = &self.running_totals[..self.running_totals.partition_point(|(address, _)| *address < limit)];
        earlier.last().map_or(0, |(_, so_far)| *so_far)
    }
}

fn is_sample(line: &[u8], number: u64) -> Result<bool> {
    let text = String::from_utf8_lossy(line);
    let text = readings::trimmed(&text);
    readings::check_line(text).with_context(|| format!("line {number}"))?;
    if text.is_empty() || text == "#" || text.starts_with("# ") {
        return Ok(false);
    }
    if readings::read(text) == Reading::default() {
        bail!("line {number} has no address: {text:.80}; give one a line, as `perf script -F ip,sym,symoff` does");
    }
    Ok(true)
}

type FunctionsByName<'a> = HashMap<String, Vec<&'a Function>>;

impl SampledFile<'_> {
    /// The number on a line may be from a process that is gone, and then a name with an offset still tells the place.
    fn place_of<'a>(&'a self, reading: &Reading, by_name: &OnceCell<FunctionsByName<'a>>) -> Option<Address> {
        if let Some(given) = reading.address
            && let [address] = self.loading.in_map(self.map, given)[..]
            && self.is_code(address)
        {
            return Some(Address(address.0 & !self.mode_bit));
        }
        let relative = reading.relative?;
        let functions = by_name.get_or_init(|| self.functions_by_name()).get(relative.name)?;
        let holders = functions.iter().filter(|function| relative.offset < function.size);
        let candidates = holders.map(|function| function.address + relative.offset);
        let mut addresses = candidates.filter(|address| reading.agrees_with(*address));
        match (addresses.next(), addresses.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }

    fn is_code(&self, address: Address) -> bool {
        self.map.code.iter().any(|section| address.since(section.address) < section.size)
            || self.functions.function_at(address).is_some()
    }

    /// perf prints C++ names demangled, and without their parameters.
    fn functions_by_name(&self) -> FunctionsByName<'_> {
        let mut by_name = FunctionsByName::default();
        for function in self.functions.functions.iter() {
            for symbol in self.functions.names_of(function) {
                for spelling in [readable(symbol), demangled_path(symbol)] {
                    let named = by_name.entry(spelling.into()).or_default();
                    // A constructor's two symbols have one path.
                    if named.last().is_none_or(|last| last.address != function.address) {
                        named.push(function);
                    }
                }
            }
        }
        by_name
    }
}
