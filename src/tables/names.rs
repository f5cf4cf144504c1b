//! The names of rows that are not yet in a map.
//!
//! A map holds a name as an offset in its string table. Threads cannot add to that table and still give the same map
//! each time, so they only note a [`NameNumber`] for each name. The table is made afterwards, of the names in use.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use object::elf::{Machine, RelocationType};

use crate::arch::{self, Encoding};
use crate::code::{Name, Source};
use crate::inputs::{NameId, SECTION_PREFIX};
use crate::map::{Strings, Text};

const FIRST_ENCODING: u32 = 1;
const FIRST_RELOCATION: u32 = FIRST_ENCODING + 256;
/// More than any of the decoded CPUs has.
const RELOCATION_KINDS: u32 = 2048;
/// From here on, each symbol has two numbers: for its name, and for its section's.
const FIRST_SYMBOL: u32 = FIRST_RELOCATION + RELOCATION_KINDS;
/// From here on, a number means something only in its own batch.
const FIRST_OWN: u32 = 1 << 31;

fn symbol_number(index: usize) -> u32 {
    FIRST_SYMBOL + 2 * index as u32
}

fn section_number(symbol_index: usize) -> u32 {
    symbol_number(symbol_index) + 1
}

/// The default is for no name.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct NameNumber(u32);

impl NameNumber {
    /// To stand in a row until [`Texts::replace`] gives it the name's text.
    pub fn as_stand_in(self) -> Text {
        Text(self.0)
    }
}

/// Which of the numbers that all batches share are in use.
pub struct SharedNames(Vec<AtomicBool>);

impl SharedNames {
    /// `symbol_count` is above every [`Source::shared_number`].
    pub fn new(symbol_count: usize) -> SharedNames {
        SharedNames((0..FIRST_SYMBOL as usize + 2 * symbol_count).map(|_| AtomicBool::new(false)).collect())
    }

    #[inline]
    fn take(&self, number: u32) -> NameNumber {
        let Some(is_used) = self.0.get(number as usize) else { return NameNumber::default() };
        // A needless store would take the cache line from the other threads.
        if !is_used.load(Relaxed) {
            is_used.store(true, Relaxed);
        }
        NameNumber(number)
    }

    pub fn encoding(&self, encoding: Encoding) -> NameNumber {
        self.take(FIRST_ENCODING + encoding as u32)
    }

    pub fn relocation(&self, kind: RelocationType) -> NameNumber {
        self.take(FIRST_RELOCATION + kind.0.min(RELOCATION_KINDS - 1))
    }

    /// The name of the section that `-ffunction-sections` makes for a function. One string serves for both.
    pub fn section_of(&self, function: NameId) -> NameNumber {
        self.take(section_number(function.index()))
    }

    fn is_used(&self, number: u32) -> bool {
        self.0[number as usize].load(Relaxed)
    }

    /// Stores the names in use, while `work` goes on with the text of each number. Copying the names of a large program
    /// takes as long as putting its tables together.
    pub fn store_beside<'n, T: Send>(
        &self,
        machine: Machine,
        symbol: impl Fn(usize) -> &'n [u8] + Sync,
        strings: &mut Strings,
        work: impl FnOnce(&[Text], &mut Strings) -> T + Send,
    ) -> T {
        let mut texts = vec![Text::default(); self.0.len()];
        for number in (FIRST_ENCODING..FIRST_SYMBOL).filter(|number| self.is_used(*number)) {
            texts[number as usize] = match number.checked_sub(FIRST_RELOCATION) {
                Some(kind) => strings.intern(arch::relocation_name(machine, RelocationType(kind))),
                None => strings.intern(Encoding::from_code((number - FIRST_ENCODING) as u8).name()),
            };
        }
        let mut end = strings.next_offset();
        for used in self.symbols_in_use() {
            if !used.prefix.is_empty() {
                texts[section_number(used.index) as usize] = Text(end as u32);
                end += used.prefix.len();
            }
            texts[symbol_number(used.index) as usize] = Text(end as u32);
            end += symbol(used.index).len() + 1;
        }
        let copy = |strings: &mut Strings| {
            for used in self.symbols_in_use() {
                strings.begin(used.prefix);
                strings.push(symbol(used.index));
            }
        };
        strings.side_by_side(end - strings.next_offset(), copy, |strings| work(&texts, strings))
    }

    fn symbols_in_use(&self) -> impl Iterator<Item = UsedSymbol> {
        let (pairs, _) = self.0[FIRST_SYMBOL as usize..].as_chunks();
        pairs.iter().enumerate().filter_map(|(index, [name, section])| {
            if section.load(Relaxed) {
                Some(UsedSymbol { index, prefix: SECTION_PREFIX })
            } else {
                name.load(Relaxed).then_some(UsedSymbol { index, prefix: b"" })
            }
        })
    }
}

struct UsedSymbol {
    index: usize,
    /// What turns its name into its section's, if that is in use.
    prefix: &'static [u8],
}

/// Numbers the names of one batch.
pub struct BatchNames<'n> {
    pub shared: &'n SharedNames,
    /// Those that no other batch has a number for, each with its place among them.
    own: HashMap<Box<[u8]>, u32>,
}

impl<'n> BatchNames<'n> {
    pub fn new(shared: &'n SharedNames) -> BatchNames<'n> {
        BatchNames { shared, own: HashMap::default() }
    }

    #[inline]
    pub fn of(&mut self, source: &dyn Source, name: Name) -> NameNumber {
        if let Name::Symbol(symbol) = name
            && let Some(index) = source.shared_number(symbol)
        {
            return self.shared.take(symbol_number(index));
        }
        self.of_text(&source.text(name))
    }

    pub fn of_text(&mut self, text: &[u8]) -> NameNumber {
        let count = self.own.len() as u32;
        let index = match self.own.get(text) {
            Some(index) => *index,
            None => *self.own.entry(text.into()).or_insert(count),
        };
        NameNumber(FIRST_OWN + index)
    }

    /// Stores the batch's own names. `shared` comes from [`SharedNames::store_beside`].
    pub fn store<'t>(&self, shared: &'t [Text], strings: &mut Strings) -> Texts<'t> {
        let mut in_order: Vec<(u32, &[u8])> = self.own.iter().map(|(text, index)| (*index, &text[..])).collect();
        in_order.sort_unstable();
        Texts { shared, own: in_order.into_iter().map(|(_, text)| strings.intern(text)).collect() }
    }
}

/// Where the names of one batch are in the string table.
pub struct Texts<'t> {
    shared: &'t [Text],
    own: Vec<Text>,
}

impl Texts<'_> {
    #[inline]
    pub fn replace(&self, stand_in: &mut Text) {
        *stand_in = self.of(NameNumber(stand_in.0));
    }

    #[inline]
    pub fn of(&self, NameNumber(number): NameNumber) -> Text {
        match number.checked_sub(FIRST_OWN) {
            Some(index) => self.own[index as usize],
            None => self.shared[number as usize],
        }
    }
}
