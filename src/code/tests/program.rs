//! Turns a listing of bytes into an object, and the model of that object back into the listing's labels.
//!
//! ```text
//! f:       83 ff 02            # a function, which lasts until the next
//!          0f 87 rel32=.Lout   # a relocated field: rel8, rel32, abs32, abs64, or from32 for a distance from a table
//! .Lout:   c3                  # a label, which the model is not told of
//!          d65f03c0            # eight digits are a little-endian word
//!          @275=.Ltable        # a relocation of this type on what follows
//! .rodata                      # the rest is data
//! ```
//!
//! A name that starts with `?` ends the function before it, and starts none. One that is never defined is an import.

use std::collections::BTreeMap;
use std::ops::Range;

use object::write::{self, Relocation, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SymbolFlags, SymbolKind, SymbolScope, elf};

use crate::code::sources::{FIRST_OBJECT_ADDRESS, ObjectSource};
use crate::code::{Graph, Model, end_blocks_at_calls_that_never_return};
use crate::format::{Address, Binary};
use crate::inputs::Object;
use crate::map::Block;

pub struct Program {
    labels: BTreeMap<String, Address>,
    graph: Graph,
    tail_calls: Vec<Address>,
    data: Vec<Range<Address>>,
    uncovered: Vec<Range<Address>>,
}

impl Program {
    pub fn x86(listing: &str) -> Program {
        Program::new(Architecture::X86_64, listing)
    }

    pub fn aarch64(listing: &str) -> Program {
        Program::new(Architecture::Aarch64, listing)
    }

    pub fn arm(listing: &str) -> Program {
        Program::new(Architecture::Arm, listing)
    }

    fn new(architecture: Architecture, listing: &str) -> Program {
        let assembly = Assembly::of(listing);
        let bytes = assembly.object(architecture);
        let object = Object::new(Binary::parse(&bytes).unwrap()).unwrap();
        let source = ObjectSource::new(&object, FIRST_OBJECT_ADDRESS).unwrap();
        let model = Model::together(&source, source.regions().unwrap()).remove(0);
        let mut graph = model.graph();
        end_blocks_at_calls_that_never_return(vec![&mut graph], &source);
        let mut tail_calls = Vec::new();
        for function in &model.functions {
            model.for_each_call(function, |call| tail_calls.extend(call.is_tail.then_some(call.address)));
        }
        let in_code = assembly.labels.iter().filter(|label| label.section == CODE);
        let labels = in_code.map(|label| (label.name.clone(), model.region.code.address + label.offset)).collect();
        Program { labels, graph, tail_calls, data: model.data.clone(), uncovered: model.uncovered.clone() }
    }

    /// The labels at these addresses, in the order of the addresses. One with no label is shown as a number.
    fn names(&self, addresses: impl IntoIterator<Item = Address>) -> String {
        let mut addresses: Vec<Address> = addresses.into_iter().collect();
        addresses.sort();
        let name = |address: &Address| match self.labels.iter().find(|(_, own)| *own == address) {
            Some((name, _)) => name.clone(),
            None => address.to_string(),
        };
        addresses.iter().map(name).collect::<Vec<_>>().join(" ")
    }

    fn block(&self, label: &str) -> Option<&Block> {
        let address = self.labels[label];
        self.graph.blocks.iter().find(|block| address.since(block.address) < block.size.into())
    }

    /// The successors of the block that holds a label, and then `open` if it is.
    pub fn after(&self, label: &str) -> String {
        let Some(block) = self.block(label) else { return "no block".into() };
        let successors = self.names(self.graph.successors_of(block).iter().copied());
        let open = if self.graph.open_blocks.contains(&block.address) { " open" } else { "" };
        format!("{successors}{open}").trim().into()
    }

    pub fn block_starts(&self) -> String {
        self.names(self.graph.blocks.iter().map(|block| block.address))
    }

    pub fn tail_calls(&self) -> String {
        self.names(self.tail_calls.iter().copied())
    }

