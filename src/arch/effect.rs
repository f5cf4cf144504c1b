//! What an instruction does to memory and to registers.

/// A general register, by the number that its CPU encodes it with.
pub type Register = u8;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueSource {
    /// A register plus a constant.
    Register(Register, i64),
    /// The pointer stored at a register plus a constant.
    Memory(Register, i64),
}

/// What one instruction does to memory and to the general registers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    pub loads: bool,
    pub stores: bool,
    /// The register that the accessed address is based on.
    pub base: Option<Register>,
    /// A bit for each register written.
    pub writes: u32,
    /// The value that is written to the one register in `writes`, or branched to, when it is this simple.
    pub source: Option<ValueSource>,
}
