//! What the output shows and no input does: the linker's own code and tables, and the places that a script chose.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use foldhash::HashSet;
use object::elf::{self, SectionType};

use super::Survey;
use super::sections::Unit;
use super::ties::Ties;
use crate::arch::{self, Code, Encoding, sign_extend};
use crate::code::{LinkerTable, ReferenceOrigin, UnnamedReference};
use crate::format::elf::{Packing, unwind};
use crate::format::{Address, Binary, Image, Section, SymbolKind};
use crate::map::{Join, Pin};
use crate::place::GapKind;
use crate::tables::analysis::Analysis;
use crate::tables::linked::Linked;

/// The code and data that the linker put between the input sections. It stays.
pub(super) fn units(linked: Linked, ties: &mut Ties) -> Vec<Unit> {
    let mut units = Vec::new();
    for gap in &linked.placement.gaps {
        match gap.kind {
            GapKind::Stub => ties.pin_range(gap.range.clone(), Pin::LinkerMade),
            GapKind::Data => ties.pin_data(&gap.range),
            // Only the first can be in a file that is not refused.
            GapKind::Padding | GapKind::Ambiguous | GapKind::Unknown => continue,
        }
        units.push(Unit::whole(gap.range.clone(), 1));
    }
    units
}

/// In a function that clang splits, each table of handlers says where the landing pads count from. The tables of a
/// stripped link are not placed, so their relocations give no fixups.
pub(super) fn landing_pad_bases(survey: &Survey, ties: &mut Ties) -> Vec<UnnamedReference> {
    let image = survey.image;
    let mut found = Vec::new();
    for entry in survey.request.unwind_entries {
        let Some(table) = entry.handlers else { continue };
        let Some([encoding, rest @ ..]) = image.bytes_from(table) else { continue };
        let field = table + 1;
        let (size, encoding) = match gimli::DwEhPe(*encoding) {
            gimli::DW_EH_PE_omit => continue,
            gimli::DW_EH_PE_absptr => (8, Encoding::Absolute),
            gimli::DW_EH_PE_udata4 => (4, Encoding::Absolute),
            gimli::DW_EH_PE_pcrel | gimli::DwEhPe(0x1c) => (8, Encoding::Rel64),
            gimli::DwEhPe(0x1b) => (4, Encoding::Rel32),
            // The landing pads could be anywhere.
            _ => {
                ties.pin_range(Address(0)..Address(u64::MAX), Pin::Reference);
                continue;
            }
        };
        let Some(number) = image.file.number(rest, 0, size) else { continue };
        let base = match encoding {
            Encoding::Absolute => Address(number),
            _ => field.offset(sign_extend(number, 8 * u32::from(size))),
        };
        if survey.is_movable(base) {
            found.push(UnnamedReference::new(
                field,
                size,
                encoding,
                ReferenceOrigin::Linker(LinkerTable::Unwind),
                base,
            ));
        }
    }
    found
}

pub(super) fn add_ties(survey: &Survey, ties: &mut Ties) {
    for entry in survey.request.unwind_entries {
        if survey.unit_at(entry.range.start).is_none_or(|unit| unit.range.end < entry.range.end) {
            ties.join(entry.range.clone(), Join::Extent);
        }
    }
    // A pointer to the very end of some data may be the address of the code that follows it.
    for (_, section) in survey.image.loaded.iter().filter(|(_, section)| section.has_program_bytes()) {
        if !section.is_code() && section.size > 0 {
            ties.pin(section.range().end, Pin::Data);
        }
    }
    add_dynamic_relocations(survey.image, ties);
    if survey.request.script.has_layout {
        add_chosen_places(survey, ties);
    }
}

