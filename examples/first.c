/* Marks a few instructions, and prints where each one runs.
 *
 * The marked instruction reads the program counter, so the program learns its addresses from the CPU and not from
 * ldmark. Each is the map's address plus the load bias.
 */
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>

#include "ldmark.h"

#if defined(__x86_64__)
#define READ_PC "1: lea 1b(%%rip), %0"
#elif defined(__aarch64__)
#define READ_PC "adr %0, ."
#else
#error "this example reads the program counter of x86-64 or AArch64"
#endif

#define MARK_AND_PRINT(name)                                                                       \
    do {                                                                                           \
        void *pc;                                                                                  \
        __asm__ volatile(LDMARK_ASM(name) READ_PC : "=r"(pc));                                     \
        printf("%-9s runs at %p\n", name, pc);                                                     \
    } while (0)

/* The map has a record for each copy of an inlined mark. */
static inline __attribute__((always_inline)) void step(void) { MARK_AND_PRINT("step"); }

/* Nothing calls this, so the linker collects it, and the map says so. */
void unused(void) { MARK_AND_PRINT("unused"); }

static int print_bias(struct dl_phdr_info *program, size_t size, void *context) {
    (void)size, (void)context;
    printf("the load bias is  0x%jx\n", (uintmax_t)program->dlpi_addr);
    return 1; /* The program itself comes first. */
}

int main(void) {
    dl_iterate_phdr(print_bias, NULL);
    MARK_AND_PRINT("start");
    step();
    step();
    MARK_AND_PRINT("finish");
    return 0;
}
