//! Counting the samples of a profile or a trace. What is kept grows with the files' code, and not with the input.

use std::hash::BuildHasher;
use std::io::BufRead;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::module::Module;
use crate::map::Address;
use crate::report::{Frame, Line, Number, Parser, input};

/// The most frames whose place is remembered.
const MOST_REMEMBERED: usize = 1 << 17;

/// The number of a module, and an address of its map.
type Place = (usize, Address);

/// Adds the extent of each row that holds a place.
pub type RowsAt<'f> = dyn Fn(usize, &Module, Address, &mut Vec<Range<Address>>) -> Result<()> + 'f;

pub struct Profile {
    /// For each module.
    pub samples: Vec<Samples>,
    /// For each row, by its module and extent, the samples whose call chain passes through it. Absent without chains.
    pub inclusive: Option<HashMap<(usize, Range<Address>), u64>>,
    /// Some lines of a trace stood for a whole block of instructions.
    pub has_blocks: bool,
    /// Some lines of call chains had neither a name nor a module.
    pub has_bare_offsets: bool,
    /// The programs among the modules that a trace turned out not to be of.
    pub strangers: Vec<usize>,
}

/// The samples whose leaf is in one module.
pub struct Samples {
    /// Addresses in order, each with the number of samples up to it.
    running_totals: Vec<(Address, u64)>,
    /// With those that are in no code of this module.
    pub total: u64,
}

impl Profile {
    pub fn read(mut input: impl BufRead, modules: &mut [Module], rows_at: &RowsAt) -> Result<Profile> {
        let mut counter = Counter::new(modules, rows_at);
        let mut parser = Parser::default();
        let mut bytes = Vec::new();
        let mut number = 0;
        while input::next_line(&mut input, &mut bytes)? {
            number += 1;
            let text = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
            input::check_line(&text).with_context(|| format!("line {number}"))?;
            counter.add(parser.read(&text), &text, number)?;
        }
        counter.finish()
    }
}

impl Samples {
    pub fn within(&self, range: Range<Address>) -> u64 {
        self.before(range.end).saturating_sub(self.before(range.start))
    }

    pub fn is_empty(&self) -> bool {
        self.running_totals.is_empty()
    }

    /// The addresses that have a sample, in order.
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        self.running_totals.iter().map(|(address, _)| *address)
    }

    fn before(&self, limit: Address) -> u64 {
        let earlier = &self.running_totals[..self.running_totals.partition_point(|(address, _)| *address < limit)];
        earlier.last().map_or(0, |(_, so_far)| *so_far)
    }
}

/// A line that cannot be counted until the next is read. The line before a call chain is its heading, whatever it
/// holds: with `-F pid,ip` that is a number alone.
enum Held {
    Nothing,
    Sample(Option<Place>),
    Unknown { number: u64, start: String },
}

/// The call chain that is being read.
#[derive(Default)]
struct Chain {
    leaf: Option<Place>,
    rows: Vec<(usize, Range<Address>)>,
}

struct Counter<'c, 'a> {
    modules: &'c mut [Module<'a>],
    rows_at: &'c RowsAt<'c>,
    profile: Profile,
    counts: Vec<HashMap<Address, u64>>,
    total: u64,
    held: Held,
    chain: Option<Chain>,
    /// qemu logs much besides the instructions that it runs, and some of that looks like a listing.
    is_qemu_log: bool,
    /// By two independent hashes of the frame, which take less room than its name.
    known_places: HashMap<[u64; 2], Option<Place>>,
    hashers: [RandomState; 2],
}

