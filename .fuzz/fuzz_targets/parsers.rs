#![no_main]

#[path = "../../tests/formats/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| parsers::feed_all(bytes));
