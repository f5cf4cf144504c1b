//! An input object of a finished link: the output's bytes, under the input's names.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use rayon::prelude::*;

use super::references::PlacedReferences;
use crate::arch::{Arch, Code, Helper, Instruction, Role};
use crate::code::instructions::Instructions;
use crate::code::sources::image::LoadedImage;
use crate::code::sources::input::InputObject;
use crate::code::sources::{
    CompilerBlock, Destination, FunctionBounds, Labels, Lead, Linkage, Memory, Name, Position, Reference, Region,
    Route, Source, Symbolic, TableExtent, UnnamedReference,
};
use crate::code::sources::{address_map, linker_made, stubs};
use crate::format::elf::unwind::{LandingPads, UnwindEntry};
use crate::format::{Address, Binary, Binding, Image, Reloc, SectionIndex, SymbolIndex};
use crate::inputs::{Index, IndexedObject, NameId, Object, ObjectIndex, Place, SectionId};
use crate::place::{GapKind, Location, Placement};

const WRAPPER_PREFIX: &[u8] = b"__wrap_";
const REAL_PREFIX: &[u8] = b"__real_";

/// A name that `--wrap` was given.
struct Wrapped {
    wrapper: Vec<u8>,
    wrapper_address: Option<Address>,
}

impl Wrapped {
    fn name(&self) -> &[u8] {
        &self.wrapper[WRAPPER_PREFIX.len()..]
    }
}

/// What the objects of one link share.
pub struct LinkContext<'a> {
    index: &'a Index<'a>,
    placement: &'a Placement,
    loaded: LoadedImage<'a>,
    helpers: Vec<(Address, Helper)>,
    wrapped: Vec<Wrapped>,
}

impl<'a> LinkContext<'a> {
    pub fn new(
        index: &'a Index<'a>,
        placement: &'a Placement,
        image: &'a Image<'a>,
        wrapped: &[Vec<u8>],
    ) -> LinkContext<'a> {
        let loaded = LoadedImage::new(image);
        // Otherwise the first task that needs the unwind entries reads them, while the others wait.
        let (_, helpers) = rayon::join(|| loaded.unwind_entries(), || helpers(index, placement, loaded.arch));
        let wrapped = wrapped.iter().map(|name| {
            let wrapper = [WRAPPER_PREFIX, name].concat();
            let address = index.find(&wrapper).and_then(|id| placement.global_address(id));
            Wrapped { wrapper, wrapper_address: address.map(|address| loaded.arch.code_address(address)) }
        });
        LinkContext { index, placement, helpers, wrapped: wrapped.collect(), loaded }
    }

    /// Sorted.
    pub fn unwind_entries(&self) -> &[UnwindEntry] {
        self.loaded.unwind_entries()
    }

    /// The references that the linker made, sorted.
    pub fn linker_references(&self) -> Vec<UnnamedReference> {
        let stubs = self.placement.gaps.iter().filter(|gap| gap.kind == GapKind::Stub);
        linker_made::references(&self.loaded, &stubs.map(|gap| gap.range.clone()).collect::<Vec<_>>())
    }
}

impl Linkage for LinkContext<'_> {
    fn follow(&self, route: Route) -> Option<Lead<'_>> {
        stubs::follow(&self.loaded, route)
    }

    fn functions_named(&self, names: &[&[u8]]) -> Vec<Address> {
        let addresses = names.iter().filter_map(|name| self.placement.global_address(self.index.find(name)?));
        addresses.map(|address| self.loaded.arch.code_address(address)).collect()
    }
}

/// Sorted by address.
fn helpers(index: &Index, placement: &Placement, arch: &'static dyn Arch) -> Vec<(Address, Helper)> {
    let Some(decoder) = arch.decoder() else { return Vec::new() };
    let found = (0..index.name_count()).into_par_iter().map(NameId::new).filter_map(|id| {
        let address = placement.global_address(id)?;
        Some((arch.code_address(address), decoder.helper(index.name(id))?))
    });
    let mut helpers: Vec<(Address, Helper)> = found.collect();
    helpers.sort_by_key(|(address, _)| *address);
    helpers
}

pub struct PlacedSource<'a> {
    context: &'a LinkContext<'a>,
    indexed: &'a IndexedObject<'a>,
    input: InputObject<'a>,
    compiler_blocks: HashMap<Address, Vec<CompilerBlock>>,
}

