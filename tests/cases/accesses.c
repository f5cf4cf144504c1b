// LDMARK_LOAD and LDMARK_STORE find the access itself, among spills at -O0 and neighbours that could merge at -O2.
//@ on: !powerpc64 !s390x
//@ cflags: -O0
//@ cflags: -O2
//@ expect: first live in sum on load after 1 before 2
//@ expect: second live in sum on load after 2 before 3
//@ expect: byte live in follow on load
//@ expect: pointer live in follow on load
//@ expect: put live in put on store
#include "beacon.h"

NOINLINE long sum(long *pair) {
    BEACON(1);
    long first = LDMARK_LOAD("first", pair);
    BEACON(2);
    long second = LDMARK_LOAD("second", pair + 1);
    BEACON(3);
    return first + second;
}

NOINLINE int follow(char **words) { return LDMARK_LOAD("byte", LDMARK_LOAD("pointer", words)); }
NOINLINE void put(int *place, int value) { LDMARK_STORE("put", place, value + 1); }

int main(int count, char **words) {
    long pair[2] = {1, 2};
    int stored;
    put(&stored, 2);
    return sum(pair) != stored || follow(words) == 0;
}
