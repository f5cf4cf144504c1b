//! The oracle for addresses: finds the instructions of `beacon.h` in a linked file by their bytes.

use goblin::elf::{Elf, program_header::PT_LOAD};

use super::{Cpu, Map, Scratch};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub struct Place {
    pub address: u64,
    pub file_offset: u64,
}

pub fn encoding(cpu: Cpu, number: u32) -> Vec<u8> {
    assert!(number < 4096, "a beacon holds 12 bits");
    match cpu {
        Cpu::X86_64 | Cpu::I386 => [&[0x0f, 0x1f, 0x80][..], &(0x6bea_0000 + number).to_le_bytes()].concat(),
        Cpu::Aarch64 => (0xf2e0_001f | (0xb000 + number) << 5).to_le_bytes().into(),
        Cpu::Riscv64 => (0x6b00_0037 | number << 12).to_le_bytes().into(),
        Cpu::Arm => (0xe34b_c000 | number).to_le_bytes().into(),
        Cpu::Thumb => {
            let high = number >> 11;
            let middle = number >> 8 & 7;
            let low = number & 0xff;
            (0x0c00_f2cb | high << 10 | middle << 28 | low << 16).to_le_bytes().into()
        }
        Cpu::Powerpc64 => (0x2b0d_b000 | number).to_be_bytes().into(),
        Cpu::S390x => [&[0xc0, 0x04][..], &(0x6bea_0000 + number).to_be_bytes()].concat(),
    }
}

/// Every copy of a beacon in the executable segments of `file`, in order.
pub fn find(file: &[u8], cpu: Cpu, number: u32) -> Vec<Place> {
    let header = Elf::parse_header(file).expect("the output is ELF");
    let context = goblin::container::Ctx::new(header.container().unwrap(), header.endianness().unwrap());
    let segments = goblin::elf::ProgramHeader::parse(file, header.e_phoff as usize, header.e_phnum.into(), context);
    let needle = encoding(cpu, number);
    let mut places = Vec::new();
    for segment in segments.unwrap().iter().filter(|segment| segment.p_type == PT_LOAD && segment.is_executable()) {
        for hit in memchr::memmem::find_iter(&file[segment.file_range()], &needle) {
            places.push(Place { address: segment.p_vaddr + hit as u64, file_offset: segment.p_offset + hit as u64 });
        }
    }
    places.sort();
    places
}

/// Where the map says that the copies of a mark are, in order.
pub fn reported(map: &Map, name: &str) -> Vec<Place> {
    let mut places: Vec<_> =
        map.live(name).into_iter().map(|mark| mark.place().expect("a live mark has a place")).collect();
    places.sort();
    places
}

/// Asserts that the map of `file` puts each mark on every copy of its beacon, and nowhere else.
#[track_caller]
pub fn assert_marked(dir: &Scratch, file: &str, cpu: Cpu, marks: &[(&str, u32)]) {
    let map = dir.map(file);
    let bytes = dir.read(file);
    for &(name, number) in marks {
        let truth = find(&bytes, cpu, number);
        assert!(!truth.is_empty(), "the test is broken: beacon {number} is not in {file}");
        assert!(reported(&map, name) == truth, "{name} is at {truth:x?}, but the map has {:#x?}", map.marks);
    }
}
