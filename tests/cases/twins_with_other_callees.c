// The twins differ only in a relocated field, which a comparison of bytes leaves out.
//@ cflags: -ffunction-sections
//@ unit: -DMARK
//@ unit:
//@ link: -Wl,--gc-sections
//@ expect: collected discarded
#include "beacon.h"

int same(int x), negated(int x);

#ifdef MARK
static NOINLINE int helper(int x) { MARKED("collected", 1); return same(x) + 1; }
int unused(int x) { return helper(x) + 2; }
int negated(int x) { return -x; }
#else
static NOINLINE int helper(int x) { BEACON(1); return negated(x) + 1; }
int same(int x) { return x; }
int main(int count, char **words) { return helper(count) + 2 != 2; }
#endif
