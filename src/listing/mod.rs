//! Symbolized disassembly.
