/* Functions for returns.rs. Each tells an address in itself, and where it returns to. */
#define APART __attribute__((noipa))

struct places {
    const void *from, *to;
};

static volatile int sink;
static APART const void *here(void) { return __builtin_return_address(0); }
static APART __attribute__((cold)) void rare(void) { sink++; }
static APART struct places leaf(void) { return (struct places){here(), __builtin_return_address(0)}; }
APART struct places pointed(void) { return (struct places){here(), __builtin_return_address(0)}; }

APART void call_leaf(struct places *places) { *places = leaf(); }

/* Gives an address in its cold part. */
APART const void *split(int is_rare) {
    const void *pc = 0;
    if (is_rare) {
        rare();
        pc = here();
        rare();
    }
    return sink < 0 ? 0 : pc;
}
