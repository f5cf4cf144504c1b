//! A gdb script that stops at each mark. It uses only gdb's own commands, so it needs no Python.
//!
//! A stripped, position-independent file has no symbol to set a breakpoint by, and its addresses are not known until
//! it runs. So the script waits for the loader, finds the file in the loader's list, and sets the breakpoints then.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use object::elf::{PT_DYNAMIC, PT_INTERP};
use xxhash_rust::xxh3::xxh3_64;

use crate::arch;
use crate::format::{Address, FileKind, Image};
use crate::map::{Document, Mark};
use crate::query::names::printable;

pub fn script(map: &Document, image: &Image, marks: &[&Mark]) -> Result<Vec<u8>> {
    let mut out = b"# Written by ldmark. Source this file in gdb, and then run the program.\n".to_vec();
    let Some(first) = marks.first() else { return Ok(out) };
    write_instruction_set(&mut out, image, marks)?;
    if image.file.kind() == FileKind::FixedImage {
        write_breakpoints(&mut out, map, marks, "", "")?;
        return Ok(out);
    }
    let dynamic = image.segment_of_kind(PT_DYNAMIC).context("a position-independent file needs a dynamic section")?;
    let dynamic = dynamic.address;
    // Another file's dynamic section may be at the same address, so some of this file's bytes must be there too.
    let witness = build_id_address(image).unwrap_or(first.address);
    let is_same = match image.bytes_from(witness).and_then(|bytes| image.file.number(bytes, 0, 4)) {
        Some(word) => format!(" && *(unsigned int *) ($ldmark_bias + {witness}) == {word:#x}"),
        None => String::new(),
    };
    let id = xxh3_64(map.bytes(map.output.code_hash)) >> 33;
    out.extend_from_slice(include_bytes!("loader.gdb"));
    write!(
        out,
        "define ldmark_forget_{id}
  if $ldmark_last_{id}
    delete $ldmark_first_{id}-$ldmark_last_{id}
  end
  set $ldmark_last_{id} = 0
end
define ldmark_try_{id}
  if $ldmark_dynamic == $ldmark_bias + {dynamic}{is_same}
    if !$ldmark_last_{id} || $ldmark_bias != $ldmark_bias_{id}
      ldmark_forget_{id}
      set $ldmark_bias_{id} = $ldmark_bias
"
    )?;
    write_breakpoints(&mut out, map, marks, "      ", "$ldmark_bias + ")?;
    write!(
        out,
        "      set $ldmark_first_{id} = $bpnum - {}
      set $ldmark_last_{id} = $bpnum
    end
  end
end
set $ldmark_last_{id} = 0
set $ldmark_bias_{id} = 0
eval \"set $ldmark_id_%d = {id}\", $ldmark_files
set $ldmark_files = $ldmark_files + 1
",
        marks.len() - 1
    )?;
    if image.kind() == "pie" && image.segment_of_kind(PT_INTERP).is_none() {
        write_static_start(&mut out, image, dynamic)?;
    } else {
        writeln!(out, "# The program may be running already.\nif $_thread\n  with language c -- ldmark_scan\nend")?;
    }
    Ok(out)
}

/// With no symbols gdb guesses between ARM and Thumb, and a breakpoint of the wrong kind corrupts the code. Setting an
/// address's lowest bit does not help: gdb then asks a remote target to stop at the odd address, where it never is.
fn write_instruction_set(out: &mut Vec<u8>, image: &Image, marks: &[&Mark]) -> Result<()> {
    if arch::of(&image.file).mode_bit() == 0 || image.file.symbol_count() > 0 {
        return Ok(());
    }
    let in_thumb = marks.iter().filter(|mark| mark.has(Mark::THUMB)).count();
    ensure!(
        in_thumb == 0 || in_thumb == marks.len(),
        "without symbols, gdb cannot stop in both ARM and Thumb code; choose the marks of one with --mark"
    );
    Ok(writeln!(out, "set arm fallback-mode {}", if in_thumb > 0 { "thumb" } else { "arm" })?)
}

fn build_id_address(image: &Image) -> Option<Address> {
    let offset = image.offset_of(image.build_id()?).0;
    let segment = image.loads().find(|segment| offset.wrapping_sub(segment.offset.0) < segment.file_size)?;
    Some(segment.address + (offset - segment.offset.0))
}

fn write_breakpoints(out: &mut Vec<u8>, map: &Document, marks: &[&Mark], indent: &str, bias: &str) -> Result<()> {
    for mark in marks {
        let name = inert(&map.string(mark.name));
        let address = mark.address;
        // gdb evaluates a location again whenever a library is loaded, so it must be a plain number.
        match bias {
            "" => writeln!(out, "break *{address}")?,
            _ => writeln!(out, "{indent}eval \"break *%#lx\", {bias}{address}")?,
        }
        writeln!(out, "{indent}commands\n{indent}  echo mark {name}\\n\n{indent}end")?;
    }
    Ok(())
}

/// A static PIE has no loader. Its first system call is made by its own code, which lies above its ELF header.
fn write_static_start(out: &mut Vec<u8>, image: &Image, dynamic: Address) -> Result<()> {
    let header = image.loads().find(|segment| segment.offset.0 == 0).context("the ELF header is not loaded")?.address;
    let magic = image.file.number(image.file.data, 0, 4).unwrap_or_default();
    Ok(write!(
        out,
        "define ldmark_start
  set $ldmark_page = (unsigned long) $pc & -4096
  while *(unsigned int *) $ldmark_page != {magic:#x}
    set $ldmark_page = $ldmark_page - 4096
  end
  set $ldmark_bias = $ldmark_page - {header}
  set $ldmark_dynamic = $ldmark_bias + {dynamic}
  ldmark_each_file try
end
define hook-run
  ldmark_each_file forget
  tcatch syscall
  commands
    silent
    with language c -- ldmark_start
    continue
  end
end
"
    )?)
}

/// Text for `echo`, with all but letters and digits in octal: inside a command, even `$arg0` means something.
fn inert(text: &str) -> String {
    let mut spelled = String::new();
    for byte in printable(text).bytes() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b':' | b'-') {
            spelled.push(byte.into());
        } else {
            spelled += &format!("\\{byte:03o}");
        }
    }
    spelled
}
