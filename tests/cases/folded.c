// Identical code folding gives two marks one address, while a third copy is collected before it can be folded.
//@ on: !bfd !wild !powerpc64 !aarch64-clang-mold
//@ cflags: -ffunction-sections
//@ unit: -DLEFT
//@ unit: -DRIGHT
//@ unit: -DUNUSED
//@ link: -Wl,--icf=all,--gc-sections
//@ link: -Wl,--icf=all,--gc-sections -s
//@ expect: left live shares right
//@ expect: right live from 2.o
//@ expect: unused discarded
#include "beacon.h"

#if defined(LEFT)
static NOINLINE int scale(int x) { MARKED("left", 1); return x * 9; }
int right(int x);
int main(int count, char **words) { return scale(count) + right(count) != 19; }
#elif defined(RIGHT)
static NOINLINE int scale(int x) { MARKED("right", 1); return x * 9; }
int right(int x) { return scale(x) + 1; }
#else
static NOINLINE int scale(int x) { MARKED("unused", 1); return x * 9; }
int unused(int x) { return scale(x) + 2; }
#endif