/// The dynamic relocations that have no fixup to move them.
fn add_dynamic_relocations(image: &Image, ties: &mut Ties) {
    let dynamic = image.dynamic_relocations();
    let is_code = |address: &Address| image.code_sections().any(|(_, section)| section.contains(*address));
    for place in dynamic.relr_places().filter(is_code) {
        ties.pin(place, Pin::Operand);
    }
    if image
        .loaded
        .iter()
        .any(|(_, section)| matches!(Packing::of(&image.file, section), Some(Packing::Android { .. })))
    {
        for place in dynamic.all().iter().map(|reloc| Address(reloc.offset)).filter(is_code) {
            ties.pin(place, Pin::Operand);
        }
    }
    // The symbol of an output section does not follow any function.
    let Ok(symbols) = Binary::parse_dynamic(image.file.data) else { return };
    for reloc in dynamic.all() {
        if let Some(symbol) = symbols.symbol(reloc.symbol).filter(|symbol| symbol.kind == SymbolKind::Section) {
            ties.pin(Address(symbol.value).offset(reloc.addend.unwrap_or(0)), Pin::Reference);
        }
    }
}

/// Under a script, what comes first in its section may be where a CPU or a loader starts. And more padding than a unit's
/// alignment explains means that the script asked for that address.
fn add_chosen_places(survey: &Survey, ties: &mut Ties) {
    for section in &survey.sections {
        let later = &survey.units[survey.units.partition_point(|unit| unit.range.start < section.start)..];
        let mut end = None;
        for unit in later.iter().take_while(|unit| unit.range.start < section.end) {
            if end.is_none_or(|end| unit.range.start.since(end) >= unit.align) {
                ties.pin(unit.range.start, Pin::Script);
            }
            end = Some(unit.range.end);
        }
    }
}

/// Fails if some part of the file could hold an address of code that no fixup lists.
pub(super) fn check_that_all_was_read(survey: &Survey, analysis: &Analysis) -> Result<()> {
    let image = survey.image;
    ensure!(!image.loaded.is_empty(), "it has no section headers");
    if let Some(span) = analysis.document.uncovered.first() {
        bail!("the code at {} is not covered, so its references are unknown", span.address);
    }
    let mut loaded: Vec<_> = image.loaded.iter().map(|(_, section)| section).filter(|it| it.size > 0).collect();
    loaded.sort_by_key(|section| section.address);
    let is_overlay = |pair: &[&Section]| pair[1].address < pair[0].range().end && pair.iter().all(|it| it.has_bytes());
    ensure!(!loaded.windows(2).any(is_overlay), "its sections overlap, as overlays do");
    ensure!(
        image.file.sections_named(b".go.buildinfo").next().is_none(),
        "it has Go code, whose runtime keeps a table of its functions that no relocation describes"
    );
    for gap in survey.request.linked.placement.gaps.iter().filter(|gap| gap.kind == GapKind::Stub) {
        let has_fixup = analysis.fixups_from(gap.range.start).first().is_some_and(|it| it.address < gap.range.end);
        let start = gap.range.start;
        ensure!(
            has_fixup || !survey.is_movable(start) || leads_out_of_the_code(survey, &gap.range),
            "the linker wrote code at {start} whose references are unknown"
        );
    }
    check_section_types(survey)?;
    check_loader_tables(image)?;
    check_unwind_tables(survey)
}

/// A stub for a weak function that nothing defines leads to address 0, and so has no fixup.
fn leads_out_of_the_code(survey: &Survey, stub: &Range<Address>) -> bool {
    const PAGE_SIZE: u64 = 4096;
    let Some(decoder) = arch::of(&survey.image.file).decoder() else { return false };
    let code = Code::new(survey.image.bytes_from(stub.start).unwrap_or_default(), stub.start).slice(stub);
    let targets: Vec<Address> = decoder.instructions(code).iter().filter_map(|it| Some(it.operand?.target)).collect();
    let is_near_code =
        |target: &Address| survey.sections.iter().any(|it| it.start < *target + PAGE_SIZE && *target < it.end);
    !targets.is_empty() && !targets.iter().any(is_near_code)
}

