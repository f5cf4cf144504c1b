/* Prints each instruction of each function, as the header's own decoder finds them. Link it statically. */
#include <stdio.h>

#include "ldmark.h"

int main(void) {
    const struct ldmark_table *table = ldmark_own_table();
    struct ldmark_row_ function;
    for (size_t i = 0; ldmark_read_(table, LDMARK_FUNCTIONS_, i, &function); i++) {
        const unsigned char *at = ldmark_loaded_(table, function.address), *end = at + function.second;
        while (at < end) {
            const unsigned char *instruction = at;
            struct ldmark_field_ field;
            if (ldmark_step_(&at, &field) == LDMARK_UNDECODED_) return printf("undecoded %p\n", (void *)instruction);
            printf("%lx %ld\n", (unsigned long)instruction, (long)(at - instruction));
        }
    }
    return 0;
}
