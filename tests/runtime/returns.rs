//! Checks real returns and false ones, and prints its functions with the load bias taken off.

use ldmark_runtime::{Table, may_return};

#[derive(Default)]
#[repr(C)]
struct Places {
    from: usize,
    to: usize,
}

unsafe extern "C" {
    static __ehdr_start: u8;
    safe fn call_leaf(places: &mut Places);
    safe fn pointed() -> Places;
    safe fn split(is_rare: i32) -> usize;
}

fn main() {
    let table = Table::own();
    let mut leaf = Places::default();
    call_leaf(&mut leaf);
    let pointed = std::hint::black_box(pointed as extern "C" fn() -> Places)();
    let elsewhere = &raw const leaf as usize;
    assert!(table.has_returns() && may_return(leaf.from, leaf.to) && may_return(pointed.from, pointed.to));
    assert!(!may_return(leaf.from, pointed.to) && !may_return(pointed.from, leaf.to));
    assert!(!may_return(leaf.from, elsewhere) && may_return(pointed.from, elsewhere));
    assert!(!may_return(elsewhere, leaf.to) && !may_return(pointed.from, pointed.to + 1));

    let in_cold_part = split(1);
    let function = table.function_at(in_cold_part).unwrap();
    assert!(function.address == split as *const () as usize && function.parts == 2);
    assert!(in_cold_part.wrapping_sub(function.address) >= function.size && function.total_size > function.size);
    assert!(table.function_at(elsewhere).is_none());
    for function in table.functions().filter(|function| function.size > 0) {
        println!("{:x} {}", function.address - &raw const __ehdr_start as usize, function.size);
    }
}
