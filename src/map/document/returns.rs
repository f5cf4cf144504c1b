//! Where each function may return to, and the index in which a running program looks that up.
//!
//! Written out, the sets would be quadratic: each function of a chain of tail calls has the return addresses of all
//! those before it. So each return address is listed once, as a *site*, with the *group* of the function that its call
//! leads to. A set is a few ranges of groups:
//!
//! ```text
//! main:  call hop      0x1105  group 1          hop:   jmp leaf      groups 1..=1
//!        call leaf     0x110a  group 2          leaf:  ret           groups 1..=2
//!        call *%rax    0x110c  shared           other: ret           shared
//! ```
//!
//! The index is a list of 32-bit words, which `docs/formats.md` describes. Its size does not depend on the order of
//! the code, so that of a shuffled copy fits where the original's was.

use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};

use super::records::Span;
use crate::format::Address;

/// An address that some function may return to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnSite {
    pub address: Address,
    /// It is in each set that has this group. Groups count from 1; 0 is for the sites that follow no direct call.
    pub group: u32,
    /// It is also in each set that is `shared`.
    pub shared: bool,
    /// The program may make it a return address without a call, as the C library does for a signal handler.
    pub planted: bool,
}

/// Where the function at `address` may return to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReturnSet {
    pub address: Address,
    pub size: u64,
    /// Sorted and disjoint.
    pub groups: Vec<RangeInclusive<u32>>,
    /// It may also return to each shared site, and to other modules.
    pub shared: bool,
}

/// Each list is sorted by address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReturnSets {
    pub sets: Vec<ReturnSet>,
    pub sites: Vec<ReturnSite>,
    /// The module's own code and data. Any other address may be another module's.
    pub module: Vec<Range<Address>>,
}

const VERSION: u32 = 1;
const HEADER_WORDS: usize = size_of::<Header>() / 4;
/// Small functions lie close together, and with fewer buckets their searches take several steps.
const BUCKETS_PER_SET: u64 = 4;
const BUCKETS_PER_SITE: u64 = 2;

/// Positions count words from the start of the index.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Header {
    version: u32,
    /// Of the code, whose addresses are stored as distances from `base`.
    size: u32,
    base: [u32; 2],
    sets: SearchList,
    sites: SearchList,
    ranges: List,
    module: List,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct List {
    position: u32,
    count: u32,
}

/// Rows that start with an address. Bucket `n` counts those below `n << shift`, so a search starts next to its goal.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct SearchList {
    rows: List,
    buckets: u32,
    shift: u32,
}

impl ReturnSets {
    /// The set of the function that holds `address`, or that starts there and is empty.
    pub fn set_at(&self, address: Address) -> Option<&ReturnSet> {
        let nearest = self.sets[..self.sets.partition_point(|set| set.address <= address)].last()?;
        (address.since(nearest.address) < nearest.size.max(1)).then_some(nearest)
    }

    /// Sorts the lists, and joins the sites of one address. One may follow a call that never returns, and also start a
    /// function or a landing pad.
    pub fn sort(&mut self) {
        self.sets.sort_by_key(|set| set.address);
        self.module.sort_by_key(|range| range.start);
        self.sites.sort_by_key(|site| site.address);
        self.sites.dedup_by(|repeat, site| {
            let is_repeat = repeat.address == site.address;
            if is_repeat {
                site.group = site.group.max(repeat.group);
                site.shared |= repeat.shared;
                site.planted |= repeat.planted;
            }
            is_repeat
        });
    }

