/* Functions that take the addresses of their labels. A copy must answer as its original does, or be refused. */
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>

#include "ldmark.h"

#define APART __attribute__((noinline, visibility("hidden")))
/* Gives a label an instruction. */
#define WORK(n) __asm__ volatile("" : : "r"(n) : "memory")

static _Alignas(65536) char room[65536];
static void *volatile saved;
static void *const *volatile saved_table;

/* Each of these is called with 0 as the original, and then with 1 as either. */
APART int compares_a_stored_label(int is_later) {
    if (!is_later) saved = &&here;
here:
    WORK(1);
    return saved == &&here;
}

APART int compares_an_initial_value(int is_later) {
    static void *volatile first = &&here;
    if (is_later) saved = 0;
here:
    WORK(is_later);
    return first == &&here;
}

APART int compares_an_entry(int is_later) {
    static void *const table[] = {&&store, &&compare, &&store};
    volatile int index = 1;
    goto *table[is_later];
store:
    saved = table[index];
    return 0;
compare:
    return saved == table[index];
}

APART void keep(void *const *table) { saved_table = table; }

APART int hands_on_its_table(int is_later) {
    static void *const table[] = {&&first, &&second, &&first};
    void *const *before = saved_table;
    keep(table);
    goto *table[is_later];
first:
    return 0;
second:
    return saved_table == before;
}

APART int is_as_before(void *label) {
    int is_same = saved == label;
    saved = label;
    return is_same;
}

APART int hands_on_what_it_jumped_through(int is_later) {
    static void *const table[] = {&&first, &&second, &&first};
    volatile int index = 1;
    void *label = table[index];
    goto *label;
first:
    return 7;
second:
    return is_as_before(label) + 1;
}

APART int stores_a_sum(int is_later) {
    static const int distances[] = {&&first - &&first, &&second - &&first, &&third - &&first};
    volatile int index = 1;
    void *label = &&first + distances[index], *before = saved;
    goto *label;
first:
    return 7;
second:
    saved = label;
    return before == label;
third:
    return 9;
}

APART int holds_a_label_over_a_switch(int is_later) {
    static void *const table[] = {&&first, &&second, &&first};
    volatile int index = 1, way = 3;
    void *label = table[index], *before = saved;
    switch (way) {
    case 0: WORK(10); goto *label;
    case 1: WORK(11); return 2;
    case 2: WORK(12); return 3;
    case 3: saved = label; return before == saved;
    case 4: WORK(14); return 5;
    case 5: WORK(15); return 6;
    }
first:
    return 7;
second:
    return 8;
}

APART int only_jumps(int is_later) {
    static void *const table[] = {&&add, &&twice, &&done};
    static const unsigned char program[] = {0, 1, 0, 1, 2};
    const volatile unsigned char *next = program;
    int total = is_later;
    goto *table[*next++];
add:
    total += 3;
    goto *table[*next++];
twice:
    total *= 2;
    goto *table[*next++];
done:
#ifdef __x86_64__
    /* A label that is left in this register could be the second word of a result. */
    __asm__ volatile("xor %%edx, %%edx" : : : "rdx");
#endif
    return total;
}

static void judge(const char *name, int (*original)(int)) {
    struct ldmark_function function;
    struct ldmark_copy copy;
    assert(ldmark_function_at(ldmark_own_table(), (void *)original, &function));
    if (ldmark_relocate_function(ldmark_own_table(), &function, room, sizeof room, &copy) != LDMARK_MOVED) return;
    original(0);
    int expected = original(1);
    original(0);
    assert(((int (*)(int))room)(1) == expected);
    ldmark_release(&copy);
    puts(name);
}

#define JUDGE(function) judge(#function, function)

int main(void) {
    assert(mprotect(room, sizeof room, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    JUDGE(compares_a_stored_label);
    JUDGE(compares_an_initial_value);
    JUDGE(compares_an_entry);
    JUDGE(hands_on_its_table);
    JUDGE(hands_on_what_it_jumped_through);
    JUDGE(stores_a_sum);
    JUDGE(holds_a_label_over_a_switch);
    JUDGE(only_jumps);
    return 0;
}
