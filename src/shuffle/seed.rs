//! The seed, and the random numbers that follow from it.

use std::fmt;

use anyhow::{Result, anyhow, ensure};

/// Any text. One that ldmark draws has 128 bits.
#[derive(Clone)]
pub struct Seed(String);

impl Seed {
    pub fn parse(text: &str) -> Result<Seed> {
        // An unset variable in a script would otherwise give every machine the same layout.
        ensure!(!text.trim().is_empty(), "the seed is empty; leave out --seed to have one drawn");
        Ok(Seed(text.to_owned()))
    }

    pub fn from_the_system() -> Result<Seed> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
        Ok(Seed(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    /// With the `program`'s hash mixed in, one program's layout says nothing of another's under the same seed.
    pub(super) fn generator(&self, program: &[u8]) -> Random {
        let mut hasher = blake3::Hasher::new_derive_key("ldmark shuffle layout 1");
        hasher.update(program).update(b"\0").update(self.0.as_bytes());
        Random { stream: hasher.finalize_xof(), block: [0; 128], used: 128 }
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// BLAKE3's stream. The way from it to an order is spelled out here, since a crate's may change with its version, and a
/// client's seed must give the same layout on the vendor's machine.
pub(super) struct Random {
    stream: blake3::OutputReader,
    block: [u64; 128],
    used: usize,
}

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        let mask = (limit as u64).next_power_of_two() - 1;
        // More than half of the draws are below the limit.
        loop {
            if self.used == self.block.len() {
                self.stream.fill(bytemuck::cast_slice_mut(&mut self.block));
                self.used = 0;
            }
            let number = self.block[self.used] & mask;
            self.used += 1;
            if number < limit as u64 {
                return number as usize;
            }
        }
    }

    /// Calls `swap` with pairs of positions, so that `count` things end up in each order equally often.
    pub fn permute(&mut self, count: usize, mut swap: impl FnMut(usize, usize)) {
        for last in (1..count).rev() {
            swap(last, self.below(last + 1));
        }
    }
}