    /// The index, for a module with these sections of `code`.
    pub fn encode(&self, code: &[Span]) -> Result<Vec<u32>> {
        const TOO_LARGE: &str = "return sets are limited to code that lies within 4 GiB";
        let base = code.iter().map(|span| span.address).min().unwrap_or_default();
        let end = code.iter().map(|span| span.address + span.size).max().unwrap_or_default();
        let size = u32::try_from(end.since(base)).context(TOO_LARGE)?;
        let distance = |address: Address| {
            let distance = u32::try_from(address.since(base)).ok();
            distance.filter(|distance| *distance <= size).context("a return set names an address outside the code")
        };

        let mut sets = Vec::with_capacity(self.sets.len());
        let mut ranges = Vec::new();
        for set in &self.sets {
            let size = u32::try_from(set.size).context(TOO_LARGE)?;
            sets.push([
                distance(set.address)?,
                size,
                ranges.len() as u32,
                flagged(set.groups.len() as u32, set.shared),
            ]);
            ranges.extend(set.groups.iter().map(|groups| [*groups.start(), *groups.end()]));
        }
        let mut sites = Vec::with_capacity(self.sites.len());
        for site in &self.sites {
            sites.push([distance(site.address)?, flagged(flagged(site.group, site.planted), site.shared)]);
        }
        let module: Vec<[u32; 4]> =
            self.module.iter().map(|range| bytemuck::cast([range.start.0, range.end.since(range.start)])).collect();

        let mut words = vec![0; HEADER_WORDS];
        let header = Header {
            version: VERSION,
            size,
            base: bytemuck::cast(base.0),
            sets: append_with_buckets(&mut words, &sets, size, BUCKETS_PER_SET),
            sites: append_with_buckets(&mut words, &sites, size, BUCKETS_PER_SITE),
            ranges: append(&mut words, &ranges),
            module: append(&mut words, &module),
        };
        words[..HEADER_WORDS].copy_from_slice(bytemuck::cast_slice(&[header]));
        Ok(words)
    }

    /// `None` if the index is absent, damaged or of another version.
    pub fn decode(words: &[u32]) -> Option<ReturnSets> {
        let header: Header = bytemuck::pod_read_unaligned(bytemuck::cast_slice(words.get(..HEADER_WORDS)?));
        if header.version != VERSION {
            return None;
        }
        let base = Address(bytemuck::cast(header.base));
        let mut later_ranges = header.ranges.rows_in::<2>(words)?;
        let mut all = ReturnSets::default();
        for &[start, size, _, count] in header.sets.rows.rows_in(words)? {
            let (ranges, rest) = later_ranges.split_at_checked(count as usize >> 1)?;
            later_ranges = rest;
            let groups = ranges.iter().map(|&[first, last]| first..=last).collect();
            all.sets.push(ReturnSet {
                address: base + start.into(),
                size: size.into(),
                groups,
                shared: count & 1 != 0,
            });
        }
        for &[distance, word] in header.sites.rows.rows_in(words)? {
            let address = base + distance.into();
            all.sites.push(ReturnSite { address, group: word >> 2, shared: word & 1 != 0, planted: word & 2 != 0 });
        }
        for row in header.module.rows_in::<4>(words)? {
            let [start, size]: [u64; 2] = bytemuck::cast(*row);
            all.module.push(Address(start)..Address(start) + size);
        }
        Some(all)
    }
}

impl List {
    fn rows_in<const WIDTH: usize>(self, words: &[u32]) -> Option<&[[u32; WIDTH]]> {
        let (rows, _) = words.get(self.position as usize..)?.as_chunks();
        rows.get(..self.count as usize)
    }
}

fn flagged(number: u32, flag: bool) -> u32 {
    number << 1 | u32::from(flag)
}

fn append<const WIDTH: usize>(words: &mut Vec<u32>, rows: &[[u32; WIDTH]]) -> List {
    let list = List { position: words.len() as u32, count: rows.len() as u32 };
    words.extend(rows.as_flattened());
    list
}

fn append_with_buckets<const WIDTH: usize>(
    words: &mut Vec<u32>,
    rows: &[[u32; WIDTH]],
    code_size: u32,
    most_per_row: u64,
) -> SearchList {
    let most = most_per_row * rows.len() as u64;
    let shift = (0..31).find(|shift| u64::from(code_size >> shift) <= most).unwrap_or(31);
    let list = SearchList { rows: append(words, rows), buckets: words.len() as u32, shift };
    let mut below = 0;
    for bucket in 0..u64::from(code_size >> shift) + 2 {
        below += rows[below..].iter().take_while(|row| u64::from(row[0]) < bucket << shift).count();
        words.push(below as u32);
    }
    list
}
