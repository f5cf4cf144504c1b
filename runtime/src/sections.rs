//! What differs between file formats: the sections of the records and of the table, and how a program finds the latter.

#[cfg(not(any(windows, target_vendor = "apple")))]
mod format {
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __records_section {
        () => {
            ".ldmark,\"e?\",\"progbits\""
        };
    }

    #[doc(hidden)]
    #[macro_export]
    macro_rules! __room {
        () => {
            ".pushsection ldmark_table,\"aR\",\"progbits\"\n.balign 8\n.zero {}\n.popsection"
        };
    }

    // Never inlined, so that the directives and the references stay in one object file.
    #[inline(never)]
    pub fn bounds() -> [*const u8; 2] {
        extern "C" {
            static __start_ldmark_table: [u8; 0];
            static __stop_ldmark_table: [u8; 0];
        }
        // SAFETY: these are only directives. Stable Rust has no other way to declare a weak symbol.
        unsafe {
            core::arch::asm!(
                ".weak __start_ldmark_table, __stop_ldmark_table",
                ".hidden __start_ldmark_table, __stop_ldmark_table",
                options(nomem, nostack, preserves_flags),
            );
        }
        [(&raw const __start_ldmark_table).cast(), (&raw const __stop_ldmark_table).cast()]
    }
}

#[cfg(target_vendor = "apple")]
mod format {
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __records_section {
        () => {
            "__DWARF,__ldmark,regular,debug"
        };
    }

    #[doc(hidden)]
    #[macro_export]
    macro_rules! __room {
        () => {
            ".pushsection __TEXT,__ldmark_table,regular,no_dead_strip\n.balign 8\n.zero {}\n.popsection"
        };
    }

    pub fn bounds() -> [*const u8; 2] {
        // The first byte keeps the compiler from putting an underscore before the name.
        extern "C" {
            #[link_name = "\x01section$start$__TEXT$__ldmark_table"]
            static START: [u8; 0];
            #[link_name = "\x01section$end$__TEXT$__ldmark_table"]
            static END: [u8; 0];
        }
        [(&raw const START).cast(), (&raw const END).cast()]
    }
}

#[cfg(windows)]
mod format {
    #[cfg(target_pointer_width = "64")]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __records_section {
        () => {
            ".ldmark,\"drn\""
        };
    }

    #[cfg(not(target_pointer_width = "64"))]
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __records_section {
        () => {
            compile_error!("ldmark: for Windows, marks need x86-64 or ARM64")
        };
    }

    /// GNU ld collects what nothing refers to. It keeps `.jcr`, which was for Java and which nothing reads any more.
    #[doc(hidden)]
    #[macro_export]
    macro_rules! __room {
        () => {
            ".pushsection .ldmtab,\"dr\"\n.balign 8\n9902: .zero {}\n.section .jcr,\"dw\"\n.balign 8\n.quad 9902b\n.popsection"
        };
    }

    /// Linkers for Windows make no symbols for a section's ends, but the module's headers are loaded with it.
    pub fn bounds() -> [*const u8; 2] {
        extern "C" {
            static __ImageBase: [u8; 0];
        }
        let base: *const u8 = core::hint::black_box(&raw const __ImageBase).cast();
        // SAFETY: each offset is that of a field in the headers, which the loader has checked and mapped.
        let word_at = |offset: usize| unsafe { base.add(offset).cast::<u32>().read_unaligned() } as usize;
        let header = word_at(60);
        let first_section = header + 24 + (word_at(header + 20) & 0xffff);
        let name = [*b".ldm", *b"tab\0"].map(|half| u32::from_le_bytes(half) as usize);
        for section in (0..word_at(header + 4) >> 16).map(|number| first_section + 40 * number) {
            if [word_at(section), word_at(section + 4)] == name {
                let start = base.wrapping_add(word_at(section + 12));
                return [start, start.wrapping_add(word_at(section + 8))];
            }
        }
        [base, base]
    }
}

/// The bytes that are reserved for the table of the module that this crate is linked into.
pub(crate) fn own_room() -> &'static [u8] {
    // The compiler takes two statics to be distinct and not null. With no section they are neither.
    let [start, end] = core::hint::black_box(format::bounds());
    match end as usize - start as usize {
        0 => &[],
        // SAFETY: these are the ends of a read-only section of this module.
        size => unsafe { core::slice::from_raw_parts(start, size) },
    }
}
