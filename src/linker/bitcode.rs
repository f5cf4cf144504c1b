//! Whether LLVM bitcode is for full or thin LTO, which decides how its objects can be captured.
//!
//! A bitcode file is a stream of bits: nested blocks of records, where a block may define abbreviations for its
//! records. Blocks have lengths and can be skipped, but the module's own records must be walked.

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
    let (mut bits, mut modules) = (Bits { data, at: 32 }, Vec::new());
    // Archives pad their members, so a few stray bytes may follow the last block.
    while bits.at + 64 < data.len() as u64 * 8 && bits.fixed(2)? == 1 {
        let (id, width, end) = bits.enter_block()?;
        if id == MODULE_BLOCK {
            modules.push(module(&mut bits, width)?);
        }
        bits.at = end;
    }
    Some(modules)
}

#[derive(Clone, Copy)]
enum Field {
    Literal(u64),
    Fixed(u64),
    Variable(u64),
    Array,
    Blob,
}

fn module(bits: &mut Bits, width: u64) -> Option<Module> {
    let (mut abbreviations, mut is_thin, mut hashed) = (Vec::new(), false, false);
    loop {
        match bits.fixed(width)? {
            0 => return Some(if is_thin { Module::Thin { hashed } } else { Module::Full }),
            1 => {
                let (id, _, end) = bits.enter_block()?;
                is_thin |= id == THIN_SUMMARY_BLOCK;
                bits.at = end;
            }
            2 => {
                abbreviations.push((0..bits.variable(5)?).map(|_| bits.field_definition()).collect::<Option<Vec<_>>>()?)
            }
            3 => {
                hashed |= bits.variable(6)? == MODULE_HASH_RECORD;
                (0..bits.variable(6)?).try_for_each(|_| bits.variable(6).map(drop))?;
            }
            id => bits.skip_record(abbreviations.get(id as usize - 4)?)?,
        }
    }
}

struct Bits<'a> {
    data: &'a [u8],
    at: u64,
}

impl Bits<'_> {
    fn fixed(&mut self, width: u64) -> Option<u64> {
        let mut value = 0;
        for bit in 0..Some(width).filter(|width| *width <= 64)? {
            value |= u64::from(self.data.get(usize::try_from(self.at / 8).ok()?)? >> (self.at % 8) & 1) << bit;
            self.at += 1;
        }
        Some(value)
    }

    fn variable(&mut self, width: u64) -> Option<u64> {
        let (payload, mut value) = (width.checked_sub(1).filter(|payload| (1..32).contains(payload))?, 0);
        for shift in (0..64).step_by(payload as usize) {
            value |= self.fixed(payload)? << shift;
            if self.fixed(1)? == 0 {
                return Some(value);
            }
        }
        None
    }

    /// The block's id, the width of its abbreviation numbers, and where it ends.
    fn enter_block(&mut self) -> Option<(u64, u64, u64)> {
        let (id, width) = (self.variable(8)?, self.variable(4)?);
        self.at = self.at.next_multiple_of(32);
        let words = self.fixed(32)?;
        Some((id, width, self.at + 32 * words))
    }

    fn field_definition(&mut self) -> Option<Field> {
        if self.fixed(1)? == 1 {
            return self.variable(8).map(Field::Literal);
        }
        match self.fixed(3)? {
            1 => self.variable(5).map(Field::Fixed),
            2 => self.variable(5).map(|width| if width == 0 { Field::Literal(0) } else { Field::Variable(width) }),
            3 => Some(Field::Array),
            4 => Some(Field::Fixed(6)),
            5 => Some(Field::Blob),
            _ => None,
        }
    }

    fn scalar(&mut self, field: Field) -> Option<u64> {
        match field {
            Field::Literal(value) => Some(value),
            Field::Fixed(width) => self.fixed(width),
            Field::Variable(width) => self.variable(width),
            Field::Array | Field::Blob => None,
        }
    }

    fn skip_record(&mut self, fields: &[Field]) -> Option<()> {
        let mut fields = fields.iter().copied();
        while let Some(field) = fields.next() {
            match field {
                Field::Array => {
                    // An element with no width would let a corrupt length spin.
                    let element =
                        fields.next().filter(|element| !matches!(element, Field::Literal(_) | Field::Fixed(0)))?;
                    (0..self.variable(6)?).try_for_each(|_| self.scalar(element).map(drop))?;
                }
                Field::Blob => {
                    let length = u32::try_from(self.variable(6)?).ok()?;
                    self.at = (self.at.next_multiple_of(32) + 8 * u64::from(length)).next_multiple_of(32);
                }
                _ => _ = self.scalar(field)?,
            }
        }
        Some(())
    }
}
