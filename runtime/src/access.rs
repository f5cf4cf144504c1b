//! The macros that mark exactly one load or store.
//!
//! Two records bracket the access, and ldmark finds it between them. The pointer passes through the first, so that
//! the compiler has to finish working it out beforehand. In a debug build a volatile access is a function call, and a
//! raw pointer is checked before use; there the access goes through a reference, which takes one instruction.

/// A pointer that turns into a reference with no code in between.
#[doc(hidden)]
pub union PointerCast<'a, T: Copy> {
    pub pointer: *mut T,
    pub shared: &'a T,
    pub exclusive: &'a mut T,
}

/// Reads `*pointer`, and marks exactly that load. The type must be `Copy`, and fit one instruction.
///
/// The macro is unsafe: the pointer must be aligned, and valid for reads.
///
/// ```
/// let cell = 7_u32;
/// assert_eq!(unsafe { ldmark_runtime::load!("cell", &cell) }, 7);
/// ```
#[macro_export]
macro_rules! load {
    ($name:literal, $pointer:expr $(,)?) => {{
        let pointer: *const _ = $pointer;
        let mut place = $crate::PointerCast { pointer: pointer.cast_mut() };
        $crate::__bracket!(5, $name, inout(reg) place.pointer);
        let value = if cfg!(debug_assertions) { *place.shared } else { place.pointer.read_volatile() };
        $crate::__bracket!(7, $name, in(reg) place.pointer);
        // A load that is not volatile would go if nothing used it.
        if cfg!(debug_assertions) { ::core::hint::black_box(value) } else { value }
    }};
}

/// Writes `value` to `*pointer`, and marks exactly that store. The type must be `Copy`, and fit one instruction.
///
/// The macro is unsafe: the pointer must be aligned, and valid for writes.
///
/// ```
/// let mut cell = 0_u8;
/// unsafe { ldmark_runtime::store!("cell", &mut cell, 7) };
/// assert_eq!(cell, 7);
/// ```
#[macro_export]
macro_rules! store {
    ($name:literal, $pointer:expr, $value:expr $(,)?) => {{
        let mut place = $crate::PointerCast { pointer: $pointer };
        let value = $value;
        $crate::__bracket!(6, $name, inout(reg) place.pointer);
        if cfg!(debug_assertions) { *place.exclusive = value } else { place.pointer.write_volatile(value) };
        $crate::__bracket!(7, $name, in(reg) place.pointer);
    }};
}

/// One bracket: `$kind` is 5 before a load, 6 before a store, and 7 after either. It counts as touching memory, so that
/// no other access moves across it.
#[doc(hidden)]
#[macro_export]
macro_rules! __bracket {
    ($kind:literal, $name:literal, $($pointer:tt)+) => {
        $crate::__check!(template: $name, "");
        ::core::arch::asm!(
            $crate::__record!($kind, 0, "{id}, 0, 0", $name, "", "{0}"),
            $($pointer)+,
            id = const $crate::text::id(concat!($name, file!(), line!(), ":", column!())),
            options(nostack, preserves_flags),
        )
    };
}
