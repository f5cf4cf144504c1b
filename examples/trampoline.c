/* Copies a block of a function elsewhere at run time. The copy still jumps to a block of that function that stays put.
 *
 * The assembler resolves a jump within a function by itself, so the binary has no relocation to say that the jump is
 * there. ldmark's fixups table does, along with the block's call to printf and its reference to a string.
 */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <sys/mman.h>

#include "ldmark.h"

#if defined(__x86_64__)
#define READ_PC "1: lea 1b(%%rip), %0"
#define JUMP_TO_REGISTER "jmp *%0\n"
#define JUMP_TO_LABEL "jmp.d32 %l0\n" /* The short form reaches only 127 bytes. */
#elif defined(__aarch64__)
#define READ_PC "adr %0, ."
#define JUMP_TO_REGISTER "br %0\n"
#define JUMP_TO_LABEL "b %l0\n"
#else
#error "ldmark_move knows x86-64 and AArch64"
#endif

/* Runs the block at `entry`, which is the original or a copy. The block's edges are in the same asm statements as the
 * jumps, so the compiler can put nothing between them, and sees an ordinary path through the function. */
static __attribute__((noinline)) void run(const void *entry) {
    void *pc;
    __asm__ volatile(JUMP_TO_REGISTER LDMARK_ASM("block") "nop" : : "r"(entry) : "memory");
    __asm__ volatile(READ_PC : "=r"(pc));
    printf("the block runs at %p\n", pc);
    __asm__ goto(JUMP_TO_LABEL LDMARK_ASM("block end") "nop" : : : "memory" : trampoline);
    __builtin_trap();

trampoline:
    __asm__ volatile(READ_PC : "=r"(pc));
    printf("the trampoline runs at %p\n", pc);
}

/* Part of the program, so within reach of its code. The size and alignment suit every page size. */
static _Alignas(65536) char nearby[65536];

static void move_and_run(const void *begin, const void *end, char *copy) {
    struct ldmark_fixup fixup;
    enum ldmark_move_status status = ldmark_move(ldmark_own_table(), begin, end, copy, &fixup);
    printf("a copy at %p: %s\n", (void *)copy, ldmark_move_message(status));
    if (status == LDMARK_OUT_OF_REACH) printf("  it is the %s at %p\n", fixup.type, fixup.address);
    if (status == LDMARK_MOVED && mprotect(copy, sizeof nearby, PROT_READ | PROT_EXEC) == 0) run(copy);
}

int main(void) {
    const void *begin, *end;
    char *far = mmap((void *)((uintptr_t)nearby ^ (uintptr_t)1 << 36), sizeof nearby, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); /* 64 GiB away */
    if (ldmark_find("block", &begin, 1) != 1 || ldmark_find("block end", &end, 1) != 1) {
        fputs("the block is not in the table; link with --ldmark-emit=fixups --ldmark-embed\n", stderr);
        return 1;
    }
    run(begin);
    move_and_run(begin, end, nearby);
    if (far != MAP_FAILED) move_and_run(begin, end, far);
    return 0;
}
