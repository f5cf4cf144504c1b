/* Moves functions that depend on their own address, or whose code or tables have changed since the link. */
#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "ldmark.h"

#define APART __attribute__((noinline, visibility("hidden")))
#ifdef __x86_64__
#define NO_OP ".byte 0x0f, 0x1f, 0x44, 0, 0"
#define CALL "call"
enum { SITE = 5, CALL_CODE = 0xe8, JUMP_CODE = 0xe9 };
#else
#define NO_OP "nop"
#define CALL "bl"
enum { SITE = 4, CALL_CODE = 0x25, JUMP_CODE = 0x05 };
#endif

enum { ANY_USE = PROT_READ | PROT_WRITE | PROT_EXEC };
static _Alignas(65536) char room[65536];
static struct ldmark_copy copy;
static volatile int hits;

APART void add_one(void) { hits += 1; }
APART void add_ten(void) { hits += 10; }
APART void *own_address(void) { return (void *)own_address; }

/* The calls that it makes anyway give it a frame, and leave no value in a register that a callee may use. */
APART int work(void) {
    static void (*volatile pointer)(void) = add_one;
    pointer();
    __asm__ volatile(LDMARK_ASM("no-op") NO_OP "\n" LDMARK_ASM("call") CALL " add_one\n" LDMARK_ASM("after")
                     : : : "memory");
    pointer();
    return hits - 2;
}

static void *states[2];
APART int with_variable_of_labels(int step) {
    static void *volatile next[] = {&&first, &&second};
    states[0] = (void *)next;
    goto *next[step];
first:
    return hits;
second:
    return 2;
}

static char *site(const char *name) {
    const void *address;
    assert(ldmark_find(name, &address, 1) == 1);
    assert(mprotect((void *)((uintptr_t)address & -4096), (uintptr_t)address % 4096 + SITE, ANY_USE) == 0);
    return (char *)address;
}

static void patch(char *at, unsigned code, const void *target) {
    int distance = (const char *)target - at;
#ifdef __x86_64__
    distance -= 5;
    *at++ = (char)code;
#else
    distance = code << 26 | (distance >> 2 & 0x3ffffff);
#endif
    memcpy(at, &distance, 4);
}

static enum ldmark_move_status move(const void *pc) {
    struct ldmark_function function;
    ldmark_release(&copy);
    assert(ldmark_function_at(ldmark_own_table(), pc, &function));
    return ldmark_relocate_function(ldmark_own_table(), &function, room, sizeof room, &copy);
}

static int hits_of_copy(void) {
    assert(move((void *)work) == LDMARK_MOVED);
    hits = 0;
    return ((int (*)(void))room)();
}

int main(void) {
    char no_op[SITE];
    assert(mprotect(room, sizeof room, ANY_USE) == 0);
    assert(move((void *)own_address) == LDMARK_MOVED && ((void *(*)(void))room)() == (void *)own_address);
    assert(move((void *)with_variable_of_labels) == LDMARK_REENTERED);

    memcpy(no_op, site("no-op"), SITE);
    assert(hits_of_copy() == 1);
    patch(site("no-op"), CALL_CODE, (void *)add_ten);
    assert(hits_of_copy() == 11);
    patch(site("call"), CALL_CODE, (void *)add_ten);
    assert(hits_of_copy() == 20);
    memcpy(site("call"), no_op, SITE);
    assert(hits_of_copy() == 10);
    patch(site("no-op"), JUMP_CODE, site("after"));
    assert(hits_of_copy() == 0);
    patch(site("no-op"), JUMP_CODE, (void *)add_ten);
    assert(move((void *)work) == LDMARK_PATCHED && (const char *)copy.culprit.address - site("no-op") <= 1);
    return 0;
}
