//! Where a relocated field of a placed section says that its symbol is.
//!
//! Most fields hold the address. One that was meant for the global offset table (GOT) leads to a slot that holds it,
//! unless the linker relaxed the instruction: `mov main@GOTPCREL(%rip), %rdi` may have become `lea main(%rip), %rdi`.

use super::fields::Field;
use crate::arch::{FieldValue, GotAccess, Role};
use crate::format::Address;
use crate::place::link::Link;

/// How a reference gets to its target, which decides what else could be there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Pointer,
    /// The linker may have aimed it at a thunk, or past a function that only jumps on.
    Branch,
    /// Meant for the global offset table. The linker made it direct, or else a script moved that table.
    PerhapsRelaxed,
}

/// `None` if the field cannot be read. `got` is the GOT's address, if the field's section computes it.
pub fn landing(link: &Link, field: &Field, got: Option<Address>) -> Option<(Address, Route)> {
    let addend = field.reloc.addend?;
    let address = field.value.map(|value| value.offset(addend.wrapping_neg()));
    if field.class.via_got {
        let access = match address {
            Some(address) => GotAccess::SlotOrSymbol(address),
            None => link.arch.read_got_field(link.image, field.reloc, field.place, got)?,
        };
        return through_the_got(link, access);
    }
    match field.class.role {
        Role::Branch => Some((address?, Route::Branch)),
        Role::Word | Role::Field | Role::High | Role::Low => Some((address?, Route::Pointer)),
        _ => None,
    }
}

fn through_the_got(link: &Link, access: GotAccess) -> Option<(Address, Route)> {
    match access {
        GotAccess::Branch(address) => Some((address, Route::Branch)),
        GotAccess::Slot(slot) | GotAccess::SlotOrSymbol(slot) if link.image.is_in_got(slot) => {
            let kind = link.arch.pointer_relocation(link.image.file.pointer_size())?;
            match link.arch.read_back(link.image, kind, link.image.bytes_from(slot)?, slot)? {
                FieldValue::Whole(pointer) => Some((pointer, Route::Pointer)),
                _ => None,
            }
        }
        GotAccess::Slot(_) => None,
        GotAccess::SlotOrSymbol(address) if !link.guarantees.usual_layout => Some((address, Route::PerhapsRelaxed)),
        GotAccess::SlotOrSymbol(address) => Some((address, Route::Pointer)),
    }
}
