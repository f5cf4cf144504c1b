//! Reading the fields of instructions.

pub fn sign_extend(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}

/// Bits `high` down to `low` of an instruction word.
pub fn bits(word: u32, high: u32, low: u32) -> u32 {
    word >> low & (u32::MAX >> (31 - (high - low)))
}

pub fn word_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn half_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

pub fn bit(word: u32, index: u32) -> bool {
    word >> index & 1 == 1
}

/// Bits `high` down to `low`, as a signed number.
pub fn signed_bits(word: u32, high: u32, low: u32) -> i64 {
    sign_extend(bits(word, high, low).into(), high - low + 1)
}
