/* Built into the kernel. Prints where its mark runs, and where the embedded table says that it is. */
#include <linux/init.h>
#include <linux/printk.h>

#include "ldmark.h"

LDMARK_RESERVE(4096);

static noinline void *marked(void) {
    void *pc;
    asm volatile(LDMARK_ASM("in_core") "1: lea 1b(%%rip), %0" : "=r"(pc));
    return pc;
}

static int __init report(void) {
    const void *found = NULL;
    ldmark_find("in_core", &found, 1);
    pr_info("running in_core %px\n", marked());
    pr_info("table in_core %px\n", found);
    return 0;
}
late_initcall(report);
