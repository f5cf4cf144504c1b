//! Maps in the formats of other tools.
//!
//! Names and notes come from whoever wrote the objects, and each of these formats can make its reader do things. So
//! every writer has one function through which all such text passes.

pub mod csv;
pub mod dot;
pub mod gdb;
pub mod uprobe;
