/* Link it into any program. Where the file `pairs` exists, the program prints whether each return in it is allowed, as
 * 1 or 0, and does nothing else. Each line has two link-time addresses. */
#include <stdio.h>
#include <stdlib.h>

#include "ldmark.h"

__attribute__((constructor)) static void ask(void) {
    FILE *pairs = fopen("pairs", "r");
    const struct ldmark_table *table = ldmark_own_table();
    unsigned long from, to;
    if (!pairs) return;
    while (fscanf(pairs, "%lx %lx", &from, &to) == 2)
        putchar('0' + ldmark_may_return(ldmark_loaded_(table, from), ldmark_loaded_(table, to)));
    exit(0);
}
