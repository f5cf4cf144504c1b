/* A module with a mark in each of two sections. Prints where they run. */
#include <linux/module.h>

#define LDMARK_MARKS_ONLY
#include "ldmark.h"

static noinline void *marked(void) {
    void *pc;
    asm volatile("nop\n" LDMARK_ASM("in_module") "1: lea 1b(%%rip), %0" : "=r"(pc));
    return pc;
}

static int __init report(void) {
    void *pc;
    asm volatile(LDMARK_ASM("in_module_init") "1: lea 1b(%%rip), %0" : "=r"(pc));
    pr_info("running in_module_init %px\n", pc);
    pr_info("running in_module %px\n", marked());
    return 0;
}
module_init(report);
MODULE_LICENSE("Dual MIT/GPL");
