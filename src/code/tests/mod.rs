//! One small test for each rule of the model, on bytes that are written out here. None needs a compiler.

mod code_or_data;
mod exits;
mod jumps;
mod never_returning;
mod program;
