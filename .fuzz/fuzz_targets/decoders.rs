#![no_main]

#[path = "../../tests/formats/decoders.rs"]
mod decoders;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| decoders::feed_all(bytes));
