/* Code that a backend likes to fold, pair, narrow, split and merge.
 *
 * In the functions named cell_*, each access through `p` is to the 8 bytes whose index is the number of its line. So a
 * disassembly shows which line an instruction serves, and the test holds that against each mark's source. */
#define KEEP __attribute__((noinline))
#define CELL(p) ((p)[__LINE__])
#define HALF(p) (((const unsigned short *)(p))[__LINE__ * 4])
#define BYTE(p, n) (((unsigned char *)(p))[__LINE__ * 8 + (n)])

KEEP long cell_paired(const long *p) {
    long first = CELL(p);
    long second = CELL(p);
    return first ^ second;
}

KEEP void cell_stored_in_a_pair(long *p, long a, long b) {
    CELL(p) = a;
    CELL(p) = b;
}

KEEP void cell_updated(long *p) { CELL(p) += 1; }

KEEP int cell_narrowed(const long *p) { return HALF(p) & 0x200 ? 5 : 9; }

KEEP void cell_joined(long *p) { BYTE(p, 0) = 1, BYTE(p, 1) = 2; }

KEEP long cell_repeated(const long *p) { return CELL(p) * CELL(p); }

KEEP __int128 split(const __int128 *p) { return *p + 1; }

KEEP void fill(long *p) { __builtin_memset(p, 0, 512); }

/* Two arrays with lifetimes apart share a stack slot, which is when stack colouring rewrites memory operands. */
KEEP long cell_coloured(const long *p) {
    long sum = 0;
    { long one[64]; fill(one); sum += CELL(p); }
    { long other[64]; fill(other); sum += CELL(p); }
    return sum;
}

volatile int sink;
KEEP void first(int n) { sink = n; }
KEEP void second(int n) { sink = -n; }
struct large { long words[80]; };
KEEP void by_value(struct large copy) { sink = copy.words[0] != 0; }

/* The three cases end alike, so the backend keeps one call of each function for all of them. */
KEEP int calls_merged(int which, const struct large *large) {
    switch (which) {
    case 1: sink = 10; first(which); second(2); first(3); __builtin_trap();
    case 5: sink = sink + 1; first(7); second(2); first(3); __builtin_trap();
    case 9: by_value(*large); first(8); second(2); first(3); __builtin_trap();
    }
    return sink;
}

/* Its address comes from the GOT, by a load that is not the one observed. */
long guard;

KEEP long atomics(long *p) {
    long expected = 0;
    long sum = __atomic_fetch_add(p, 2, __ATOMIC_SEQ_CST);
    sum += __atomic_fetch_or(p, 8, __ATOMIC_SEQ_CST);
    sum += __atomic_compare_exchange_n(p, &expected, 5, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    __atomic_store_n(p, sum, __ATOMIC_SEQ_CST);
    return sum + __atomic_load_n(p, __ATOMIC_ACQUIRE) + __atomic_load_n(&guard, __ATOMIC_ACQUIRE);
}

int main(int count, char **words) {
    static _Alignas(16) long cells[128];
    static struct large large;
    long *volatile opaque = cells;
    long *p = opaque;
    cell_stored_in_a_pair(p, count, 2), cell_updated(p), cell_joined(p);
    long sum = cell_paired(p) + cell_narrowed(p) + cell_repeated(p) + (long)split((__int128 *)p);
    return sum + cell_coloured(p) + calls_merged(!words, &large) + atomics(p) != 14;
}
