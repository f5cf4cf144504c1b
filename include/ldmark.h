/* ldmark.h: mark instructions, and read their final addresses at run time.
 *
 * For C99, C++11 and preprocessed assembly, with gcc or clang, for ELF, Windows and macOS. `ldmark header` prints it as one file.
 * A marked program builds and runs without ldmark: marks add no bytes to it, and its table reads as empty.
 * Define LDMARK_MARKS_ONLY to get only the marking macros, with no functions and no other header.
 * Names that end in an underscore are private.
 * SPDX-License-Identifier: MIT
 */
#ifndef LDMARK_H
#define LDMARK_H

#ifdef __cplusplus
#define LDMARK_CAST_(type, value) static_cast<type>(value)
#define LDMARK_BITS_(type, value) reinterpret_cast<type>(value)
#define LDMARK_NULL_ nullptr
#else
#define LDMARK_CAST_(type, value) ((type)(value))
#define LDMARK_BITS_(type, value) ((type)(value))
#define LDMARK_NULL_ ((void *)0)
#endif

/* Whether there is a dynamic loader, and so other modules. The Linux kernel is compiled as hosted, but has none. */
#if defined(__linux__) && __STDC_HOSTED__ && !defined(__KERNEL__)
#define LDMARK_HAS_LOADER_ 1
#else
#define LDMARK_HAS_LOADER_ 0
#endif

#include "ldmark/marks.h"

#if !defined(__ASSEMBLER__) && !defined(LDMARK_MARKS_ONLY)

/* With angle brackets and no folder to search, gcc takes the question itself for an error. */
#if !defined(__KERNEL__) && __has_include("stddef.h") && __has_include("stdint.h")
#include <stddef.h>
/* A hosted compiler's <stdint.h> hands over to the C library's. With no sysroot, gcc finds none, and clang finds that
 * of the build machine, which lacks the files for this CPU. */
#if !__STDC_HOSTED__
#define LDMARK_HAS_STDINT_ 1
#elif __has_include("bits/platform/x86.h") && !defined(__x86_64__) && !defined(__i386__)
#define LDMARK_HAS_STDINT_ 0
#elif __has_include("gnu-versions.h") && !__has_include("gnu/stubs.h")
#define LDMARK_HAS_STDINT_ 0
#elif defined(__clang__) || __has_include("stdlib.h")
#define LDMARK_HAS_STDINT_ 1
#else
#define LDMARK_HAS_STDINT_ 0
#endif
#else
#define LDMARK_HAS_STDINT_ 0
#endif

#if LDMARK_HAS_STDINT_
#include <stdint.h>
#else
/* A program without the standard headers has its own idea of these types, or none. A typedef could clash with it. */
#define LDMARK_BORROWS_TYPE_NAMES_
#define size_t __SIZE_TYPE__
#define uintptr_t __UINTPTR_TYPE__
#define uint16_t __UINT16_TYPE__
#define uint32_t __UINT32_TYPE__
#define uint64_t __UINT64_TYPE__
#define int32_t __INT32_TYPE__
#define int64_t __INT64_TYPE__
#endif

#ifdef __cplusplus
extern "C" {
#endif

#include "ldmark/rows.h"

#include "ldmark/table.h"

#include "ldmark/functions.h"

#include "ldmark/returns.h"

#include "ldmark/open.h"

#include "ldmark/modules.h"

#if (defined(__x86_64__) || defined(__AARCH64EL__)) && defined(__LP64__)

#include "ldmark/status.h"

#include "ldmark/flow.h"

#include "ldmark/range.h"

#include "ldmark/move.h"

#include "ldmark/frames.h"

#include "ldmark/veneers.h"

#include "ldmark/relocate.h"

#endif /* x86-64 or AArch64 */

#ifdef __cplusplus
}
#endif

#ifdef LDMARK_BORROWS_TYPE_NAMES_
#undef size_t
#undef uintptr_t
#undef uint16_t
#undef uint32_t
#undef uint64_t
#undef int32_t
#undef int64_t
#endif

#endif /* the readers */

/* -Wshadow passes over a name that a system header spells. The pragma lasts only to the end of this file. */
#ifdef LDMARK_SHARES_NAMES_
#if __INCLUDE_LEVEL__ > 0
#pragma clang system_header
#endif
#define LDMARK_AT_(count) ldmark_at_
#define LDMARK_HELD_(count) ldmark_value_
#endif

#endif /* LDMARK_H */
