//! Links `ldmark` at a fixed address, for the `fixed-address` feature.
//!
//! The disassemblers' tables hold some 24,000 pointers. In a position-independent program the loader adjusts them all
//! before each link, which takes nearly as long as everything that ldmark itself does before it starts the linker.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_wanted = env::var_os("CARGO_FEATURE_FIXED_ADDRESS").is_some();
    let target = env::var("TARGET").unwrap_or_default();
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static"));
    // Other systems may refuse such a program, and a static one has other start-up files.
    if is_wanted && target.ends_with("-linux-gnu") && !is_static {
        println!("cargo::rustc-link-arg-bin=ldmark=-no-pie");
    }
}
