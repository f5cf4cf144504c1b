/* ldmark.h: mark instructions, and read their final addresses at run time.
 *
 * For C, C++ and preprocessed assembly, with gcc or clang, on ELF. `ldmark header` prints this file.
 * A marked program builds and runs without ldmark: marks add no bytes to it, and its table reads as empty.
 * SPDX-License-Identifier: MIT
 */
#ifndef LDMARK_H
#define LDMARK_H

/* ---- Marks ----
 *
 *   LDMARK("name");                          this point in the instruction stream
 *   LDMARK_VALUE("name", 42);                with a 64-bit constant
 *   LDMARK_NOTE("name", "any text");         with text
 *   x = LDMARK_LOAD("name", p);              exactly the load of *p
 *   LDMARK_STORE("name", p, v);              exactly the store
 *   LDMARK_BEGIN("r"); ... LDMARK_END("r");  a range
 *   asm volatile(LDMARK_ASM("name") "insn"); exactly the next instruction
 *
 * A point is only a point: the optimiser may move neighbouring code across it.
 *
 * Each macro writes a record into the section .ldmark, which linkers leave out of their output. Text is stored as it
 * is spelled in the source, quotes and all, because assemblers and C disagree about escapes.
 */

#define LDMARK_QUOTE_(...) #__VA_ARGS__
#define LDMARK_STRING_(...) LDMARK_QUOTE_(__VA_ARGS__)

#ifdef __ASSEMBLER__

/* clang-format off */
#define LDMARK_RECORD_(kind, flags, value, name, note)                                             \
    9901: .pushsection .ldmark,"e?","progbits"; .balign 8;                                         \
    .byte 1, kind, flags, 0; .long 0, (value) & 0xffffffff, ((value) >> 32) & 0xffffffff;          \
    .dc.a 9901b; .balign 8; .long __LINE__;                                                        \
    .asciz LDMARK_STRING_(name), LDMARK_STRING_(note), LDMARK_STRING_(__FILE__), ""; .popsection
/* clang-format on */

#define LDMARK(name) LDMARK_RECORD_(2, 1, 0, name, "")
#define LDMARK_VALUE(name, value) LDMARK_RECORD_(2, 3, value, name, "")
#define LDMARK_NOTE(name, note) LDMARK_RECORD_(2, 1, 0, name, note)
#define LDMARK_BEGIN(name) LDMARK_RECORD_(3, 1, 0, name, "")
#define LDMARK_END(name) LDMARK_RECORD_(4, 1, 0, name, "")

#else

#include <stddef.h>
#include <stdint.h>

/* Without `inline`, gcc counts a record's lines as instructions and stops inlining the function. */
#if defined(__clang__) ? __clang_major__ >= 11 : __GNUC__ >= 9
#define LDMARK_EMIT_ __asm__ __volatile__ __inline__
#else
#define LDMARK_EMIT_ __asm__ __volatile__
#endif

#define LDMARK_SPELL_(text) LDMARK_STRING_(LDMARK_STRING_(text))
#define LDMARK_TEXT_(name, note, file) LDMARK_SPELL_(name) "," LDMARK_SPELL_(note) "," LDMARK_SPELL_(file) ",\"\""
#define LDMARK_OPERAND_(operand) "\"\",\"\",\"\",\"" operand "\""

#define LDMARK_RECORD_(kind, flags, id, value, strings)                                            \
    "9901: .pushsection .ldmark,\"e?\",\"progbits\"\n.balign 8\n"                                  \
    ".byte 1," #kind "," flags ",0\n.long " LDMARK_STRING_(id) "," value "\n"                      \
    ".dc.a 9901b\n.balign 8\n.long " LDMARK_STRING_(__LINE__) "\n.asciz " strings "\n.popsection\n"

/* Text goes through basic asm, where `%` and braces mean nothing. The `sizeof` rejects what is not a literal. */
#define LDMARK_PLAIN_(kind, id, name, note)                                                        \
    do {                                                                                           \
        (void)sizeof("" name note);                                                                \
        LDMARK_EMIT_(LDMARK_RECORD_(kind, "1", id, "0,0", LDMARK_TEXT_(name, note, __FILE__)));    \
    } while (0)

#define LDMARK(name) LDMARK_PLAIN_(1, 0, name, "")
#define LDMARK_NOTE(name, note) LDMARK_PLAIN_(1, 0, name, note)
#define LDMARK_BEGIN(name) LDMARK_PLAIN_(3, 0, name, "")
#define LDMARK_END(name) LDMARK_PLAIN_(4, 0, name, "")

/* A record that needs operands borrows its text from a record of kind 9 with the same number. */
#define LDMARK_ID_ (__LINE__ * 4096 + __COUNTER__) & 0x7fffffff

