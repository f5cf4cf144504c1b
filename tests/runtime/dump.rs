//! Prints its own table with the load bias taken off, as dump.c does. It must be linked as a PIE for x86-64.

use ldmark_runtime::{Table, begin, end, load, mark, marked_asm, reserve, store};

reserve!(8 << 20);

unsafe extern "C" {
    static __ehdr_start: u8;
}

fn linked(address: impl Into<Option<usize>>) -> usize {
    address.into().map_or(0, |address| address - &raw const __ehdr_start as usize)
}

fn text(text: &std::ffi::CStr) -> &str {
    text.to_str().unwrap()
}

#[inline(always)]
fn inlined() {
    unsafe { marked_asm!("twice", ".byte 0x0f, 0x1f, 0x80", ".long 0x6bea0001") };
}

#[inline(never)]
fn copy(to: &mut u16, from: &u8) {
    unsafe { store!("put", to, load!("get", from).into()) };
}

fn main() {
    begin!("range");
    inlined();
    inlined();
    end!("range");
    mark!("valued", value = 0xfedc_ba98_7654_3210_u64);
    mark!("é sorts last", note = "100% {a|b} $0 \"q\" \\");
    let mut cell = 0;
    copy(&mut cell, std::hint::black_box(&7));
    assert_eq!(cell, 7);

    let table = Table::own();
    println!("{:?}", ldmark_runtime::tables());
    for mark in table.marks() {
        let address = linked(mark.address);
        let end = linked(mark.end);
        let value = mark.value.unwrap_or(0);
        println!("mark {address:x} {} {end:x} {value:x} {} {}", text(mark.name), text(mark.note), text(mark.function));
        assert!(table.marks_at(mark.address).any(|found| found.name == mark.name));
        assert!(table.find(text(mark.name)).any(|found| found.address == mark.address));
    }
    for call in table.calls() {
        let address = linked(call.address);
        let back = linked(call.return_address);
        let target = linked(call.target);
        println!("call {address:x} {back:x} {target:x} {}", text(call.callee));
        if let Some(pc) = call.return_address {
            assert!(ldmark_runtime::is_return_address(pc) && !ldmark_runtime::is_return_address(pc - 1));
        }
    }
    for block in table.blocks() {
        let successors: String = block.successors(table).map(|next| format!(" {:x}", linked(next))).collect();
        println!("block {:x} {} {}{successors}", linked(block.address), block.size, block.fixups);
        assert_eq!(table.block_at(block.address + block.size - 1).unwrap().address, block.address);
        assert_eq!(table.fixups_in(block.address..block.address + block.size).len(), block.fixups);
    }
    for fixup in table.fixups() {
        let address = linked(fixup.address);
        let target = linked(fixup.target);
        println!("fixup {address:x} {} {target:x} {} {}", fixup.size, text(fixup.kind), u8::from(fixup.pc_relative));
    }
    if let [first, second] = ldmark_runtime::find("twice").collect::<Vec<_>>()[..] {
        println!("found {:x} {:x}", linked(first), linked(second));
    }
}
