/* A beacon is a harmless instruction whose encoding holds a number below 4096. Searching a linked file for it
 * (beacon.rs) gives true addresses with no help from ldmark, the linker or the symbol table.
 */
#include "ldmark.h"

#if defined(__x86_64__) || defined(__i386__)
#define BEACON_ASM(n) ".byte 0x0f, 0x1f, 0x80\n.long 0x6bea0000 + " #n /* nopl */
#elif defined(__aarch64__)
#define BEACON_ASM(n) "movk xzr, #(0xb000 + " #n "), lsl #48"
#elif defined(__riscv)
#define BEACON_ASM(n) ".insn u 0x37, x0, 0x6b000 + " #n /* lui, which the assembler may not compress */
#elif defined(__arm__)
#define BEACON_ASM(n) "movt ip, #(0xb000 + " #n ")"
#define BEACON_CLOBBERS "ip"
#elif defined(__powerpc64__)
#define BEACON_ASM(n) "cmplwi 6, 13, 0xb000 + " #n
#define BEACON_CLOBBERS "cr6"
#elif defined(__s390x__)
#define BEACON_ASM(n) ".short 0xc004\n.long 0x6bea0000 + " #n /* a branch that is never taken */
#endif

#ifndef BEACON_CLOBBERS
#define BEACON_CLOBBERS
#endif

/* A beacon that is unmarked, marked by a macro, and marked by a label. */
#define BEACON(n) __asm__ volatile(BEACON_ASM(n) : : : BEACON_CLOBBERS)
#define MARKED(name, n) __asm__ volatile(LDMARK_ASM(name) BEACON_ASM(n) : : : BEACON_CLOBBERS)
#ifdef __APPLE__
#define LABEL(name) ".alt_entry " name "\n" name ":\n" /* or the linker would take it for another function */
#else
#define LABEL(name) name ":\n"
#endif
#define LABELLED(name, n) __asm__ volatile(LABEL(name) BEACON_ASM(n) : : : BEACON_CLOBBERS)

#define NOINLINE __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))