impl<'a> PlacedSource<'a> {
    pub fn new(context: &'a LinkContext<'a>, object: ObjectIndex, indexed: &'a IndexedObject<'a>) -> PlacedSource<'a> {
        let sections = indexed.object.file.section_indices();
        let positions =
            sections.map(|section| context.placement.location(SectionId { object, section }).map(Position::Placed));
        let input = InputObject::new(&indexed.object, positions.collect());
        PlacedSource { context, indexed, input, compiler_blocks: HashMap::default() }
    }

    /// Reads the blocks that the compiler recorded, if it did.
    pub fn use_compiler_blocks(&mut self) -> Result<()> {
        self.compiler_blocks = address_map::read(&self.input)?;
        Ok(())
    }

    pub fn indexed(&self) -> &'a IndexedObject<'a> {
        self.indexed
    }

    pub fn object(&self) -> &'a Object<'a> {
        &self.indexed.object
    }

    pub fn region(&self, section: SectionIndex, location: &'a Location, next: Option<Address>) -> Result<Region<'a>> {
        let bytes = self.context.loaded.image.section_bytes(location.output, location.address).unwrap_or_default();
        let code = Code::new(bytes, location.address).take(location.size);
        let mut region = Region { next, ..self.input.region(section, Position::Placed(location), code)? };
        region.functions.iter_mut().for_each(|function| self.rename_if_overridden(function));
        Ok(region)
    }

    /// The functions that symbols declare in a section, which is not decoded for this.
    pub fn declared_functions(&self, section: SectionIndex, location: &Location) -> Vec<FunctionBounds<'a>> {
        let mut functions = self.input.functions(section, Position::Placed(location));
        functions.iter_mut().for_each(|function| self.rename_if_overridden(function));
        functions
    }

    /// Whether the linked program means `address` by a name that this object defines there. Another object's definition
    /// may have won. `None` if nothing shows which did.
    fn leads_to(&self, symbol: SymbolIndex, address: Address) -> Option<bool> {
        let binding = self.object().file.symbol(symbol)?.binding;
        if binding == Binding::Local {
            return Some(true);
        }
        let name = self.indexed.name(symbol)?;
        match self.context.placement.global_address(name) {
            Some(winner) => Some(self.object().arch.code_address(winner) == address),
            None => (binding != Binding::Weak || self.context.index.definitions(name).len() == 1).then_some(true),
        }
    }

    /// Start-up code gives one default handler a weak name for each interrupt, and a program overrides some of them.
    fn rename_if_overridden(&self, function: &mut FunctionBounds) {
        let start = function.range.start;
        if let Name::Symbol(symbol) = function.name
            && self.leads_to(symbol, start) == Some(false)
            && let Some(Name::Symbol(alias)) = self.aliases(start, function.name).first()
        {
            function.name = Name::Symbol(*alias);
        }
    }

    /// The entries of a data section that point into code. `tables` are sorted.
    pub fn data_references(
        &self,
        section: SectionIndex,
        location: &Location,
        tables: &[TableExtent],
    ) -> Result<Vec<Reference<'a>>> {
        self.references().of_data(section, location, tables)
    }

    /// The code that a section with no address points to.
    pub fn pointers_in(&self, section: SectionIndex) -> Vec<Address> {
        self.references().pointers_in(section)
    }

    fn references(&self) -> PlacedReferences<'_, 'a> {
        PlacedReferences {
            input: &self.input,
            indexed: self.indexed,
            placement: self.context.placement,
            image: self.context.loaded.image,
        }
    }

    /// The name that `--wrap` puts in place of a symbol's. It is empty if nothing shows whether the linker did.
    fn callee_after_wrapping(&self, index: SymbolIndex, call: &Instruction) -> Name<'a> {
        let object = self.object();
        let unchanged = Name::Symbol(index);
        let Some(symbol) = object.file.symbol(index).filter(|symbol| symbol.binding != Binding::Local) else {
            return unchanged;
        };
        let name = object.symbol_name(index);
        for wrapped in &self.context.wrapped {
            if symbol.section.is_none() && name.strip_prefix(REAL_PREFIX) == Some(wrapped.name()) {
                return Name::Text(wrapped.name());
            }
            if name != wrapped.name() {
                continue;
            }
            let Some(section) = symbol.section else { return Name::Text(&wrapped.wrapper) };
            // Linkers differ on the references of the object that defines the name, so the output has to tell.
            let own_address = self.input.address_of(Place { section, offset: object.arch.symbol_offset(&symbol) });
            return match call.target() {
                Some(target) if Some(target) == wrapped.wrapper_address => Name::Text(&wrapped.wrapper),
                Some(target) if Some(target) == own_address => unchanged,
                Some(target) => Name::Text(stubs::callee_of_stub(&self.context.loaded, target).unwrap_or_default()),
                None => Name::Text(b""),
            };
        }
        unchanged
    }
}

