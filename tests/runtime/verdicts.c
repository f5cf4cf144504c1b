/* Prints what ldmark_relocate_function and ldmark_move say of each function, apart from its reach. */
#include <stdio.h>

#include "ldmark.h"

static _Alignas(16) char room[1 << 20];

static const char *verdict(enum ldmark_move_status status) {
    if (status == LDMARK_MOVED || status == LDMARK_OUT_OF_REACH) return "null";
    if (status == LDMARK_FALLS_THROUGH) return "\"falls-through\"";
    if (status == LDMARK_EXPOSES_LABEL) return "\"exposes-label\"";
    return status == LDMARK_REENTERED ? "\"reentered\"" : ldmark_move_message(status);
}

int main(void) {
    const struct ldmark_table *table = ldmark_own_table();
    struct ldmark_row_ part;
    struct ldmark_function function;
    struct ldmark_copy copy;
    for (size_t i = 0; ldmark_read_(table, LDMARK_FUNCTIONS_, i, &part); i++) {
        const char *begin = ldmark_loaded_(table, part.address);
        if (!ldmark_function_at(table, begin, &function)) return 1;
        printf("\"%p\" ", (const void *)begin);
        printf("%s ", verdict(ldmark_relocate_function(table, &function, room, sizeof room, &copy)));
        ldmark_release(&copy);
        puts(verdict(ldmark_move(table, begin, begin + part.second, room + part.address % 16, &copy.culprit)));
    }
    return 0;
}
