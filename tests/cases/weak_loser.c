// A weak definition that lost is still linked, nameless, and its symbol leads to an unmarked copy of its bytes.
//@ unit: -DWEAK
//@ unit: -DSTRONG
//@ unit:
//@ link: -Wl,--no-gc-sections
//@ link: -Wl,--no-gc-sections -s
//@ expect: loser live from 1.o in hook copy 1
#include "beacon.h"

#if defined(WEAK)
__attribute__((weak)) int hook(void) { MARKED("loser", 1); return 0; }
#elif defined(STRONG)
int hook(void) { BEACON(1); return 0; }
#else
int hook(void);
int main(void) { return hook(); }
#endif
