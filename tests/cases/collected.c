// A mark in a collected function is reported, gets no address, and keeps nothing alive.
//@ cflags: -ffunction-sections
//@ link: -Wl,--gc-sections
//@ expect: kept live in main
//@ expect: dropped discarded
//@ expect: dropped_too discarded
#include "beacon.h"

static NOINLINE int called_by_unused(int x) { MARKED("dropped_too", 1); return x * 5; }
int unused(int x) { MARKED("dropped", 2); return called_by_unused(x) + 1; }
int main(void) { MARKED("kept", 3); return 0; }
