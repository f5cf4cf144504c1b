//! Gives one input, as code, to the decoder and the printer of every instruction set. The fuzzer and the tests share it.

use ldmark::arch::text::Syntax;
use ldmark::arch::{self, Code};
use ldmark::format::{Address, Binary};

/// `e_machine` and the class (1 for 32 bits, 2 for 64) of each CPU that ldmark decodes.
const CPUS: [(u8, u8); 6] = [(62, 2), (3, 1), (183, 2), (40, 1), (243, 2), (243, 1)];

/// Panics if a decoder does, or if its instructions do not tile the bytes.
pub fn feed_all(bytes: &[u8]) {
    for (machine, class) in CPUS {
        let mut header = [0; 64];
        header[..7].copy_from_slice(&[0x7f, b'E', b'L', b'F', class, 1, 1]);
        header[18] = machine;
        let decoder = arch::of(&Binary::parse(&header).unwrap()).decoder().unwrap();
        let mut printer = decoder.printer(Syntax::default());
        for set in decoder.conventions().instruction_sets {
            let code = Code::new(bytes, Address(0x1000)).in_set(*set);
            let mut end = code.address;
            for instruction in decoder.instructions(code) {
                assert!(instruction.address == end && instruction.size > 0, "{instruction:?} on machine {machine}");
                end = instruction.end();
                decoder.effect(code.of(&instruction));
                decoder.steps(code.of(&instruction), &mut Vec::new());
                printer.print(code.of(&instruction), &[], &mut String::new());
            }
            assert_eq!(end, code.range().end, "on machine {machine}");
        }
    }
}
