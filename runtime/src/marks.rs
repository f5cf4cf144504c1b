//! The macros that mark points, ranges and instructions, and the one that makes room for the table.

/// Marks this point in the instruction stream. The optimiser may move neighbouring code across it.
///
/// ```
/// # use ldmark_runtime::mark;
/// mark!("plain");
/// mark!("noted", note = "{\"any\": \"text\"}");
/// mark!("valued", value = 6 * 7);
/// mark!("both", value = u64::MAX, note = "no braces or dollar signs beside a value");
/// ```
///
/// Text that would not arrive as written does not compile:
///
/// ```compile_fail,E0080
/// ldmark_runtime::mark!("\x41B");
/// ```
///
/// ```compile_fail,E0080
/// ldmark_runtime::mark!("{{}}", value = 1);
/// ```
#[macro_export]
macro_rules! mark {
    ($name:literal $(,)?) => {
        $crate::__plain!(1, $name, "")
    };
    ($name:literal, note = $note:literal $(,)?) => {
        $crate::__plain!(1, $name, $note)
    };
    ($name:literal, value = $value:expr $(,)?) => {
        $crate::mark!($name, value = $value, note = "")
    };
    ($name:literal, value = $value:expr, note = $note:literal $(,)?) => {{
        $crate::__check!(template: $name, $note);
        // SAFETY: a record holds no instructions.
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe {
            ::core::arch::asm!(
                $crate::__record!(1, 2, "0, {low}, {high}", $name, $note, ""),
                low = const ($value) as u64 as u32,
                high = const (($value) as u64 >> 32) as u32,
                options(nomem, nostack, preserves_flags),
            )
        }
    }};
}

/// Opens a range, which [`end!`] with the same name closes in the same function.
#[macro_export]
macro_rules! begin {
    ($name:literal) => {
        $crate::__plain!(3, $name, "")
    };
}

/// Closes the range that [`begin!`] opened.
#[macro_export]
macro_rules! end {
    ($name:literal) => {
        $crate::__plain!(4, $name, "")
    };
}

/// [`asm!`](core::arch::asm), with a mark on exactly its first instruction.
///
/// ```
/// unsafe { ldmark_runtime::marked_asm!("probe", "nop", options(nomem, nostack)) };
/// ```
#[macro_export]
macro_rules! marked_asm {
    ($name:literal, $($asm:tt)+) => {{
        $crate::__check!(template: $name, "");
        ::core::arch::asm!($crate::__record!(2, 0, "0, 0, 0", $name, "", ""), $($asm)+)
    }};
}

/// Makes room for the table, which ldmark fills in after the link.
///
/// Write it among the items of the crate that is linked: a linker may leave out a library's unused objects.
///
/// ```
/// ldmark_runtime::reserve!(64 * 1024);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! reserve {
    ($size:expr) => {
        ::core::arch::global_asm!($crate::__room!(), const $size);
        // The note leads other modules to the table. Firmware has none: a stray section can upset its linker script.
        #[cfg(target_os = "linux")]
        ::core::arch::global_asm!(
            ".pushsection .note.ldmark,\"a\",\"note\"\n.balign 4\n.long 7, 4, 1\n.asciz \"ldmark\"\n.balign 4",
            ".hidden __start_ldmark_table\n.long __start_ldmark_table - .\n.popsection",
        );
    };
}

/// A mark with no operands. Its template is raw, so its text may hold braces and `$`.
#[doc(hidden)]
#[macro_export]
macro_rules! __plain {
    ($kind:literal, $name:literal, $note:literal) => {{
        $crate::__check!(raw: $name, $note);
        // SAFETY: a record holds no instructions.
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe {
            $crate::__raw_asm!($crate::__record!($kind, 0, "0, 0, 0", $name, $note, ""))
        }
    }};
}

/// In Intel syntax LLVM drops every `$`, even from a string.
#[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __raw_asm {
    ($text:expr) => {
        ::core::arch::asm!($text, options(raw, att_syntax, nomem, nostack, preserves_flags))
    };
}

#[cfg(not(any(target_arch = "x86", target_arch = "x86_64")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __raw_asm {
    ($text:expr) => {
        ::core::arch::asm!($text, options(raw, nomem, nostack, preserves_flags))
    };
}

/// The assembly for one record. `$kind` and `$flags` are numbered as in ldmark's `docs/formats.md`, and `$numbers` is
/// the id and the two halves of the value.
#[doc(hidden)]
#[macro_export]
#[rustfmt::skip]
macro_rules! __record {
    ($kind:literal, $flags:literal, $numbers:literal, $name:literal, $note:literal, $operand:literal) => {
        concat!(
            "9901: .pushsection ", $crate::__records_section!(), "\n.balign 8\n",
            ".byte 1, ", $kind, ", ", $flags, ", 0\n.long ", $numbers, "\n",
            ".dc.a 9901b\n.balign 8\n.long ", line!(), "\n",
            ".asciz ", stringify!($name), ", ", stringify!($note), ", \"", file!(), "\", \"", $operand, "\"\n",
            ".popsection",
        )
    };
}

/// Fails to compile unless the text will arrive as written.
#[doc(hidden)]
#[macro_export]
macro_rules! __check {
    (raw: $name:literal, $note:literal) => {
        const _: () = {
            $crate::text::check_literal(stringify!($name));
            $crate::text::check_literal(stringify!($note));
            $crate::text::check_path(file!());
        };
    };
    (template: $name:literal, $note:literal) => {
        $crate::__check!(raw: $name, $note);
        const _: () = $crate::text::check_template(concat!($name, $note, file!()));
    };
}
