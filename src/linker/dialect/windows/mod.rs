//! The two styles of command line that make programs for Windows.
//!
//! lld speaks both: it turns MinGW's words into Microsoft's and links with those. So the two share their ways to find
//! inputs, and lld's map.

mod inputs;
mod map;
mod microsoft;
mod mingw;
mod options;

pub(super) use self::microsoft::Microsoft;
pub(super) use self::mingw::{MinGw, asks_for_pe};
pub(super) use self::options::is_telltale;
