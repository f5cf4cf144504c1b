//! Pointers to code in input sections that have no one address: merged constants, and the first values of
//! thread-local variables.
//!
//! In a position-independent file, dynamic relocations show where those pointers went. In any other, the inputs say
//! which pointers there are, and the output is searched for them.

use foldhash::HashMap;
use object::elf::{SHF_MERGE, SHF_TLS, SHF_WRITE, SHT_PROGBITS};
use rayon::prelude::*;

use super::source::{LinkContext, PlacedSource};
use crate::arch::{self, Encoding};
use crate::code::sources::{ReferenceOrigin, UnnamedReference};
use crate::format::{Address, FileKind, Image, Section};
use crate::inputs::Index;
use crate::place::Placement;

pub struct UnplacedPointers {
    /// How many such pointers the inputs have to each address.
    counts: HashMap<Address, usize>,
}

impl UnplacedPointers {
    pub fn of(index: &Index, placement: &Placement, context: &LinkContext, image: &Image) -> UnplacedPointers {
        let mut counts = HashMap::default();
        if image.file.kind() != FileKind::FixedImage {
            return UnplacedPointers { counts };
        }
        let objects: Vec<_> = index.objects().filter(|(object, _)| placement.is_linked(*object)).collect();
        let targets = objects.into_par_iter().flat_map_iter(|(object, indexed)| {
            let mut targets = Vec::new();
            for (section, header) in indexed.object.file.sections() {
                if has_no_one_address(&header) && indexed.object.has_relocations(section) {
                    targets.extend(PlacedSource::new(context, object, indexed).pointers_in(section));
                }
            }
            targets
        });
        for target in targets.collect::<Vec<_>>() {
            *counts.entry(target).or_default() += 1;
        }
        UnplacedPointers { counts }
    }

    /// The words of the output that hold these pointers, among those that are not known yet. Where more words hold
    /// an address than the inputs account for, some are other data, and all get the encoding `unknown`.
    pub fn find(&self, image: &Image, is_known: impl Fn(Address) -> bool) -> Vec<UnnamedReference> {
        let arch = arch::of(&image.file);
        let size = image.file.pointer_size();
        let mut found = Vec::new();
        let mut counts: HashMap<Address, usize> = HashMap::default();
        let Some(kind) = arch.pointer_relocation(size) else { return found };
        for (index, section) in &image.loaded {
            if self.counts.is_empty() || !may_hold_them(section) {
                continue;
            }
            let bytes = image.file.contents(*index).unwrap_or_default();
            // Nothing says that a constant is aligned.
            for (offset, word) in bytes.windows(size.into()).enumerate() {
                let target = arch.code_address(Address(image.file.number(word, 0, size).unwrap_or_default()));
                let field = section.address + offset as u64;
                if self.counts.contains_key(&target) && !is_known(field) {
                    *counts.entry(target).or_default() += 1;
                    let origin = ReferenceOrigin::Relocation(kind);
                    found.push(UnnamedReference::new(field, size, Encoding::Absolute, origin, target));
                }
            }
        }
        for reference in &mut found {
            if counts[&reference.target] > self.counts[&reference.target] {
                reference.encoding = Encoding::Unknown;
            }
        }
        found
    }
}

fn has_no_one_address(input: &Section) -> bool {
    input.is_loaded()
        && !input.is_code()
        && (input.elf_flags().contains(SHF_MERGE) || input.elf_flags().contains(SHF_TLS))
}

fn may_hold_them(output: &Section) -> bool {
    output.elf_type() == SHT_PROGBITS
        && !output.is_code()
        && (!output.elf_flags().contains(SHF_WRITE) || output.elf_flags().contains(SHF_TLS))
}