impl<'c, 'a> Counter<'c, 'a> {
    fn new(modules: &'c mut [Module<'a>], rows_at: &'c RowsAt<'c>) -> Self {
        Counter {
            counts: vec![HashMap::default(); modules.len()],
            modules,
            rows_at,
            profile: Profile {
                samples: Vec::new(),
                inclusive: None,
                has_blocks: false,
                has_bare_offsets: false,
                strangers: Vec::new(),
            },
            total: 0,
            held: Held::Nothing,
            chain: None,
            is_qemu_log: false,
            known_places: HashMap::default(),
            hashers: Default::default(),
        }
    }

    fn add(&mut self, line: Line, text: &str, number: u64) -> Result<()> {
        if let Line::InChain { frame, is_leaf } = &line {
            self.held = Held::Nothing;
            return self.add_to_chain(frame, *is_leaf);
        }
        // A source line may stand between two frames of a chain.
        if line != Line::Remark || text.trim().is_empty() {
            self.end_chain();
        }
        self.count_held()?;
        self.is_qemu_log |= matches!(line, Line::Executed { .. } | Line::ProgramCode(_) | Line::QemuRemark);
        match line {
            Line::Executed { frame, is_block } => {
                self.profile.has_blocks |= is_block;
                self.held = Held::Sample(self.place_of(&frame)?);
            }
            Line::Cancelled(frame) => {
                self.total = self.total.saturating_sub(1);
                if let Some((module, address)) = self.place_of(&frame)? {
                    self.counts[module].entry(address).and_modify(|count| *count = count.saturating_sub(1));
                }
            }
            Line::ProgramCode(code) => {
                let numbers = 0..self.modules.len();
                self.profile.strangers = numbers.filter(|module| !self.modules[*module].meet_program(&code)).collect();
                self.known_places.clear();
            }
            _ if self.is_qemu_log => {}
            Line::Frame(frame) => self.held = Held::Sample(self.place_of(&frame)?),
            Line::Unknown => self.held = Held::Unknown { number, start: format!("{:.80}", input::trimmed(text)) },
            Line::InChain { .. } | Line::QemuRemark | Line::Remark => {}
        }
        Ok(())
    }

    fn count_held(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.held, Held::Nothing) {
            Held::Nothing => {}
            Held::Sample(place) => self.count(place),
            Held::Unknown { number, start } => {
                bail!("line {number} has no address: {start}; give one a line, as `perf script` does")
            }
        }
        Ok(())
    }

    fn count(&mut self, place: Option<Place>) {
        self.total += 1;
        if let Some((module, address)) = place {
            *self.counts[module].entry(address).or_default() += 1;
        }
    }

    fn add_to_chain(&mut self, frame: &Frame, is_leaf: bool) -> Result<()> {
        self.profile.has_bare_offsets |= frame.module.is_none() && frame.symbol.is_none();
        let place = self.place_of(frame)?;
        let chain = self.chain.get_or_insert_default();
        if is_leaf {
            chain.leaf = chain.leaf.or(place);
        }
        if let Some((module, address)) = place {
            let mut extents = Vec::new();
            (self.rows_at)(module, &self.modules[module], address, &mut extents)?;
            chain.rows.extend(extents.into_iter().map(|extent| (module, extent)));
            // A recursive function counts once, and an endless chain takes no more room than its rows.
            if chain.rows.len() == chain.rows.capacity() {
                chain.drop_repeats();
                chain.rows.reserve(chain.rows.len());
            }
        }
        Ok(())
    }

    fn end_chain(&mut self) {
        let Some(mut chain) = self.chain.take() else { return };
        self.count(chain.leaf);
        chain.drop_repeats();
        let inclusive = self.profile.inclusive.get_or_insert_default();
        for row in chain.rows {
            *inclusive.entry(row).or_default() += 1;
        }
    }

    fn place_of(&mut self, frame: &Frame) -> Result<Option<Place>> {
        let is_plain = frame.module.is_none() && frame.symbol.is_none();
        if is_plain || Module::depends_on_earlier_frames(frame) {
            return self.find(frame);
        }
        let key = self.hashers.each_ref().map(|hasher| hasher.hash_one(frame));
        if let Some(place) = self.known_places.get(&key) {
            return Ok(*place);
        }
        if self.known_places.len() == MOST_REMEMBERED {
            self.known_places.clear();
        }
        let place = self.find(frame)?;
        self.known_places.insert(key, place);
        Ok(place)
    }

    /// A frame that could be in two places is in neither.
    fn find(&self, frame: &Frame) -> Result<Option<Place>> {
        let best = self.modules.iter().map(|module| module.relation_to(frame)).max();
        let mut found = None;
        for (number, module) in self.modules.iter().enumerate() {
            let is_stranger =
                matches!(frame.number, Some(Number::RunTime(_))) && self.profile.strangers.contains(&number);
            if is_stranger || self.modules.len() > 1 && Some(module.relation_to(frame)) != best {
                continue;
            }
            for address in module.locate(frame)? {
                let address = if frame.is_return { address.offset(-1) } else { address };
                if module.is_code(address) && found.replace((number, address)).is_some() {
                    return Ok(None);
                }
            }
        }
        Ok(found)
    }

    fn finish(mut self) -> Result<Profile> {
        self.end_chain();
        self.count_held()?;
        for counts in self.counts {
            let mut running_totals: Vec<(Address, u64)> = counts.into_iter().filter(|(_, count)| *count > 0).collect();
            running_totals.sort_unstable();
            let mut so_far = 0;
            for (_, count) in &mut running_totals {
                so_far += *count;
                *count = so_far;
            }
            self.profile.samples.push(Samples { running_totals, total: self.total });
        }
        Ok(self.profile)
    }
}

impl Chain {
    fn drop_repeats(&mut self) {
        self.rows.sort_unstable_by_key(|(module, extent)| (*module, extent.start, extent.end));
        self.rows.dedup();
    }
}
