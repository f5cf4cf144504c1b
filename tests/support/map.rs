//! The JSON map, read as docs/formats.md describes it.

use serde::{Deserialize, Deserializer, de::Error};

use super::beacon::Place;

#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Map {
    pub output: Output,
    pub code: Vec<Span>,
    pub marks: Vec<Mark>,
    pub calls: Vec<Call>,
    pub blocks: Vec<Block>,
    pub fixups: Vec<Fixup>,
    pub functions: Vec<Span>,
    pub sections: Vec<Span>,
    pub data: Vec<Span>,
    pub uncovered: Vec<Span>,
    pub coverage: Coverage,
}

impl Map {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        let value = serde_json::from_str(json).expect("the map is JSON");
        super::schema::assert_valid(&value);
        serde_json::from_value(value).expect("the map follows the documented format")
    }

    /// What a compact table keeps.
    pub fn without_names(mut self) -> Map {
        let mut names = vec![&mut self.output.build_id, &mut self.output.path, &mut self.output.linker];
        for mark in &mut self.marks {
            names.extend([&mut mark.function, &mut mark.object, &mut mark.section]);
            names.push(&mut mark.source);
        }
        for call in &mut self.calls {
            names.extend([&mut call.function, &mut call.callee, &mut call.class]);
        }
        for span in self.functions.iter_mut().chain(&mut self.sections).chain(&mut self.code) {
            names.extend([&mut span.name, &mut span.object, &mut span.section]);
        }
        names.extend(self.blocks.iter_mut().map(|block| &mut block.function));
        names.extend(self.fixups.iter_mut().map(|fixup| &mut fixup.symbol));
        for name in names {
            name.clear();
        }
        self
    }

    /// What a compact table holds of this map.
    pub fn compacted(self) -> Map {
        let mut map = self.without_names();
        for mark in &mut map.marks {
            mark.instruction.clear();
        }
        for fixup in &mut map.fixups {
            fixup.addend = 0;
        }
        map
    }

    pub fn marks_named(&self, name: &str) -> Vec<&Mark> {
        self.marks.iter().filter(|mark| mark.name == name).collect()
    }

    /// The live copies of a mark.
    pub fn live(&self, name: &str) -> Vec<&Mark> {
        self.marks.iter().filter(|mark| mark.name == name && mark.status == "live").collect()
    }

    /// The mark's one live copy.
    #[track_caller]
    pub fn only(&self, name: &str) -> &Mark {
        let live = self.live(name);
        assert!(live.len() == 1, "expected one live {name} in {:#?}", self.marks);
        live[0]
    }

    /// The addresses that the map gives for a mark, in order.
    pub fn addresses(&self, name: &str) -> Vec<u64> {
        self.marks_named(name).iter().filter_map(|mark| mark.address).collect()
    }

    #[track_caller]
    pub fn assert_discarded(&self, name: &str) {
        let marks = self.marks_named(name);
        let discarded = marks.iter().all(|mark| mark.status == "discarded" && mark.address.is_none());
        assert!(discarded && !marks.is_empty(), "expected {name} to be discarded in {:#?}", self.marks);
    }
}

#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Output {
    pub path: String,
    pub arch: String,
    pub kind: String,
    pub build_id: String,
    pub code_hash: String,
    pub linker: String,
}

#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Mark {
    pub name: String,
    pub status: String,
    pub folded: bool,
    #[serde(deserialize_with = "some_hex")]
    pub address: Option<u64>,
    #[serde(deserialize_with = "some_hex")]
    pub file_offset: Option<u64>,
    #[serde(deserialize_with = "some_hex")]
    pub load_address: Option<u64>,
    pub size: Option<u64>,
    pub instruction: String,
    #[serde(deserialize_with = "some_hex")]
    pub end: Option<u64>,
    pub function: String,
    pub object: String,
    pub section: String,
    #[serde(deserialize_with = "some_hex")]
    pub offset: Option<u64>,
    #[serde(deserialize_with = "some_hex")]
    pub value: Option<u64>,
    pub note: String,
    pub source: String,
    pub origin: String,
    pub reason: String,
}

impl Mark {
    pub fn place(&self) -> Option<Place> {
        Some(Place { address: self.address?, file_offset: self.file_offset? })
    }
}

#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Call {
    #[serde(deserialize_with = "hex")]
    pub address: u64,
    pub size: u64,
    pub kind: String,
    #[serde(deserialize_with = "some_hex")]
    pub return_address: Option<u64>,
    pub tail: bool,
    #[serde(deserialize_with = "some_hex")]
    pub target: Option<u64>,
    pub callee: String,
    pub function: String,
    pub dispatch: String,
    pub slot: Option<u64>,
    pub class: String,
}

#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Block {
    #[serde(deserialize_with = "hex")]
    pub address: u64,
    pub size: u64,
    pub fixups: usize,
    #[serde(deserialize_with = "hex_list")]
    pub successors: Vec<u64>,
    pub function: String,
    pub origin: String,
    pub id: Option<u64>,
    pub open: bool,
    pub landing_pad: bool,
}

#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Fixup {
    #[serde(deserialize_with = "hex")]
    pub address: u64,
    pub size: u64,
    pub r#type: String,
    pub encoding: String,
    pub pc_relative: bool,
    #[serde(deserialize_with = "some_hex")]
    pub target: Option<u64>,
    pub symbol: String,
    pub addend: i64,
    pub part: String,
    pub via_got: bool,
    pub origin: String,
    pub relaxed: bool,
}

/// A row of `code`, `functions`, `sections`, `data` or `uncovered`.
#[derive(Deserialize, Default, PartialEq, Debug)]
#[serde(default)]
pub struct Span {
    #[serde(deserialize_with = "hex")]
    pub address: u64,
    pub size: u64,
    pub name: String,
    pub object: String,
    pub section: String,
    pub reason: String,
    pub address_taken: bool,
    pub align: Option<u64>,
}

impl Span {
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

#[derive(Deserialize, Default, PartialEq, Debug)]
pub struct Coverage {
    pub code: u64,
    pub data: u64,
    pub padding: u64,
    pub stubs: u64,
}

fn parse_hex<E: Error>(text: &str) -> Result<u64, E> {
    let number = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.ok_or_else(|| E::custom(format!("{text:?} is not 0x and hex digits")))
}

fn hex<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    parse_hex(&String::deserialize(input)?)
}

fn some_hex<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    hex(input).map(Some)
}

fn hex_list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u64>, D::Error> {
    Vec::<String>::deserialize(input)?.iter().map(|text| parse_hex(text)).collect()
}
