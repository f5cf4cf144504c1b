//! The functions of a linked file, with the names that stripping moved elsewhere: into a debug file, or into the
//! compressed symbol table that Fedora and Android keep in `.gnu_debugdata`.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lzma_rust2::XzReader;

use super::debug_file;
use super::dwarf::most_inflated;
use crate::format::{Binding, Image, Mapping};
use crate::map::{Address, Alias, Document, Function, Strings};
use crate::{arch, tables};

/// A map of nothing but functions. `map` is the file's own, and may be empty.
pub fn functions_of(path: &Path, image: &Image, map: &Document) -> Result<Document<'static>> {
    let declared = tables::functions_of_linked_file(image, Some(map))?;
    if image.is_debug_file() {
        return with_symbols_of(image, &declared);
    }
    if image.file.symbols().any(|(_, symbol)| symbol.is_function() && symbol.binding == Binding::Local) {
        return Ok(declared);
    }
    if let Some(path) = debug_file::with_symbols(path, image) {
        return with_symbols_of(&Image::parse(&Mapping::open(&path)?)?, &declared);
    }
    // A shuffled copy may have kept the table of its original, whose addresses no longer hold.
    if !map.is_of_a_copy()
        && let Some(contents) = compressed_table(image).context(".gnu_debugdata")?
    {
        let table = Image::parse(&contents).context(".gnu_debugdata")?;
        if table.build_id().is_none() || table.build_id() == image.build_id() {
            return with_symbols_of(&table, &declared);
        }
    }
    Ok(declared)
}

/// Whether only its address tells the function apart.
pub fn is_unnamed(map: &Document, function: &Function) -> bool {
    let name = map.bytes(function.name);
    name.is_empty()
        || name.strip_prefix(b"sub_").is_some_and(|rest| rest == format!("{:x}", function.address.0).as_bytes())
}

/// A small ELF file, which has the symbols that are not exported.
fn compressed_table(image: &Image) -> Result<Option<Vec<u8>>> {
    let Some((index, _)) = image.file.sections_named(b".gnu_debugdata").next() else { return Ok(None) };
    let limit = most_inflated(image.file.data.len() as u64);
    // `xz -9` asks for a dictionary of 64 MiB, whatever it compresses.
    let memory_in_kibibytes = u32::try_from(2 * limit / 1024).unwrap_or(u32::MAX);
    let mut contents = Vec::new();
    let reader = XzReader::new_mem_limit(image.file.contents(index)?, false, memory_in_kibibytes);
    reader.take(limit + 1).read_to_end(&mut contents)?;
    ensure!(contents.len() as u64 <= limit, "it inflates to more than the limit of {} MiB", limit >> 20);
    Ok(Some(contents))
}

/// One name of one function.
struct Named<'a> {
    address: Address,
    size: u64,
    name: &'a [u8],
}

/// Adds the function symbols of `holder`. A function that has a name already keeps it, and gets theirs as aliases.
fn with_symbols_of(holder: &Image, declared: &Document) -> Result<Document<'static>> {
    let arch = arch::of(&holder.file);
    let mut symbols: Vec<_> = holder.file.symbols().map(|(_, symbol)| symbol).collect();
    symbols.retain(|symbol| symbol.is_function() && symbol.section.is_some());
    symbols.sort_by_key(|symbol| symbol.binding);

    let mut all = Vec::new();
    let (unnamed, named): (Vec<&Function>, Vec<_>) = declared.functions.iter().partition(|it| is_unnamed(declared, it));
    let names_of = |function: &Function| {
        let Function { address, size, .. } = *function;
        declared.names_of(function).map(move |name| Named { address, size, name })
    };
    all.extend(named.into_iter().flat_map(names_of));
    for symbol in &symbols {
        let address = Address(arch.symbol_offset(symbol));
        // Hand-written code often has no size, and then lasts as long as the file's own tables say.
        let rest = declared.function_at(address).map_or(0, |function| function.size - address.since(function.address));
        let size = if symbol.size > 0 { symbol.size } else { rest };
        all.push(Named { address, size, name: holder.file.symbol_name(symbol) });
    }
    all.retain(|named| named.size > 0);
    all.sort_by_key(|named| named.address);
    let is_covered = |function: &Function| {
        let earlier = &all[..all.partition_point(|named| named.address <= function.address)];
        earlier.last().is_some_and(|named| function.address.since(named.address) < named.size)
    };
    let still_unnamed: Vec<Named> = unnamed.into_iter().filter(|it| !is_covered(it)).flat_map(names_of).collect();
    all.extend(still_unnamed);
    all.sort_by_key(|named| named.address);

    let mut strings = Strings::default();
    let mut functions: Vec<Function> = Vec::new();
    let mut aliases = Vec::new();
    for Named { address, size, name } in all {
        let name = strings.intern(name);
        if let Some(last) = functions.last_mut() {
            if last.address == address {
                aliases.push(Alias { address, function: last.name, name });
                continue;
            }
            last.size = last.size.min(address.since(last.address));
        }
        functions.push(Function { address, size, name, flags: 0 });
    }
    let mut map = Document { functions: functions.into(), strings: strings.finish()?.into(), ..Document::default() };
    map.set_aliases(aliases);
    Ok(map)
}