impl Source for PlacedSource<'_> {
    fn file(&self) -> &Binary<'_> {
        &self.object().file
    }

    fn arch(&self) -> &'static dyn Arch {
        self.object().arch
    }

    fn text<'s>(&'s self, name: Name<'s>) -> Cow<'s, [u8]> {
        self.input.text(name)
    }

    #[inline]
    fn shared_number(&self, symbol: SymbolIndex) -> Option<usize> {
        let object = self.object();
        // The link's names stop at `@`, but only a global can have a version.
        if object.local_symbol(symbol).is_some_and(|local| object.file.unversioned_name(&local).1) {
            return None;
        }
        self.indexed.name(symbol).map(NameId::index)
    }

    fn memory(&self, address: Address) -> Option<Memory<'_>> {
        self.context.loaded.memory(address)
    }

    fn number_at(&self, address: Address, size: u8) -> Option<u64> {
        self.context.loaded.number_at(address, size)
    }

    fn function_at(&self, address: Address) -> Option<FunctionBounds<'_>> {
        let mut function = self.input.function_at(address)?;
        self.rename_if_overridden(&mut function);
        Some(function)
    }

    fn aliases(&self, start: Address, name: Name) -> Vec<Name<'_>> {
        let aliases = self.input.aliases(name).into_iter();
        aliases.filter(|alias| self.leads_to(*alias, start) == Some(true)).map(Name::Symbol).collect()
    }

    /// Whatever lies outside a section is referred to by a relocation, which names it.
    fn name_at(&self, _from: SectionIndex, _address: Address) -> Option<Symbolic<'_>> {
        None
    }

    fn is_stub(&self, address: Address) -> bool {
        self.context.loaded.is_stub(address)
    }

    fn unwind_entries(&self) -> &[UnwindEntry] {
        self.context.loaded.unwind_entries()
    }

    fn landing_pads(&self) -> &LandingPads {
        self.context.loaded.landing_pads()
    }

    fn helpers(&self) -> &[(Address, Helper)] {
        &self.context.helpers
    }

    fn labels(&self) -> &Labels {
        self.input.labels()
    }

    fn compiler_blocks(&self, function: Address) -> Option<&[CompilerBlock]> {
        self.compiler_blocks.get(&function).map(Vec::as_slice)
    }

    fn local_target(&self, reloc: &Reloc) -> Option<Address> {
        self.input.local_target(reloc)
    }

    fn destination(&self, region: &Region, instruction: &Instruction, reloc: &Reloc) -> Option<Destination<'_>> {
        let mut destination = self.input.destination(region, instruction, reloc)?;
        if !self.context.wrapped.is_empty()
            && let Some(Symbolic { name: Name::Symbol(symbol), addend }) = destination.symbolic
        {
            destination.symbolic = Some(Symbolic { name: self.callee_after_wrapping(symbol, instruction), addend });
        }
        Some(destination)
    }

    fn callee(&self, region: &Region, call: &Instruction, reloc: &Reloc) -> Option<Name<'_>> {
        let object = self.object();
        if !object.may_be_local(reloc.symbol)
            && self.context.wrapped.is_empty()
            && object.arch.classify(reloc.kind).role == Role::Branch
        {
            return Some(Name::Symbol(reloc.symbol));
        }
        Some(self.destination(region, call, reloc)?.symbolic?.name)
    }

    fn recorded_references(&self, region: &Region, instructions: &Instructions) -> Vec<Reference<'_>> {
        self.references().of_code(region, instructions)
    }
}
