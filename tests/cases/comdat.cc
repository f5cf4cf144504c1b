// Two copies of an inline function with different code: the first object's wins, and is named.
//@ cflags: -fno-exceptions
//@ unit: -O0 -DMAIN
//@ unit: -O1
//@ link:
//@ link: -s
//@ expect: shared live from 1.o in twice
#include "beacon.h"

template <class T> NOINLINE T twice(T x) { MARKED("shared", 1); return x * 2; }
int other(int x);

#ifdef MAIN
int main(int count, char **) { return twice(count) - other(count); }
#else
int other(int x) { return twice(x); }
#endif
