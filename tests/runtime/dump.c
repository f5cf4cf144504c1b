/* Prints its own table with the load bias taken off, and checks the searches against the walk. dump.rs is its twin. */
#define _GNU_SOURCE
#include <assert.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "beacon.h"

#define ROOM (1 << 18)
LDMARK_RESERVE(ROOM);

static uintptr_t bias;
static const struct ldmark_table *table;

static int read_bias(struct dl_phdr_info *program, size_t size, void *context) {
    bias = program->dlpi_addr;
    return 1;
}

static unsigned long linked(const void *address) { return address ? (uintptr_t)address - bias : 0; }

INLINE void inlined(void) { MARKED("twice", 1); }

static NOINLINE void marked(void) {
    LDMARK_BEGIN("range");
    inlined(), inlined();
    LDMARK_END("range");
    LDMARK_VALUE("valued", 0xfedcba9876543210);
    LDMARK_NOTE("\xc3\xa9 sorts last", "text");
}

static NOINLINE int is_called_properly(void) { return ldmark_is_return_address(__builtin_return_address(0)); }

static void marks(void) {
    struct ldmark_mark mark, found;
    for (size_t i = 0; ldmark_get_mark(table, i, &mark); i++) {
        printf("mark %lx %s %lx %llx %s %s\n", linked(mark.address), mark.name, linked(mark.end),
               (unsigned long long)mark.value, mark.note, mark.function);
        assert(ldmark_mark_at(table, mark.address, &found) && found.address == mark.address);
        assert(ldmark_get_named(table, mark.name, 0, &found) && strcmp(found.name, mark.name) == 0);
        assert(mark.has_value == (strcmp(mark.name, "valued") == 0));
    }
}

static void calls(void) {
    struct ldmark_call call;
    for (size_t i = 0; ldmark_get_call(table, i, &call); i++) {
        printf("call %lx %lx %lx %s\n", linked(call.address), linked(call.return_address), linked(call.target),
               call.callee);
        assert(!call.return_address || ldmark_is_return_address(call.return_address));
        assert(!call.return_address || !ldmark_is_return_address((const char *)call.return_address - 1));
    }
}

static void blocks(void) {
    struct ldmark_block block, found;
    for (size_t i = 0; ldmark_get_block(table, i, &block); i++) {
        printf("block %lx %zu %zu", linked(block.address), block.size, block.fixups);
        for (size_t next = 0; next < block.successors; next++)
            printf(" %lx", linked(ldmark_successor(table, &block, next)));
        printf("\n");
        assert(ldmark_block_at(table, (const char *)block.address + block.size - 1, &found));
        assert(found.address == block.address && ldmark_covers(table, block.address));
    }
    assert(!ldmark_block_at(table, &block, &found) && !ldmark_block_at(table, NULL, &found));
}

static void fixups(void) {
    struct ldmark_fixup fixup;
    for (size_t i = 0; ldmark_get_fixup(table, i, &fixup); i++)
        printf("fixup %lx %zu %lx %s %d\n", linked(fixup.address), fixup.size, linked(fixup.target), fixup.type,
               fixup.pc_relative);
}

static void other_versions_read_as_empty(void) {
    size_t size = ROOM;
    char *copy = memcpy(malloc(size), table, size);
    assert(ldmark_open(table, size) == table && (copy[9] == 0) == (ldmark_open(copy, size) != NULL));
    if (copy[9]) return; /* a compact table opens only in place */
    assert(ldmark_open(copy, size) && !ldmark_open(copy, 300));
    copy[8]++;
    assert(!ldmark_open(copy, size));
}

int main(void) {
    const void *at[3] = {NULL, NULL, NULL};
    dl_iterate_phdr(read_bias, NULL);
    table = ldmark_own_table();
    marked();
    printf("tables %u, called properly %d\n", ldmark_tables(), is_called_properly());
    marks(), calls(), blocks(), fixups();
    if (!table) return (int)ldmark_find("twice", at, 3);

    assert(ldmark_find("twic", at, 3) == 0 && ldmark_find("twice!", at, 3) == 0);
    assert(ldmark_find("twice", at, 1) == 2 && !at[1] && ldmark_find("twice", at, 3) == 2);
    printf("found %lx %lx\n", linked(at[0]), linked(at[1]));
    other_versions_read_as_empty();
    return 0;
}
