/* Accesses that a backend likes to fold, pair or widen. Each function's name starts with how many loads and stores it
 * has once optimised. */
#define KEEP __attribute__((noinline))

long total;

KEEP long l2_s0_pair(const long *p) { return p[0] + p[1]; }
KEEP void l0_s2_pair(long *p, long v) { p[0] = v, p[1] = 7; }
KEEP void l1_s1_increment(int *p) { *p += 1; }
KEEP int l1_s0_compare(const signed char *p) { return *p == 3; }
KEEP double l1_s0_scale(const double *p) { return *p * 1.25; }
KEEP void l0_s1_constant(double *p) { *p = 1.1; }
KEEP long l2_s0_chase(long **p) { return **p; }
KEEP void l1_s1_global(long v) { total += v; }

int main(void) {
    static long cells[2], *link = cells;
    static int counter;
    static signed char three = 3;
    static double real;
    l0_s2_pair(cells, 5), l1_s1_increment(&counter), l0_s1_constant(&real), l1_s1_global(2);
    return l2_s0_pair(cells) + l2_s0_chase(&link) + l1_s0_compare(&three) + (long)l1_s0_scale(&real) != 19;
}
