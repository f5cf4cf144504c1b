// Points, values, notes and ranges, free of compiler warnings.
//@ cflags: -O0 -Wall -Wextra -pedantic -Werror
//@ cflags: -O2 -Wall -Wextra -pedantic -Werror
//@ expect: point live in main after 1 before 2
//@ expect: wide live after 2 before 3 value 0xfedcba9876543210
//@ expect: negative live after 2 before 3 value 0xffffffffffffffff
//@ expect: noted live after 3 before 4 note 100% {a|b} "quoted" \ naïve
//@ expect: range live after 4 before 5 spans 5 spans 6
#include "beacon.h"

int main(void) {
    BEACON(1);
    LDMARK("point");
    BEACON(2);
    LDMARK_VALUE("wide", 0xfedcba9876543210u);
    LDMARK_VALUE("negative", -1);
    BEACON(3);
    LDMARK_NOTE("noted", "100% {a|b} \"quoted\" \\ naïve");
    BEACON(4);
    LDMARK_BEGIN("range");
    BEACON(5);
    BEACON(6);
    LDMARK_END("range");
    return 0;
}
