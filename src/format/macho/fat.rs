//! A universal file holds one object or archive for each of several CPUs.

use object::macho::{self, FatArch32, FatArch64};
use object::read::macho::{FatArch, MachOFatFile};

/// The part of a universal file that `-arch NAME` picks. Any other file is returned whole.
pub fn slice_for<'a>(data: &'a [u8], name: &[u8]) -> &'a [u8] {
    pick::<FatArch32>(data, name).or_else(|| pick::<FatArch64>(data, name)).unwrap_or(data)
}

fn pick<'a, Entry: FatArch>(data: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (cpu, variant) = match name {
        b"arm64" => (macho::CPU_TYPE_ARM64, macho::CPU_SUBTYPE_ARM64_ALL),
        b"arm64e" => (macho::CPU_TYPE_ARM64, macho::CPU_SUBTYPE_ARM64E),
        b"x86_64" => (macho::CPU_TYPE_X86_64, macho::CPU_SUBTYPE_X86_64_ALL),
        b"x86_64h" => (macho::CPU_TYPE_X86_64, macho::CPU_SUBTYPE_X86_64_H),
        _ => return None,
    };
    let file = MachOFatFile::<Entry>::parse(data).ok()?;
    let of_this_cpu = file.arches().iter().filter(|entry| entry.cputype() == cpu);
    of_this_cpu.min_by_key(|entry| entry.cpusubtype().id() != variant)?.data(data).ok()
}