/// A section's references are known if its type is one that we read, or if it came from the inputs with relocations.
fn check_section_types(survey: &Survey) -> Result<()> {
    const KNOWN: [SectionType; 11] = [
        elf::SHT_NOTE,
        elf::SHT_DYNAMIC,
        elf::SHT_DYNSYM,
        elf::SHT_STRTAB,
        elf::SHT_HASH,
        elf::SHT_GNU_HASH,
        elf::SHT_GNU_VERSYM,
        elf::SHT_GNU_VERDEF,
        elf::SHT_GNU_VERNEED,
        elf::SHT_X86_64_UNWIND,
        elf::SHT_GNU_SFRAME,
    ];
    let image = survey.image;
    for (_, section) in &image.loaded {
        let kind = section.elf_type();
        if section.has_program_bytes() || section.is_initializer_array() || !section.has_bytes() || section.size == 0 {
            continue;
        }
        let comes_from_inputs = || {
            let mut objects = survey.request.linked.index.objects();
            objects.any(|(_, it)| {
                it.object.file.sections().any(|(_, input)| input.is_loaded() && input.elf_type() == kind)
            })
        };
        ensure!(
            KNOWN.contains(&kind) || Packing::of(&image.file, section).is_some() || comes_from_inputs(),
            "the section at {} has the unknown type {:#x}, and could hold addresses of code",
            section.address,
            kind.0
        );
    }
    Ok(())
}

/// The loader's tables are found by their sections, so a script must not have merged one into a section of another type.
fn check_loader_tables(image: &Image) -> Result<()> {
    const DT_RELR: u64 = 36;
    const DT_ANDROID: [u64; 3] = [0x6000_000f, 0x6000_0011, 0x6fff_e000];
    let Some(segment) = image.segment_of_kind(elf::PT_DYNAMIC).filter(|segment| segment.file_size > 0) else {
        return Ok(());
    };
    let is_at = |address: Address, test: &dyn Fn(&Section) -> bool| {
        image
            .loaded
            .iter()
            .any(|(_, section)| test(section) && (section.contains(address) || section.address == address))
    };
    let mut all_are_apart = is_at(segment.address, &|section| section.elf_type() == elf::SHT_DYNAMIC);
    for entry in image.file.bytes_at(segment.offset, segment.file_size).unwrap_or_default().chunks_exact(16) {
        let [tag, value]: [u64; 2] = bytemuck::pod_read_unaligned(entry);
        let is_relocations = [elf::DT_RELA, elf::DT_REL, elf::DT_JMPREL].iter().any(|known| known.0 as u64 == tag);
        if value != 0 && (is_relocations || tag == DT_RELR || DT_ANDROID.contains(&tag)) {
            all_are_apart &= is_at(Address(value), &|section| Packing::of(&image.file, section).is_some());
        } else if tag == elf::DT_SYMTAB.0 as u64 {
            all_are_apart &= is_at(Address(value), &|section| section.elf_type() == elf::SHT_DYNSYM);
        }
    }
    ensure!(all_are_apart, "the linker script merges one of the loader's tables into another section; give it its own");
    Ok(())
}

fn check_unwind_tables(survey: &Survey) -> Result<()> {
    const MERGED: &str = "the linker script merges the unwind tables into another section; give them their own";
    const OMITTED: u8 = 0xff;
    let image = survey.image;
    let index = image.file.sections_named(b".eh_frame_hdr").next();
    if let Some((index, _)) = index {
        let bytes = image.file.contents(index)?;
        let has_rows = bytes.len() > 12 && bytes[3] != OMITTED && bytes[8..12] != [0; 4];
        let is_read = !has_rows || !unwind::index_rows(&image.file, bytes).is_empty();
        ensure!(is_read, "its .eh_frame_hdr has a form that ldmark cannot sort");
    }
    if !survey.request.script.has_layout {
        return Ok(());
    }
    let has_index_segment = image.segment_of_kind(elf::PT_GNU_EH_FRAME).is_some_and(|segment| segment.file_size > 0);
    ensure!(index.is_some() || !has_index_segment, MERGED);
    if image.file.sections_named(b".eh_frame").next().is_some() {
        return Ok(());
    }
    // The script discarded them or merged them. After its length, a table starts with bytes that linkers keep.
    let mut starts = HashSet::default();
    for (_, indexed) in survey.request.linked.index.objects() {
        let tables = indexed.object.file.sections_named(b".eh_frame");
        starts.extend(tables.filter_map(|(section, _)| indexed.object.bytes(section).get(4..16)));
    }
    for (section, _) in &image.loaded {
        let bytes = image.file.contents(*section)?;
        ensure!(starts.iter().all(|start| memchr::memmem::find(bytes, start).is_none()), MERGED);
    }
    Ok(())
}
