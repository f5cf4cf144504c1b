// Under full LTO the code exists only in objects that the link makes and deletes.
//@ on: !gcc-lld !riscv64-clang-mold
//@ cflags: -O2 -flto
//@ unit: -DMAIN
//@ unit:
//@ link:
//@ link: -s
//@ expect: caller live in main
//@ expect: callee live in next
#include "beacon.h"

#ifdef MAIN
int next(int x);
int main(int count, char **words) { MARKED("caller", 1); return next(count) != 2; }
#else
NOINLINE int next(int x) { MARKED("callee", 2); return x + 1; }
#endif
