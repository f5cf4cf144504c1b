/* Link it into any program. Before that starts, it moves every function that it can, leads each entry to its copy, and
 * fills the rest of the original with traps. It writes the names of those that stayed to the file `stayed`. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>

#include "ldmark.h"

enum { ANY_USE = PROT_READ | PROT_WRITE | PROT_EXEC, JUMP_SIZE = 5 };

extern char _start[];

static _Alignas(65536) char room[1 << 20];
static struct {
    volatile char *begin;
    size_t size;
    char *copy; /* null for a cold part */
} originals[4096];

__attribute__((constructor)) static void move_all(void) {
    const struct ldmark_table *table = ldmark_own_table();
    FILE *stayed = fopen("stayed", "w");
    struct ldmark_function function, found;
    struct ldmark_row_ part;
    struct ldmark_copy copy;
    size_t count = 0, used = 0;
    assert(mprotect(room, sizeof room, ANY_USE) == 0);
    for (size_t i = 0; ldmark_get_function(table, i, &function); i++) {
        size_t parts = 0, size = 0;
        /* Two functions are running already. */
        if (function.address == (void *)move_all || function.address == _start || function.size < JUMP_SIZE) continue;
        if (ldmark_relocate_function(table, &function, room + used, sizeof room - used, &copy) != LDMARK_MOVED) {
            fprintf(stayed, "%s\n", function.name);
            continue;
        }
        for (size_t row = 0; ldmark_read_(table, LDMARK_FUNCTIONS_, row, &part); row++) {
            char *begin = (char *)ldmark_loaded_(table, part.address);
            if (!ldmark_function_at(table, begin, &found) || found.address != function.address) continue;
            originals[count].begin = begin;
            originals[count].size = part.second;
            originals[count++].copy = begin == function.address ? room + used : NULL;
            assert(mprotect((void *)((uintptr_t)begin & -4096), (uintptr_t)begin % 4096 + part.second, ANY_USE) == 0);
            parts++, size += part.second;
        }
        assert(parts == function.parts && size == function.total_size);
        used += (copy.size + 15) & -16;
    }
    fclose(stayed);

    /* Nothing here calls a function of this module, which may be half overwritten. */
    for (size_t i = 0; i < count; i++) {
        volatile char *begin = originals[i].begin;
        long distance = originals[i].copy - (char *)begin;
#ifdef __x86_64__
        for (size_t at = 0; at < originals[i].size; at++) begin[at] = '\xcc';
        if (originals[i].copy) *begin = '\xe9', *(volatile int *)(begin + 1) = distance - 5;
#else
        for (size_t at = 0; at < originals[i].size; at++) begin[at] = 0;
        if (originals[i].copy) *(volatile unsigned *)begin = 0x14000000 | (distance >> 2 & 0x3ffffff);
#endif
    }
}
