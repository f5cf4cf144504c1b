//! Whether LLVM bitcode is for full or thin LTO, which decides how its objects can be captured.
//!
//! A bitcode file is a stream of bits: nested blocks of records, where a block may define abbreviations for its
//! records. Blocks have lengths and can be skipped, but the module's own records must be walked.

/// Every entry of a block starts with one of these numbers. A higher one picks an abbreviation.
const END_BLOCK: u64 = 0;
const ENTER_BLOCK: u64 = 1;
const DEFINE_ABBREVIATION: u64 = 2;
const PLAIN_RECORD: u64 = 3;
const FIRST_ABBREVIATION: u64 = 4;

const MAGIC_BITS: u64 = 32;
/// How many bits an entry's number has outside any block.
const TOP_LEVEL_WIDTH: u64 = 2;

const MODULE_BLOCK: u64 = 8;
const THIN_SUMMARY_BLOCK: u64 = 20;
const MODULE_HASH_RECORD: u64 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Full,
    /// Only a module with a hash goes into the ThinLTO cache.
    Thin {
        hashed: bool,
    },
}

/// The file's modules; a split LTO unit has one of each kind. `None` if it is malformed.
pub fn modules(data: &[u8]) -> Option<Vec<Module>> {
    let data = crate::format::bitcode_in(data)?;
    let mut bits = Bitstream { data, at: MAGIC_BITS };
    let mut modules = Vec::new();
    // Archives pad their members, so a few stray bytes may follow the last block.
    while bits.at + 64 < data.len() as u64 * 8 && bits.fixed(TOP_LEVEL_WIDTH)? == ENTER_BLOCK {
        let block = bits.block_header()?;
        if block.id == MODULE_BLOCK {
            modules.push(read_module(&mut bits, block.entry_width)?);
        }
        bits.at = block.end;
    }
    Some(modules)
}

/// Whether the bitcode may have debugging information, which it lists under a fixed name. The name's bytes can start at
/// any bit, so all but the first are sought at each of the eight.
pub fn may_have_debug_info(data: &[u8]) -> bool {
    const NAME: &[u8] = b"llvm.dbg.cu";
    (0..8).any(|shift| {
        let pairs = NAME.windows(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]]));
        let shifted: Vec<u8> = pairs.map(|pair| (pair << shift >> 8) as u8).collect();
        memchr::memmem::find(data, &shifted).is_some()
    })
}

fn read_module(bits: &mut Bitstream, entry_width: u64) -> Option<Module> {
    let mut abbreviations = Vec::new();
    let mut is_thin = false;
    let mut hashed = false;
    loop {
        match bits.fixed(entry_width)? {
            END_BLOCK => return Some(if is_thin { Module::Thin { hashed } } else { Module::Full }),
            ENTER_BLOCK => {
                let block = bits.block_header()?;
                is_thin |= block.id == THIN_SUMMARY_BLOCK;
                bits.at = block.end;
            }
            DEFINE_ABBREVIATION => abbreviations.push(bits.abbreviation()?),
            PLAIN_RECORD => {
                hashed |= bits.variable(6)? == MODULE_HASH_RECORD;
                bits.skip_array(FieldEncoding::Variable(6))?;
            }
            number => bits.skip_record(abbreviations.get((number - FIRST_ABBREVIATION) as usize)?)?,
        }
    }
}

struct BlockHeader {
    id: u64,
    /// How many bits the number of each entry has.
    entry_width: u64,
    /// In bits, from the start of the file.
    end: u64,
}

/// One field of an abbreviation.
#[derive(Clone, Copy)]
enum FieldEncoding {
    /// The value is in the abbreviation, and takes no bits in the record.
    Literal,
    Fixed(u64),
    Variable(u64),
    /// The next field gives the encoding of its elements.
    Array,
    Blob,
}

struct Bitstream<'a> {
    data: &'a [u8],
    at: u64,
}

impl Bitstream<'_> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        if width > 64 {
            return None;
        }
        let mut value = 0;
        for position in 0..width {
            let byte = self.data.get(usize::try_from(self.at / 8).ok()?)?;
            value |= u64::from((byte >> (self.at % 8)) & 1) << position;
            self.at += 1;
        }
        Some(value)
    }

    /// A number in chunks of `width` bits. The top bit of each says whether another follows.
    fn variable(&mut self, width: u64) -> Option<u64> {
        if !(2..=32).contains(&width) {
            return None;
        }
        let payload = width - 1;
        let mut value = 0;
        for shift in (0..64).step_by(payload as usize) {
            value |= self.fixed(payload)? << shift;
            if self.fixed(1)? == 0 {
                return Some(value);
            }
        }
        None
    }

    fn block_header(&mut self) -> Option<BlockHeader> {
        let id = self.variable(8)?;
        let entry_width = self.variable(4)?;
        self.at = self.at.next_multiple_of(32);
        let words = self.fixed(32)?;
        Some(BlockHeader { id, entry_width, end: self.at + 32 * words })
    }

    fn abbreviation(&mut self) -> Option<Vec<FieldEncoding>> {
        let mut fields = Vec::new();
        for _ in 0..self.variable(5)? {
            fields.push(self.field_encoding()?);
        }
        Some(fields)
    }

    fn field_encoding(&mut self) -> Option<FieldEncoding> {
        let is_literal = self.fixed(1)? == 1;
        if is_literal {
            self.variable(8)?;
            return Some(FieldEncoding::Literal);
        }
        let encoding = match self.fixed(3)? {
            1 => FieldEncoding::Fixed(self.variable(5)?),
            2 => FieldEncoding::Variable(self.variable(5)?),
            3 => FieldEncoding::Array,
            4 => FieldEncoding::Fixed(6),
            5 => FieldEncoding::Blob,
            _ => return None,
        };
        match encoding {
            FieldEncoding::Fixed(0) | FieldEncoding::Variable(0) => Some(FieldEncoding::Literal),
            _ => Some(encoding),
        }
    }

    fn skip_record(&mut self, fields: &[FieldEncoding]) -> Option<()> {
        let mut fields = fields.iter().copied();
        while let Some(field) = fields.next() {
            match field {
                FieldEncoding::Literal => {}
                FieldEncoding::Array => self.skip_array(fields.next()?)?,
                FieldEncoding::Blob => {
                    let length = u32::try_from(self.variable(6)?).ok()?;
                    self.at = (self.at.next_multiple_of(32) + 8 * u64::from(length)).next_multiple_of(32);
                }
                FieldEncoding::Fixed(_) | FieldEncoding::Variable(_) => self.skip_number(field)?,
            }
        }
        Some(())
    }

    fn skip_array(&mut self, element: FieldEncoding) -> Option<()> {
        for _ in 0..self.variable(6)? {
            self.skip_number(element)?;
        }
        Some(())
    }

    /// Fails for a literal too: as an array's element it would take no bits, and let a corrupt length spin.
    fn skip_number(&mut self, encoding: FieldEncoding) -> Option<()> {
        match encoding {
            FieldEncoding::Fixed(width) => self.fixed(width)?,
            FieldEncoding::Variable(width) => self.variable(width)?,
            FieldEncoding::Literal | FieldEncoding::Array | FieldEncoding::Blob => return None,
        };
        Some(())
    }
}
