// A label that matches the default glob is a mark, even when the link strips it. Other labels are not.
//@ cflags: -ffunction-sections
//@ link: -Wl,--gc-sections
//@ link: -Wl,--gc-sections -s
//@ expect: __ldmark_kept live in main
//@ expect: __ldmark_dropped discarded
#include "beacon.h"

void unused(void) { LABELLED("__ldmark_dropped", 1); }
int main(void) { LABELLED("__ldmark_kept", 2); __asm__ volatile("other_label:"); return 0; }
