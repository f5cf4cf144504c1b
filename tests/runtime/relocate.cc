// Copies a compiled function near and far, makes the original unexecutable, and runs each copy.
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "ldmark.h"

#define KEEP extern "C" __attribute__((noinline))

extern __thread int in_library;
static const void *caller;
static int destroyed;

KEEP int leaf(int x) {
    caller = __builtin_return_address(0);
    if (x < 0) throw x;
    return x + 1;
}
KEEP __attribute__((section("after"))) void note_destruction() { destroyed++; }
struct Guard {
    __attribute__((always_inline)) ~Guard() { note_destruction(); }
};

// A jump table, calls, a string, a thread-local variable and a landing pad. The section has its pages to itself.
#define CASE(n) case n: x = leaf(x * (n + 2)) ^ leaf(x + n) << (n % 5); break;
KEEP __attribute__((section("moving"), aligned(65536))) int hot(int which, int x, const char **text) {
    Guard guard;
    switch (which) {
        CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9)
        CASE(10) CASE(11) CASE(12) CASE(13) CASE(14) CASE(15) CASE(16) CASE(17) CASE(18) CASE(19)
    default: x = 3 * leaf(x);
    }
    *text = "from the copy";
    return x + in_library;
}
extern char __start_moving[], __stop_moving[];

enum { ROOM = 65536, CASES = 21 };
static int expected[CASES];

static void run(char *room) {
    auto *copy = reinterpret_cast<decltype(hot) *>(room);
    const char *text;
    for (int which = 0; which < CASES; which++) {
        assert(copy(which, 5, &text) == expected[which] && strcmp(text, "from the copy") == 0);
        assert(caller > room && caller < room + ROOM);
    }
}

static void throw_through(char *room) {
    const char *text;
    int before = destroyed;
    try {
        reinterpret_cast<decltype(hot) *>(room)(99, -4, &text);
    } catch (int thrown) {
        assert(thrown == -4 && destroyed == before + 1);
        return;
    }
    assert(!"nothing was thrown");
}

static void try_at(const char *where, uintptr_t distance) {
    void *wish = reinterpret_cast<void *>((reinterpret_cast<uintptr_t>(__start_moving) + distance) & -uintptr_t(ROOM));
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *room = static_cast<char *>(mmap(wish, ROOM, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    assert(room == wish);
    const ldmark_table *table = ldmark_own_table();
    ldmark_fixup culprit;
    ldmark_move_status status = ldmark_move(table, __start_moving, __stop_moving, room, &culprit);
    printf("%s, move: %s\n", where, ldmark_move_message(status));
    if (status == LDMARK_MOVED) run(room);

    ldmark_copy copy;
    status = ldmark_relocate(table, __start_moving, __stop_moving, room, ROOM, &copy);
    printf("%s, relocate: %s\n", where, ldmark_move_message(status));
    if (status != LDMARK_MOVED) return;
    assert(copy.unwinds);
    run(room);
    throw_through(room);
    ldmark_release(&copy);

    size_t too_small = copy.size - 1;
    memset(room, 0xee, ROOM);
    assert(ldmark_relocate(table, __start_moving, __stop_moving, room, too_small, &copy) == LDMARK_NO_ROOM);
    assert(room[too_small] == '\xee' && copy.size == too_small + 1);
}

int main() {
    const char *text;
    in_library = 1000;
    for (int which = 0; which < CASES; which++) expected[which] = hot(which, 5, &text);
    assert(mprotect(__start_moving, __stop_moving - __start_moving, PROT_READ) == 0);
    try_at("near", 96 << 20);
    try_at("far", uintptr_t(64) << 30);
}
