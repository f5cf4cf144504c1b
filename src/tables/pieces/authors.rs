//! Who wrote an object. A compiler reaches one function from another only through references that the map lists. A person
//! may rely on any distance within a section.

use crate::format::{Binary, Binding, Symbol, SymbolKind};
use crate::inputs::{Input, Object};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    /// The object names its compiler.
    Compiler,
    /// Distributions strip that name from their static libraries, together with the name of the source. A section there
    /// passes for a compiler's only if it looks like one in every way: see `sections`.
    StrippedLibrary,
    Unknown,
}

impl Author {
    pub fn of(input: &Input, object: &Object) -> Author {
        const COMPILERS: [&[u8]; 3] = [b"GCC: ", b"clang version", b"rustc version"];
        let file = &object.file;
        let Some((comment, _)) = file.sections_named(b".comment").next() else {
            let is_stripped = input.member.is_some() && file.source_name().is_none();
            return if is_stripped { Author::StrippedLibrary } else { Author::Unknown };
        };
        let is_named = COMPILERS.iter().any(|name| memchr::memmem::find(object.bytes(comment), name).is_some());
        // A partial link keeps the names of all its compilers, and says nothing of its assembly.
        if is_named && source_count(file) <= 1 { Author::Compiler } else { Author::Unknown }
    }
}

fn source_count(file: &Binary) -> usize {
    // Local symbols come first.
    let locals = file.symbols().take_while(|(_, symbol)| symbol.binding == Binding::Local);
    let sources = locals.filter(|(_, symbol)| symbol.kind == SymbolKind::File);
    sources.filter(|(_, symbol)| !file.symbol_name(symbol).is_empty()).count()
}

/// Whether the symbols show assembly at the top level of the source, or a table of functions that the compiler lays out
/// on purpose, as clang does for `-fsanitize=cfi-icall`.
pub(super) fn may_rely_on_distances(object: &Object) -> bool {
    object.file.symbols().any(|(_, symbol)| is_loose(object, &symbol) || is_of_a_checked_table(&object.file, &symbol))
}

/// Compilers give a type and a size to all that they name. Inline assembly may add labels inside a function.
fn is_loose(object: &Object, symbol: &Symbol) -> bool {
    let Some(section) = symbol.section else { return false };
    if symbol.kind != SymbolKind::Label && symbol.size > 0 || !object.is_real_name(symbol) {
        return false;
    }
    let Some(header) = object.file.section(section).filter(|header| header.is_loaded() && header.has_bytes()) else {
        return false;
    };
    if !header.is_code() {
        // clang gives no type to the labels of its exception tables. An empty array has a type.
        return symbol.kind == SymbolKind::Label
            && !object.file.section_name(&header).starts_with(b".gcc_except_table");
    }
    // A function that cannot be reached may have no code at all.
    if symbol.is_function() && is_empty_function(object, symbol) {
        return false;
    }
    let function = object.outline(section).function_at(symbol.value);
    !function.is_some_and(|function| function.is_sized && symbol.value < function.end())
}

/// Whether nothing but padding lies between the symbol and the next one.
fn is_empty_function(object: &Object, symbol: &Symbol) -> bool {
    let (Some(section), Some(decoder)) = (symbol.section, object.arch.decoder()) else { return false };
    let Some(function) = object.outline(section).function_at(symbol.value) else { return false };
    let bytes = object.bytes(section).get(function.offset as usize..function.end() as usize).unwrap_or_default();
    decoder.padding_run(bytes) == bytes.len()
}

fn is_of_a_checked_table(file: &Binary, symbol: &Symbol) -> bool {
    if symbol.section.is_none() {
        return false;
    }
    let name = file.symbol_name(symbol);
    name.ends_with(b".cfi") || name.ends_with(b".cfi_jt") || name.starts_with(b"__typeid_")
}
