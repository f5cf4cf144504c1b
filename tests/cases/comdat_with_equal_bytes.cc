// The copies differ only in their marks, so the output's bytes cannot say which one won.
//@ cflags: -fno-exceptions
//@ unit: -DMAIN
//@ unit:
//@ expect: winner live from 1.o
//@ expect: loser discarded
#include "beacon.h"

int other(int x);

#ifdef MAIN
template <class T> NOINLINE T twice(T x) { MARKED("winner", 1); return x * 2; }
int main(int count, char **) { return twice(count) - other(count); }
#else
template <class T> NOINLINE T twice(T x) { MARKED("loser", 1); return x * 2; }
int other(int x) { return twice(x); }
#endif
