// Each instance of a template has marks of its own, with its own constants.
//@ on: !powerpc64 !s390x
//@ cflags: -O0 -fno-exceptions -Wall -Wextra -pedantic -Werror
//@ cflags: -O2 -fno-exceptions -Wall -Wextra -pedantic -Werror
//@ expect: read live copies 2 in _Z4read on load
//@ expect: width live in _Z5width value 0x2
#include "beacon.h"

template <class T> NOINLINE T read(const T *place) { return LDMARK_LOAD("read", place); }
template <class T> NOINLINE void width() { LDMARK_VALUE("width", sizeof(T)); }

int main(int count, char **words) {
    width<short>();
    return read(&count) != 1 || read(words) == nullptr;
}
