#![no_main]

#[path = "../../tests/formats/placement.rs"]
mod placement;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| placement::feed(bytes));
