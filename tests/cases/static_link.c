// The C library brings hundreds of archive members, each a possible rival.
//@ cflags: -ffunction-sections
//@ link: -static -Wl,--gc-sections
//@ expect: kept live in main
//@ expect: dropped discarded
#include <stdio.h>
#include "beacon.h"

void unused(void) { MARKED("dropped", 1); }
int main(void) { MARKED("kept", 2); return puts("static") < 0; }
