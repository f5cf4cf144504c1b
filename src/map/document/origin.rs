//! Who filled a fixup's operand in.

/// A fixup's flags, of which it has at most one.
pub(super) const BY_ASSEMBLER: u8 = 4;
pub(super) const BY_LINKER: u8 = 32;
pub(super) const DECODED: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The linker, as an input's relocation told it to.
    Relocation,
    Assembler,
    /// The linker, in something that it made itself: a GOT, a PLT, a thunk, or one of the loader's tables.
    Linker,
    /// Unknown, since the fixup was read from linked code that has no map.
    Decoded,
}

/// Each origin with its name and its flag.
const ORIGINS: [(Origin, &str, u8); 4] = [
    (Origin::Relocation, "relocation", 0),
    (Origin::Assembler, "assembler", BY_ASSEMBLER),
    (Origin::Linker, "linker", BY_LINKER),
    (Origin::Decoded, "decoded", DECODED),
];

impl Origin {
    pub(in crate::map) fn from_flags(flags: u8) -> Origin {
        let known = ORIGINS.iter().find(|(_, _, flag)| flags & flag != 0);
        known.map_or(Origin::Relocation, |(origin, ..)| *origin)
    }

    pub(in crate::map) fn from_name(name: &str) -> Origin {
        let known = ORIGINS.iter().find(|(_, known_name, _)| *known_name == name);
        known.map_or(Origin::Relocation, |(origin, ..)| *origin)
    }

    pub fn name(self) -> &'static str {
        let (_, name, _) = ORIGINS[self as usize];
        name
    }

    /// What a fixup with this origin has in its flags.
    pub fn flag(self) -> u8 {
        let (_, _, flag) = ORIGINS[self as usize];
        flag
    }
}
