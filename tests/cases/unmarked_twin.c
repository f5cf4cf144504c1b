// The marked function is collected. An unmarked one with its name and bytes survives, and must not be taken for it.
//@ cflags: -ffunction-sections
//@ unit: -DMARK
//@ unit:
//@ link: -Wl,--gc-sections
//@ link: -Wl,--gc-sections -s
//@ expect: collected discarded
#include "beacon.h"

#ifdef MARK
static NOINLINE int helper(int x) { MARKED("collected", 1); return x * 9; }
int unused(int x) { return helper(x) + 1; }
#else
static NOINLINE int helper(int x) { BEACON(1); return x * 9; }
int main(int count, char **words) { return helper(count) != 9; }
#endif