    /// The start and the end of each range.
    pub fn data(&self) -> String {
        self.names(self.data.iter().flat_map(|range| [range.start, range.end]))
    }

    pub fn uncovered(&self) -> String {
        self.names(self.uncovered.iter().flat_map(|range| [range.start, range.end]))
    }
}

const CODE: usize = 0;
const DATA: usize = 1;

struct Label {
    name: String,
    section: usize,
    offset: u64,
}

struct Field {
    target: Label,
    kind: elf::RelocationType,
    addend: i64,
}

#[derive(Default)]
struct Assembly {
    sections: [Vec<u8>; 2],
    labels: Vec<Label>,
    /// Each has the name of its target, and its own place.
    fields: Vec<Field>,
}

impl Assembly {
    fn of(listing: &str) -> Assembly {
        let mut assembly = Assembly::default();
        let mut section = CODE;
        for word in listing.lines().flat_map(|line| line.split('#').next().unwrap().split_whitespace()) {
            let bytes = &mut assembly.sections[section];
            let offset = bytes.len() as u64;
            if word == ".rodata" {
                section = DATA;
            } else if let Some(name) = word.strip_suffix(':') {
                assembly.labels.push(Label { name: name.into(), section, offset });
            } else if let Some((form, name)) = word.split_once('=') {
                let since_table = assembly.labels.last().map_or(0, |table| offset.wrapping_sub(table.offset));
                let (kind, size, addend) = match form {
                    "rel8" => (elf::R_X86_64_PC8, 1, -1),
                    "rel32" => (elf::R_X86_64_PC32, 4, -4),
                    "from32" => (elf::R_X86_64_PC32, 4, since_table as i64),
                    "abs32" => (elf::R_X86_64_32S, 4, 0),
                    "abs64" => (elf::R_X86_64_64, 8, 0),
                    _ => (elf::RelocationType(form[1..].parse().unwrap()), 0, 0),
                };
                assembly.fields.push(Field { target: Label { name: name.into(), section, offset }, kind, addend });
                bytes.resize(bytes.len() + size, 0);
            } else {
                bytes.extend(&u32::from_str_radix(word, 16).unwrap().to_le_bytes()[..word.len() / 2]);
            }
        }
        assembly
    }

    fn object(&self, architecture: Architecture) -> Vec<u8> {
        let mut file = write::Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
        let sections = [StandardSection::Text, StandardSection::ReadOnlyData].map(|kind| file.section_id(kind));
        for (section, bytes) in sections.iter().zip(&self.sections) {
            file.append_section_data(*section, bytes, 4);
        }
        let starts: Vec<&Label> = self.labels.iter().filter(|label| !label.name.starts_with(".L")).collect();
        for (index, start) in starts.iter().enumerate().filter(|(_, start)| !start.name.starts_with('?')) {
            let end = starts.get(index + 1).map_or(self.sections[CODE].len() as u64, |next| next.offset);
            let section = SymbolSection::Section(sections[CODE]);
            file.add_symbol(function(&start.name, start.offset..end, section));
        }
        for Field { target: place, kind, addend } in &self.fields {
            let (symbol, offset) = match self.labels.iter().find(|label| label.name == place.name) {
                Some(label) => (file.section_symbol(sections[label.section]), label.offset as i64),
                None => (file.add_symbol(function(&place.name, 0..0, SymbolSection::Undefined)), 0),
            };
            let flags = RelocationFlags::Elf { r_type: *kind };
            let relocation = Relocation { offset: place.offset, symbol, addend: offset + addend, flags };
            file.add_relocation(sections[place.section], relocation).unwrap();
        }
        file.write().unwrap()
    }
}

fn function(name: &str, range: Range<u64>, section: SymbolSection) -> Symbol {
    Symbol {
        name: name.into(),
        value: range.start,
        size: range.end - range.start,
        kind: SymbolKind::Text,
        scope: SymbolScope::Dynamic,
        weak: name.starts_with("weak"),
        section,
        flags: SymbolFlags::None,
    }
}
