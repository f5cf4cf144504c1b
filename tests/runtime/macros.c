/* Every macro, in the places where a macro can go wrong. Valid as C99 and as C++11. */
#include "ldmark.h"

LDMARK_RESERVE(16 * 1024);

enum { ANSWER = 42 };

int chase(const int *const *link) { return LDMARK_LOAD("inner", LDMARK_LOAD("outer", link)); }

void copy(char *to, const char *from) { LDMARK_STORE("put", to, LDMARK_LOAD("get", from)); }

static int spread(int *cell, int flag) {
    if (flag)
        LDMARK_VALUE("spread value",
                     0xfedcba9876543210u);
    else
        LDMARK_STORE("spread store",
                     cell,
                     flag + 1);
    return LDMARK_LOAD(
        "spread load",
        cell);
}

#ifdef __cplusplus
template <class T, int Tag> T fetch(const T *cell) {
    LDMARK_VALUE("template value", Tag);
    return [cell] { return LDMARK_LOAD("lambda load", cell); }();
}
#endif

int main(void) {
    int cell = 0;
    const int *link = &cell;
    char from = 2, to = 0;
    LDMARK("point");
    LDMARK_VALUE("answer", ANSWER); LDMARK_VALUE("negative", -2);
    LDMARK_NOTE("100% {a|b}", "\"quoted\" \\ \0440 \x41" "B\n");
    LDMARK_BEGIN("range");
    __asm__ volatile(LDMARK_ASM("instruction") "nop");
    LDMARK_END("range");
    copy(&to, &from);
#ifdef __cplusplus
    to = fetch<char, 7>(&to);
#endif
    return spread(&cell, 0) + spread(&cell, to) + chase(&link) + to != 5;
}
