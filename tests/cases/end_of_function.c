// A mark after a function's last instruction has the next function's address, but still belongs to its own.
//@ on: x86_64-gcc aarch64-gcc
//@ expect: last live in never_returns after 1
#include "beacon.h"

NOINLINE void never_returns(void) { BEACON(1); LDMARK("last"); __builtin_unreachable(); }
int main(void) { return 0; }