#ifdef __riscv
#define LDMARK_HALVES_ "%0,%1"
#else
#define LDMARK_HALVES_ "%c0,%c1"
#endif

#define LDMARK_VALUE(name, value) LDMARK_VALUE_(LDMARK_ID_, name, value)
#define LDMARK_VALUE_(id, name, value)                                                             \
    do {                                                                                           \
        LDMARK_PLAIN_(9, id, name, "");                                                            \
        LDMARK_EMIT_(LDMARK_RECORD_(1, "6", id, LDMARK_HALVES_, LDMARK_OPERAND_(""))               \
                     :                                                                             \
                     : "i"(LDMARK_CAST_(int32_t, LDMARK_CAST_(uint64_t, value) & 0xffffffffu)),    \
                       "i"(LDMARK_CAST_(int32_t, LDMARK_CAST_(uint64_t, value) >> 32)));           \
    } while (0)

#ifdef __cplusplus
#define LDMARK_CAST_(type, value) static_cast<type>(value)
extern "C++" {
template <class T> T ldmark_pointee_(const volatile T *);
}
#define LDMARK_POINTEE_(pointer) __typeof__(ldmark_pointee_(pointer))
#else
#define LDMARK_CAST_(type, value) ((type)(value))
#define LDMARK_POINTEE_(pointer) __typeof__(((void)0, *(pointer)))
#endif

/* Unoptimised code keeps its variables in the frame, and the record says so, so that those accesses are passed over. */
#ifdef __OPTIMIZE__
#define LDMARK_BRACKET_FLAGS_ "4"
#else
#define LDMARK_BRACKET_FLAGS_ "12"
#endif
#define LDMARK_BRACKET_(kind, id, operand) LDMARK_RECORD_(kind, LDMARK_BRACKET_FLAGS_, id, "0,0", LDMARK_OPERAND_(operand))

/* The pointer and the value pass through the brackets, so that only the access itself is left between them. */
#define LDMARK_LOAD(name, pointer) LDMARK_LOAD_(LDMARK_ID_, __COUNTER__, name, pointer)
#define LDMARK_LOAD_(id, unique, name, pointer)                                                    \
    __extension__({                                                                                \
        const volatile LDMARK_POINTEE_(pointer) *LDMARK_LOCAL_(at, unique) = (pointer);            \
        LDMARK_POINTEE_(pointer) LDMARK_LOCAL_(value, unique);                                     \
        LDMARK_PLAIN_(9, id, name, "");                                                            \
        LDMARK_EMIT_(LDMARK_BRACKET_(5, id, "%0") : "+r"(LDMARK_LOCAL_(at, unique)));              \
        LDMARK_LOCAL_(value, unique) = *LDMARK_LOCAL_(at, unique);                                 \
        LDMARK_EMIT_(LDMARK_BRACKET_(7, id, "") : "+r"(LDMARK_LOCAL_(value, unique)));             \
        LDMARK_LOCAL_(value, unique);                                                              \
    })

#define LDMARK_STORE(name, pointer, value) LDMARK_STORE_(LDMARK_ID_, name, pointer, value)
#define LDMARK_STORE_(id, name, pointer, value)                                                    \
    do {                                                                                           \
        volatile LDMARK_POINTEE_(pointer) *ldmark_at_ = (pointer);                                 \
        LDMARK_POINTEE_(pointer) ldmark_value_ = (value);                                          \
        LDMARK_PLAIN_(9, id, name, "");                                                            \
        LDMARK_EMIT_(LDMARK_BRACKET_(6, id, "%0") : "+r"(ldmark_at_), "+r"(ldmark_value_));        \
        *ldmark_at_ = ldmark_value_;                                                               \
        LDMARK_EMIT_(LDMARK_BRACKET_(7, id, "") : : "r"(ldmark_at_));                              \
    } while (0)

/* Loads nest, so their variables need names of their own. */
#define LDMARK_LOCAL_(role, unique) ldmark_##role##unique##_

/* The name becomes part of the user's template, where a folder's `%` would be an operand. */
#ifdef __FILE_NAME__
#define LDMARK_FILE_ __FILE_NAME__
#else
#define LDMARK_FILE_ __FILE__
#endif

/* In extended asm, `a{b|c}d` would turn into `abd`. The braces around the unused copy make that a compile error. */
#define LDMARK_ASM(name)                                                                           \
    ".if 0\n.ascii \"{\"," LDMARK_SPELL_(name) ",\"}\"\n.endif\n"                                  \
    LDMARK_RECORD_(2, "1", 0, "0,0", LDMARK_TEXT_(name, "", LDMARK_FILE_))

#endif /* __ASSEMBLER__ */
#endif /* LDMARK_H */
