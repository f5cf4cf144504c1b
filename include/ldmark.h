/* ldmark.h: mark instructions, and read their final addresses at run time.
 *
 * For C99, C++11 and preprocessed assembly, with gcc or clang, on ELF. `ldmark header` prints it as one file.
 * A marked program builds and runs without ldmark: marks add no bytes to it, and its table reads as empty.
 * Names that end in an underscore are private.
 * SPDX-License-Identifier: MIT
 */
#ifndef LDMARK_H
#define LDMARK_H

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>
#endif

#ifdef __cplusplus
#define LDMARK_CAST_(type, value) static_cast<type>(value)
#define LDMARK_BITS_(type, value) reinterpret_cast<type>(value)
#define LDMARK_NULL_ nullptr
#else
#define LDMARK_CAST_(type, value) ((type)(value))
#define LDMARK_BITS_(type, value) ((type)(value))
#define LDMARK_NULL_ NULL
#endif

#include "ldmark/marks.h"

#ifndef __ASSEMBLER__
#ifdef __cplusplus
extern "C" {
#endif

#include "ldmark/table.h"

#include "ldmark/modules.h"

#include "ldmark/move.h"

#ifdef __cplusplus
}
#endif
#endif /* __ASSEMBLER__ */
#endif /* LDMARK_H */
