//! The compact form of the embedded table, small enough to ship.
//!
//! The full form spends 32 bytes on a call. Yet nearly every call is like many others (five bytes long, direct), lies a
//! short way after the one before, and has its target written in the instruction itself. So the compact form keeps each
//! distinct record once, as a *template*, and for each call only two small numbers:
//!
//! ```text
//! 0x1164  call 0x1030      template 0, 17 bytes after the last      template 0: size 5, direct,
//! 0x1170  call 0x1139      template 0, 12 bytes after the last        target = address + 5 + the 32 bits at +1
//! 0x1180  call *%rax       template 1, 16 bytes after the last      template 1: size 2, indirect
//! ```
//!
//! That is about ten bits a call. The numbers have no fixed width (`bits`), so an index gives the address and the bit at
//! which every 64th record starts. A search goes through the index, and then decodes one group. A template's `Rule` says
//! where its target comes from. It is tried on each record when the table is made, so no CPU needs to be understood:
//! a target that no rule finds in the code is spelled out.
//!
//! All else is as in the full form, without the names of anything but marks. `docs/formats.md` has the layout.

mod bits;
mod layout;
mod pack;
mod rule;
mod unpack;

pub(crate) use self::layout::header;
pub use self::pack::encode;
pub use self::unpack::expand;
