/* Uses the readers with no libc. On AArch64 of either byte order it is a whole program. */
#include "ldmark.h"

LDMARK_RESERVE(8192);

int uses_every_reader(const struct ldmark_table *table, const void *pc) {
    struct ldmark_mark mark;
    struct ldmark_block block;
    struct ldmark_fixup fixup;
    struct ldmark_function function;
    if (ldmark_may_return(pc, pc) && ldmark_open(pc, 1000) && ldmark_function_at(table, pc, &function))
        return ldmark_get_function(table, 1, &function);
    return ldmark_tables() && ldmark_find("x", &pc, 1) && ldmark_is_return_address(pc) && ldmark_covers(table, pc) &&
           ldmark_mark_at(table, pc, &mark) && ldmark_block_at(table, pc, &block) &&
           ldmark_successor(table, &block, 0) && ldmark_get_fixup(table, ldmark_count(table, LDMARK_CALLS), &fixup);
}

#ifdef __aarch64__
void _start(void) {
    struct ldmark_mark here, valued;
    const void *pc;
    long failed;
    __asm__ volatile(LDMARK_ASM("here") "adr %0, ." : "=r"(pc));
    LDMARK_VALUE("valued", 0x0102030405060708);
    failed = !(ldmark_get_named(ldmark_own_table(), "here", 0, &here) && here.address == pc &&
               ldmark_get_named(ldmark_own_table(), "valued", 0, &valued) && valued.value == 0x0102030405060708);
    __asm__ volatile("mov x0, %0\nmov x8, 93\nsvc 0" : : "r"(failed) : "x0", "x8"); /* exit */
}
#endif
