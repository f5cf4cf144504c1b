// Code outside .text: a cold part, a constructor that only a data section refers to, and a section of the user's.
//@ cflags: -ffunction-sections
//@ link: -Wl,--gc-sections
//@ expect: cold live in main
//@ expect: constructor live in prepare
//@ expect: custom live in apart
#include <stdlib.h>
#include "beacon.h"

__attribute__((constructor)) static void prepare(void) { MARKED("constructor", 1); }
__attribute__((section("own_code"))) static NOINLINE int apart(int x) { MARKED("custom", 2); return x - 1; }

int main(int count, char **words) {
    if (apart(count)) {
        MARKED("cold", 3);
        abort();
    }
    return 0;
}
