// Nothing refers to a weak definition that lost, so it is collected, although its symbol and bytes are in the output.
//@ cflags: -ffunction-sections
//@ unit: -DWEAK
//@ unit: -DSTRONG
//@ unit:
//@ link: -Wl,--gc-sections
//@ expect: loser discarded
#include "beacon.h"

#if defined(WEAK)
__attribute__((weak)) int hook(void) { MARKED("loser", 1); return 0; }
#elif defined(STRONG)
int hook(void) { BEACON(1); return 0; }
#else
int hook(void);
int main(void) { return hook(); }
#endif
