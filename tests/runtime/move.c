/* Moves the functions of movable.S, and lets the CPU judge the copies. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>

#include "ldmark.h"

extern char every_encoding[], every_encoding_end[], short_reach[], short_reach_end[], next_door[];
extern char runs_on[], runs_on_end[], comes_back[], comes_back_end[];

static _Alignas(65536) char room[65536];
static struct ldmark_fixup fixup;
static struct ldmark_copy relocated;

static enum ldmark_move_status move(const char *begin, const char *end, char *copy) {
    return ldmark_move(ldmark_own_table(), begin, end, copy, &fixup);
}

static enum ldmark_move_status relocate(const char *begin, const char *end, size_t size) {
    return ldmark_relocate(ldmark_own_table(), begin, end, room, size, &relocated);
}

static int call(char *code, int argument) { return ((int (*)(int))code)(argument); }

static void make_writable(const char *code) {
    assert(mprotect((void *)((uintptr_t)code & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
}

int main(void) {
    const struct ldmark_table *table = ldmark_own_table();
    if (!(ldmark_tables() & LDMARK_FIXUPS)) {
        puts(ldmark_move_message(move(every_encoding, every_encoding_end, room)));
        return 0;
    }
    assert(mprotect(room, sizeof room, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    assert(call(every_encoding, 0) == 22 && call(every_encoding, 1) == 122);
    /* Some of these straddle a page. */
    for (char *copy = room + 3900; copy < room + 4200; copy += 4) {
        assert(move(every_encoding, every_encoding_end, copy) == LDMARK_MOVED);
        assert(call(copy, 0) == 22 && call(copy, 1) == 122);
    }

    make_writable(next_door), make_writable(next_door + 4);
    assert(move(short_reach, short_reach_end, next_door) == LDMARK_MOVED);
    call(next_door, 0);
    assert(move(short_reach, short_reach_end, room) == LDMARK_OUT_OF_REACH && fixup.target == short_reach_end);

    assert(ldmark_get_fixup(table, ldmark_seek(table, LDMARK_FIXUPS, every_encoding), &fixup));
    assert(move(every_encoding, (const char *)fixup.address + 1, room) == LDMARK_FIXUP_CUT);
    assert(move(room, room + 8, room + 8) == LDMARK_NOT_COVERED);
    assert(move(short_reach_end, short_reach, room) == LDMARK_NOT_COVERED);
    assert(move(runs_on, runs_on_end, room) == LDMARK_FALLS_THROUGH);
    assert(move(comes_back, comes_back_end, room) == LDMARK_REENTERED && fixup.address >= (void *)comes_back_end);

    assert(relocate(runs_on, runs_on_end, sizeof room) == LDMARK_MOVED && call(room, 7) == 7 && !relocated.unwinds);
    assert(relocate(short_reach, short_reach_end, sizeof room) == LDMARK_MOVED);
    call(room, 0);
    assert(relocate(comes_back, comes_back_end, sizeof room) == LDMARK_REENTERED);
    assert(relocate(every_encoding, every_encoding_end, sizeof room) == LDMARK_MOVED && call(room, 1) == 122);
#ifdef __aarch64__
    assert(move(every_encoding, every_encoding_end, room + 2) == LDMARK_MISALIGNED);
#endif
    puts("all moved");
    return 0;
}
