//! Numbers that take fewer bits the smaller they are.
//!
//! A code has an *order* `k`. A number below `2^k` is a one, and then `k` bits. Any other is a zero for each bit that it
//! has beyond `k`, and then all its bits, from the leading one down. With order 2:
//!
//! ```text
//! 0 = 100    3 = 111    4 = 0100    7 = 0111    8 = 001000
//! ```
//!
//! Bits fill a byte from its lowest.

/// More would only suit numbers that hardly occur.
pub const HIGHEST_ORDER: u8 = 24;

fn width_of(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// The order that spends the fewest bits on these numbers.
pub fn best_order(numbers: impl Iterator<Item = u64>) -> u8 {
    let mut count_by_width = [0_u64; 65];
    for number in numbers {
        count_by_width[width_of(number) as usize] += 1;
    }
    (0..=HIGHEST_ORDER).min_by_key(|order| total_bits(&count_by_width, u64::from(*order))).unwrap_or_default()
}

fn total_bits(count_by_width: &[u64], order: u64) -> u64 {
    let mut total = 0;
    for (width, count) in (0..).zip(count_by_width) {
        total += count * if width <= order { 1 + order } else { 2 * width - order };
    }
    total
}

/// Folds a distance in either direction into a small number: 0, -1, 1, -2 become 0, 1, 2, 3.
pub fn zigzag(distance: i64) -> u64 {
    ((distance << 1) ^ (distance >> 63)) as u64
}

pub fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[derive(Default)]
pub struct BitWriter {
    pub bytes: Vec<u8>,
    pub position: usize,
}

impl BitWriter {
    pub fn number(&mut self, number: u64, order: u8) {
        let mut width = width_of(number);
        if width <= order.into() {
            self.bit(true);
            width = order.into();
        }
        for _ in order.into()..width {
            self.bit(false);
        }
        for place in (0..width).rev() {
            self.bit((number >> place) & 1 != 0);
        }
    }

    fn bit(&mut self, is_set: bool) {
        self.bytes.resize(self.position / 8 + 1, 0);
        self.bytes[self.position / 8] |= u8::from(is_set) << (self.position % 8);
        self.position += 1;
    }
}

pub struct BitReader<'a> {
    pub bytes: &'a [u8],
    pub position: usize,
}

impl BitReader<'_> {
    /// `None` at the end of the bytes.
    pub fn number(&mut self, order: u8) -> Option<u64> {
        let mut zeros = 0;
        while self.bit()? == 0 {
            zeros += 1;
        }
        let mut number = u64::from(zeros > 0);
        for _ in 0..usize::from(order) + zeros - usize::from(zeros > 0) {
            number = (number << 1) | self.bit()?;
        }
        Some(number)
    }

    fn bit(&mut self) -> Option<u64> {
        let bit = (self.bytes.get(self.position / 8)? >> (self.position % 8)) & 1;
        self.position += 1;
        Some(bit.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_codes_are_the_documented_ones() {
        for (number, code) in [(0, "100"), (3, "111"), (4, "0100"), (7, "0111"), (8, "001000")] {
            let mut writer = BitWriter::default();
            writer.number(number, 2);
            let written: String = format!("{:08b}", writer.bytes[0]).chars().rev().take(writer.position).collect();
            assert_eq!(written, code);
        }
    }

    #[test]
    fn extreme_numbers_read_back() {
        for order in [0, 1, HIGHEST_ORDER] {
            for distance in [0, 1, -1, 1 << 31, i64::MAX, i64::MIN] {
                let mut writer = BitWriter::default();
                writer.number(zigzag(distance), order);
                let mut reader = BitReader { bytes: &writer.bytes, position: 0 };
                assert_eq!(reader.number(order).map(from_zigzag), Some(distance));
                assert_eq!(reader.position, writer.position);
            }
        }
    }
}
