// The same file name, function name and bytes three times. Only the callers tell which two survive, and where.
//@ cflags: -ffunction-sections
//@ unit: -DFIRST
//@ unit: -DSECOND
//@ unit: -DTHIRD
//@ link: -Wl,--gc-sections
//@ link: -Wl,--gc-sections -s
//@ expect: first discarded
//@ expect: second live from 2.o copy 1
//@ expect: third live from 3.o copy 2
#include "beacon.h"

#if defined(FIRST)
static NOINLINE int helper(int x) { MARKED("first", 1); return x * 9; }
int first(int x) { return helper(x) + 1; }
#elif defined(SECOND)
static NOINLINE int helper(int x) { MARKED("second", 1); return x * 9; }
int second(int x) { return helper(x) + 1; }
#else
static NOINLINE int helper(int x) { MARKED("third", 1); return x * 9; }
int second(int x);
int main(int count, char **words) { return helper(count) + second(count) != 19; }
#endif
