/* Prints what ldmark_move says of each function, apart from its reach. Link it statically. */
#include <stdio.h>

#include "ldmark.h"

static _Alignas(4) char room[1 << 20];

int main(void) {
    const struct ldmark_table *table = ldmark_own_table();
    struct ldmark_row_ function;
    struct ldmark_fixup culprit;
    for (size_t i = 0; ldmark_read_(table, LDMARK_FUNCTIONS_, i, &function); i++) {
        const char *begin = ldmark_loaded_(table, function.address);
        enum ldmark_move_status status = ldmark_move(table, begin, begin + function.second, room, &culprit);
        const char *verdict = ldmark_move_message(status);
        if (status == LDMARK_MOVED || status == LDMARK_OUT_OF_REACH) verdict = "null";
        if (status == LDMARK_FALLS_THROUGH) verdict = "\"falls-through\"";
        if (status == LDMARK_REENTERED) verdict = "\"reentered\"";
        printf("\"%p\" %s\n", (const void *)begin, verdict);
    }
    return 0;
}
