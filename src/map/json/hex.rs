//! Numbers as `{:#x}` prints them, several times faster. A large map or listing holds millions.

const PAIRS: [[u8; 2]; 256] = {
    let digits = b"0123456789abcdef";
    let mut pairs = [[0; 2]; 256];
    let mut byte = 0;
    while byte < pairs.len() {
        pairs[byte] = [digits[byte / 16], digits[byte % 16]];
        byte += 1;
    }
    pairs
};

/// How many bytes [`append`] adds.
#[cfg(feature = "programs")]
pub fn width(number: u64) -> usize {
    "0x".len() + 1 + (number | 1).ilog2() as usize / 4
}

#[inline]
pub fn append(text: &mut Vec<u8>, number: u64) {
    let leading_zeros = (number | 1).leading_zeros() as usize / 4;
    let digits = (number << (4 * leading_zeros)).to_be_bytes().map(|byte| PAIRS[usize::from(byte)]);
    text.extend_from_slice(b"0x");
    // A copy of a fixed size needs no call.
    text.extend_from_slice(digits.as_flattened());
    text.truncate(text.len() - leading_zeros);
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_as_the_standard_library_prints_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for number in (0..64).map(|shift| random.u64(..) >> shift).chain([0, 0x10, u64::MAX]) {
            let mut text = b"at ".to_vec();
            super::append(&mut text, number);
            assert_eq!(text, format!("at {number:#x}").as_bytes());
            #[cfg(feature = "programs")]
            assert_eq!(super::width(number), format!("{number:#x}").len());
        }
    }
}
