// The assembler keeps its own labels when asked to, and a glob picks among them.
//@ on: x86_64 aarch64 riscv64
//@ cflags: -Wa,-L
//@ ldmark: '--label=.Lprobe_*,exact'
//@ expect: .Lprobe_a live in main
//@ expect: exact live in main
#include "beacon.h"

int main(void) { LABELLED(".Lprobe_a", 1); LABELLED("exact", 2); return 0; }
