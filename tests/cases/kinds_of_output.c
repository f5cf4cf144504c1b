// A mark in a global, a local and an inlined function, in each kind of output.
//@ link: -pie
//@ link: -no-pie
//@ link: -shared
//@ expect: global live in main from 1.o
//@ expect: local live in triple
//@ expect: inlined live copies 2
#include "beacon.h"

INLINE int next(int x) { MARKED("inlined", 1); return x + 1; }
static NOINLINE int triple(int x) { MARKED("local", 2); return next(x) * 3; }

int main(int count, char **words) {
    MARKED("global", 3);
    return triple(count) + next(count) != 8;
}
