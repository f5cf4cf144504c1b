//! From a frame to the addresses of a map.
//!
//! The number is tried first, and counts unless the line's name is not the one at that address. A run-time address from
//! a process that is gone tells only its offset in a page, since loading moves whole pages. Together with a name, that
//! can still single out one place.

use anyhow::Result;

use super::{Module, Relation};
use crate::arch;
use crate::map::{Address, Document, Function};
use crate::query::spelling::{self, Likeness};
use crate::query::symbols::is_unnamed;
use crate::query::{Pattern, bias, lookup};
use crate::report::{Frame, Number, Symbol};

const PAGE_SIZE: u64 = 4096;

/// What the name on a line says about an address.
#[derive(PartialEq)]
enum Witness {
    Agrees,
    Disagrees,
    Silent,
    /// It is not the symbol's, but may be that of a function that was inlined there.
    AsksDwarf,
}

impl Module<'_> {
    /// The addresses that the frame may mean: none if it is not in this file, and several if the line cannot tell them
    /// apart. For a return address, each is still the place after the call.
    pub fn locate(&self, frame: &Frame) -> Result<Vec<Address>> {
        let relation = self.relation_to(frame);
        if relation < Relation::Unstated {
            return Ok(Vec::new());
        }
        let is_named = relation > Relation::Unstated;
        let Some(number) = frame.number else {
            return frame.symbol.map_or(Ok(Vec::new()), |symbol| self.by_name_and_offset(symbol));
        };
        // Every module has a byte at a small offset, so an offset needs the module's name or the function's.
        let needs_witness = !is_named && matches!(number, Number::FileOffset(_));
        let mut addresses = self.by_number(number);
        let Some(symbol) = frame.symbol else {
            return Ok(if needs_witness { Vec::new() } else { addresses });
        };
        addresses.retain(|address| self.is_code(*address) || frame.is_return && self.is_code(address.offset(-1)));
        let mut confirmed = Vec::new();
        for address in addresses {
            let is_confirmed = match self.witness(symbol, address, is_named)? {
                Witness::Agrees => !needs_witness || !is_in_every_module(symbol.name),
                Witness::Silent => !needs_witness,
                Witness::AsksDwarf => !needs_witness && self.may_be_within(frame, symbol, address)?,
                Witness::Disagrees => false,
            };
            if is_confirmed {
                confirmed.push(address);
            }
        }
        if !confirmed.is_empty() || !self.may_be_of_a_lost_process(number) {
            return Ok(confirmed);
        }
        if !self.is_linked() {
            // The sections of an object are not loaded by pages.
            return self.by_name_and_offset(symbol);
        }
        let running = self.without_mode_bit(Address(number.value()));
        match symbol.offset {
            Some(offset) => self.by_start_in_page(symbol, running, offset, is_named),
            None => self.by_place_in_page(frame, symbol, running, is_named),
        }
    }

    /// Whether [`Module::locate`] may answer otherwise once it has seen more frames.
    pub fn depends_on_earlier_frames(frame: &Frame) -> bool {
        frame.module.is_none() && frame.symbol.is_some_and(|symbol| is_in_every_module(symbol.name))
    }

    fn by_number(&self, number: Number) -> Vec<Address> {
        let running = |address: Address| self.loading.in_map(&self.map, address);
        let mut addresses = match number {
            Number::LinkTime(address) if self.is_linked() => vec![address],
            Number::LinkTime(_) => Vec::new(),
            Number::RunTime(address) => running(address),
            Number::Listed(address) => {
                let loaded = running(address);
                let is_loaded = !self.is_linked() || loaded.iter().any(|address| self.is_code(*address));
                if is_loaded || !self.is_code(address) { loaded } else { vec![address] }
            }
            Number::FileOffset(offset) => match self.image().and_then(|image| bias::code_at_offset(image, offset)) {
                Some(address) => vec![address],
                None if self.may_be_of_a_lost_process(number) => running(Address(offset)),
                None => Vec::new(),
            },
            Number::InMapping { address, start, size } => {
                match self.image().and_then(|image| bias::from_mapping(image, start, size)) {
                    Some(bias) => vec![Address(address.0.wrapping_sub(bias))],
                    None if self.image().is_none() => running(address),
                    None => Vec::new(),
                }
            }
        };
        for address in &mut addresses {
            *address = self.without_mode_bit(*address);
        }
        addresses
    }

    /// Whether the number may be a run-time address in this file, with a load bias that we do not know.
    fn may_be_of_a_lost_process(&self, number: Number) -> bool {
        if !self.is_linked() {
            return true;
        }
        let can_move = self.image().is_none_or(|image| image.kind() != "executable") || self.is_kernel();
        match number {
            Number::RunTime(address) => can_move && (address.0 >> 63 == 1) == self.is_kernel(),
            // Some versions of perf print run-time addresses in call chains too.
            Number::FileOffset(offset) => {
                self.image().is_some_and(|image| !image.is_debug_file() && offset >= image.file.data.len() as u64)
            }
            Number::LinkTime(_) | Number::Listed(_) | Number::InMapping { .. } => false,
        }
    }

    fn witness(&self, symbol: Symbol, address: Address, is_named: bool) -> Result<Witness> {
        let functions = self.functions()?;
        let start = symbol.offset.map(|offset| Address(address.0.wrapping_sub(offset)));
        let function = functions.function_at(start.unwrap_or(address));
        let is_function = function.is_some_and(|function| {
            start.is_none_or(|start| start == function.address) && likeness(functions, function, symbol).is_some()
        });
        if is_function || self.is_label(symbol.name, start, address) {
            return Ok(Witness::Agrees);
        }
        // perf guesses the names of a PLT's entries, and misses when the linker lays them out otherwise.
        let is_guess = is_named && symbol.name.ends_with("@plt");
        let has_no_name = functions.function_at(address).is_none_or(|function| is_unnamed(functions, function));
        if is_guess || has_no_name {
            return Ok(Witness::Silent);
        }
        Ok(if symbol.may_be_inlined { Witness::AsksDwarf } else { Witness::Disagrees })
    }

    /// Whether a name from DWARF may be that of a function that the frame is in.
    fn may_be_within(&self, frame: &Frame, symbol: Symbol, address: Address) -> Result<bool> {
        let functions = self.functions()?;
        let before = frame.is_return.then(|| address.offset(-1));
        for place in before.into_iter().chain([address]) {
            if let Some(function) = functions.function_at(place) {
                let is_a_part = memchr::memmem::find(functions.bytes(function.name), b".cold").is_some();
                if symbol.offset.is_some() && !is_a_part && likeness(functions, function, symbol).is_some() {
                    // The function is right, so the offset was wrong.
                    return Ok(false);
                }
                if functions.names_of(function).any(|name| spelling::resembles(symbol.name, name)) {
                    return Ok(true);
                }
            }
            // Whoever prints the lines reports DWARF that cannot be read.
            let sources = self.source_frames(place).unwrap_or_default();
            if sources.iter().any(|source| spelling::resembles(symbol.name, &source.function)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Tools name a place after the nearest symbol, which may be a label inside a function.
    fn is_label(&self, name: &str, start: Option<Address>, address: Address) -> bool {
        let labels = self.labels.get_or_init(|| {
            let Some(image) = self.image() else { return Vec::new() };
            let arch = arch::of(&image.file);
            let symbols = image.file.symbols().map(|(_, symbol)| symbol).filter(|symbol| symbol.section.is_some());
            let mut labels: Vec<_> =
                symbols.map(|symbol| (Address(arch.symbol_offset(&symbol)), image.file.symbol_name(&symbol))).collect();
            labels.sort_unstable_by_key(|(address, _)| *address);
            labels
        });
        let earlier = &labels[..labels.partition_point(|(at, _)| *at <= start.unwrap_or(address))];
        let Some(place) = start.or(earlier.last().map(|(at, _)| *at)) else { return false };
        let mut here = earlier.iter().rev().take_while(|(at, _)| *at == place);
        here.any(|(_, label)| spelling::compare(name, label).is_some())
            || self.map.marks_named(name.as_bytes()).any(|mark| mark.address == place)
    }

    fn by_name_and_offset(&self, symbol: Symbol) -> Result<Vec<Address>> {
        let addresses = lookup::by_offset(&self.map, &self.map_names, symbol);
        if !addresses.is_empty() || self.file.is_none() {
            return Ok(addresses);
        }
        Ok(lookup::by_offset(self.functions()?, &self.function_names, symbol))
    }

    /// The functions of this name that start where `running` less `offset` does in its page.
    fn by_start_in_page(&self, symbol: Symbol, running: Address, offset: u64, is_named: bool) -> Result<Vec<Address>> {
        let functions = self.functions()?;
        let in_page = |index: &u32| functions.functions[*index as usize].address.0 % PAGE_SIZE;
        let sorted = self.by_page_offset.get_or_init(|| {
            let mut indices: Vec<u32> = (0..functions.functions.len() as u32).collect();
            indices.sort_by_key(in_page);
            indices
        });
        let wanted = running.0.wrapping_sub(offset) % PAGE_SIZE;
        let later = sorted[sorted.partition_point(|index| in_page(index) < wanted)..].iter();
        let mut found = Vec::new();
        for index in later.take_while(|index| in_page(index) == wanted) {
            let function = &functions.functions[*index as usize];
            // A call that never returns may be the last instruction, and then its return address is the function's end.
            if offset <= function.size
                && let Some(likeness) = likeness(functions, function, symbol)
            {
                found.push((likeness, function.address + offset));
            }
        }
        let best = found.iter().map(|(likeness, _)| *likeness).max();
        let mut addresses: Vec<Address> = found.iter().filter(|it| Some(it.0) == best).map(|it| it.1).collect();
        let labels = self.map.marks_named(symbol.name.as_bytes()).filter(|mark| mark.address.0 % PAGE_SIZE == wanted);
        addresses.extend(labels.map(|mark| mark.address + offset));
        addresses.sort_unstable();
        addresses.dedup();

        let has_seen_bias = |address: &Address| self.seen_bias.get() == Some(running.since(*address));
        if !is_named && is_in_every_module(symbol.name) || addresses.len() > 1 && addresses.iter().any(has_seen_bias) {
            addresses.retain(has_seen_bias);
        } else if let [only] = addresses[..] {
            self.seen_bias.set(Some(running.since(only)));
        }
        Ok(addresses)
    }

    /// With no offset, a name and a place in a page agree too easily, so something else must bear them out: the module,
    /// the source line, or a call that returns just there.
    fn by_place_in_page(
        &self,
        frame: &Frame,
        symbol: Symbol,
        running: Address,
        is_named: bool,
    ) -> Result<Vec<Address>> {
        let functions = self.functions()?;
        let mut addresses = Vec::new();
        for function in self.function_names.functions(functions, &Pattern::exactly(&spelling::plain(symbol.name))) {
            let first = running.since(function.address) % PAGE_SIZE;
            for offset in (first..function.size + u64::from(frame.is_return)).step_by(PAGE_SIZE as usize) {
                let address = function.address + offset;
                if is_named && !symbol.may_be_inlined || self.is_borne_out(frame, address)? {
                    addresses.push(address);
                }
            }
        }
        Ok(if addresses.len() == 1 { addresses } else { Vec::new() })
    }

    fn is_borne_out(&self, frame: &Frame, address: Address) -> Result<bool> {
        let mut instruction = address;
        if frame.is_return {
            let call = self.calls(&self.map)?.and_then(|calls| calls.call_returning_to(address));
            let Some(call) = call else { return Ok(false) };
            instruction = call.address;
        }
        let Some(source) = frame.source else { return Ok(frame.is_return) };
        // A tool that lists inlined calls gives the function around them the line of the outermost call.
        let frames = self.source_frames(instruction)?;
        let mut own = frames.first().into_iter().chain(frames.last()).filter_map(|frame| frame.source.as_deref());
        Ok(own.any(|own| own.rsplit('/').next() == source.rsplit('/').next()))
    }
}

fn likeness(functions: &Document, function: &Function, symbol: Symbol) -> Option<Likeness> {
    functions.names_of(function).filter_map(|name| spelling::compare(symbol.name, name)).max()
}

/// The start-up code and the PLT have the same names in most modules, and often the same offsets too.
fn is_in_every_module(name: &str) -> bool {
    const START_UP: [&str; 7] = [
        "_init",
        "_fini",
        "_start",
        "frame_dummy",
        "register_tm_clones",
        "deregister_tm_clones",
        "__do_global_dtors_aux",
    ];
    name.ends_with("@plt") || START_UP.contains(&name)
}
