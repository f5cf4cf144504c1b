//! An object file that adds room for the table to a link. It is what this would assemble to:
//!
//! ```text
//! .build_version ...                                          as in the program
//! .section __TEXT,__ldmark_table,regular,no_dead_strip        the room, as zeros
//! ```

use anyhow::Result;
use object::read::macho::MachHeader;
use object::write::{MachOBuildVersion, Object};
use object::{Architecture, BinaryFormat, Endianness, LittleEndian as LE, SectionFlags, SectionKind, elf, macho};

use super::TABLE_SECTION;
use super::headers::{Header, load_commands};
use crate::format::Image;

pub(in crate::format) fn reservation(image: &Image, size: u64) -> Result<Vec<u8>> {
    let file = &image.file;
    let architecture = if file.machine() == elf::EM_AARCH64 { Architecture::Aarch64 } else { Architecture::X86_64 };
    let mut object = Object::new(BinaryFormat::MachO, architecture, Endianness::Little);
    object.set_macho_cpu_subtype(Header::parse(file.data, 0)?.cpusubtype(LE).id().into());
    // One object that cannot be cut into atoms, or that is for another system, would change the link or draw a warning.
    object.set_subsections_via_symbols();
    for command in load_commands(file.data)? {
        if let Some((version, _)) = command.build_version(LE)? {
            let mut wanted = MachOBuildVersion::default();
            wanted.platform = version.platform.get(LE);
            wanted.minos = version.minos.get(LE);
            wanted.sdk = version.sdk.get(LE);
            object.set_macho_build_version(wanted);
        }
    }
    let room = object.add_section(b"__TEXT".into(), TABLE_SECTION.into(), SectionKind::ReadOnlyData);
    object.section_mut(room).flags = SectionFlags::MachO { flags: macho::S_ATTR_NO_DEAD_STRIP, reserved2: 0 };
    object.set_section_data(room, vec![0; usize::try_from(size)?], 8);
    Ok(object.write()?)
}
