// With no symbols in the output, marks still get their addresses and functions.
//@ cflags: -ffunction-sections
//@ link: -s -Wl,--gc-sections
//@ link: -Wl,-x,--gc-sections
//@ expect: global live in main
//@ expect: local live in triple
//@ expect: dropped discarded
#include "beacon.h"

static NOINLINE int triple(int x) { MARKED("local", 1); return x * 3; }
int unused(int x) { MARKED("dropped", 2); return x * 7; }
int main(int count, char **words) { MARKED("global", 3); return triple(count) != 3; }
