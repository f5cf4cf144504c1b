// The linker shortens or rewrites the calls and address loads between the marks, and pads again for the alignment.
//@ on: !powerpc64 !s390x
//@ cflags: -fPIC -fno-plt
//@ cflags: -fno-pic -no-pie
//@ expect: start live in main
//@ expect: after_call live in main
//@ expect: after_data live in main
//@ expect: aligned live in main
//@ expect: last live in main
#include "beacon.h"

int table[64], small;
NOINLINE int step(int x) { return table[x & 63] + x; }

int main(int count, char **words) {
    MARKED("start", 1);
    count += step(count);
    MARKED("after_call", 2);
    small += step(count) + table[3];
    MARKED("after_data", 3);
    __asm__ volatile(".p2align 5");
    MARKED("aligned", 4);
    count += step(small);
    MARKED("last", 5);
    return count != 4;
}
