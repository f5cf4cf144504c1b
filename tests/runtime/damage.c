/* Opens damaged copies of its own table, and runs every reader on those that open. A sanitizer judges the reads. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ldmark.h"

enum { ROUNDS = 1500, HEADER = 440 };

static uint64_t state = 27;
static volatile size_t sink;

static size_t below(size_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % (limit ? limit : 1);
}

static void read_around(const struct ldmark_table *table, size_t place, size_t places) {
    struct ldmark_mark mark;
    struct ldmark_call call = {0};
    struct ldmark_block block;
    struct ldmark_fixup fixup;
    struct ldmark_function function;
    const void *pc = NULL;
#define INDEX(kind) (ldmark_count(table, kind) * place / places - (place == places))
    if (ldmark_get_mark(table, INDEX(LDMARK_MARKS), &mark))
        sink += strlen(mark.note) + strlen(mark.source) + ldmark_find_in(table, mark.name, &pc, 1) +
                ldmark_get_named(table, "second", 0, &mark) + ldmark_mark_at(table, pc, &mark);
    if (ldmark_get_call(table, INDEX(LDMARK_CALLS), &call))
        sink += strlen(call.callee) + ldmark_is_return_address_in(table, call.return_address);
    if (ldmark_get_fixup(table, INDEX(LDMARK_FIXUPS), &fixup)) sink += strlen(fixup.type) + strlen(fixup.symbol);
    if (ldmark_get_function(table, place, &function)) sink += strlen(function.name);
    if (!ldmark_get_block(table, INDEX(LDMARK_BLOCKS), &block)) return;
    for (size_t i = 0; i < block.successors; i++) sink += ldmark_covers(table, ldmark_successor(table, &block, i));
    sink += ldmark_function_at(table, block.address, &function) + ldmark_block_at(table, block.address, &block);
    sink += ldmark_may_return_in(table, block.address, call.return_address);
    sink += ldmark_may_return_in(table, call.target, &pc);
}

/* A copy that says that it was linked for where it is, so that a compact one finds its code. */
static char *copy_of(const void *table, size_t size) {
    char *copy = memcpy(malloc(size), table, size);
    if (size >= 32) memcpy(copy + 24, &copy, sizeof copy);
    return copy;
}

int main(void) {
    const struct ldmark_table *own = ldmark_own_table();
    size_t size = ldmark_u64_(own, 16), opened = 0;
    char *copy = copy_of(own, size);
    LDMARK("first");
    LDMARK_NOTE("second", "a note");
    assert(ldmark_open(own, size) == own && ldmark_open(copy, size) && !ldmark_open(copy, size - 1));
    free(copy);

    for (int round = 0; round < ROUNDS; round++) {
        uint64_t length = round % 10 ? size : below(size);
        const struct ldmark_table *table;
        copy = copy_of(own, length);
        if (length >= 24) memcpy(copy + 16, &length, 8);
        for (size_t left = 1 + below(3); left && length == size; left--) {
            /* In the directory, near the start of a part, or anywhere. */
            size_t at = below(size), way = below(4);
            if (way == 0) at = below(HEADER);
            if (way == 1) at = (ldmark_u32_(own, 88 + 16 * below(22)) + below(80)) % size;
            copy[at] = below(2) ? copy[at] ^ 1 << below(8) : below(256);
        }
        table = ldmark_open(copy, length);
        opened += table != NULL;
        for (size_t place = 0; table && place <= 40; place++) read_around(table, place, 40);
        free(copy);
    }
    printf("%zu %zu\n", opened, ROUNDS - opened);
    return 0;
}
