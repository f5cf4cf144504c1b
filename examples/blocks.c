/* Reads the size and the fixup count of each basic block of a function from a section of its own binary. */
#include <stdio.h>
#include <string.h>

#include "ldmark.h"

long longest;

int collatz(long number) {
    int steps = 0;
    for (; number > 1; steps++) {
        if (number > longest) printf("a new peak: %ld\n", longest = number);
        number = number % 2 ? 3 * number + 1 : number / 2;
    }
    return steps;
}

int main(void) {
    const struct ldmark_table *table = ldmark_own_table();
    const char *start = (const char *)collatz;
    struct ldmark_block first, block;
    if (!ldmark_block_at(table, start, &first)) {
        fputs("there is no blocks table; link with --ldmark-emit=blocks --ldmark-embed\n", stderr);
        return 1;
    }
    for (size_t i = ldmark_seek(table, LDMARK_BLOCKS, start); ldmark_get_block(table, i, &block); i++) {
        if (strcmp(block.function, first.function) != 0) break;
        printf("block at +0x%tx has size %zu and fixups %zu\n", (const char *)block.address - start, block.size,
               block.fixups);
    }
    return 0;
}
