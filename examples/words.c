/* Counts the words and hashes the letters of some text, many times over. With an argument, it crashes. */
#include <stdio.h>

#include "ldmark.h"

static inline unsigned mix(unsigned hash, const volatile char *letter) { return hash * 31 + (unsigned)*letter; }

__attribute__((noinline)) unsigned digest(const volatile char *text, int length) {
    unsigned hash = 0, words = 0;
    for (int i = 0; i < length; i++) {
        LDMARK_BEGIN("hash");
        hash = mix(hash, text + i) % 65521;
        LDMARK_END("hash");
        if (text[i] == ' ') words++;
    }
    return hash + words;
}

int main(int count, char **arguments) {
    static const char text[] = "the quick brown fox jumps over the lazy dog";
    unsigned sum = 0;
    (void)arguments;
    for (int round = 0; round < 5000000; round++) sum += digest(count > 1 ? NULL : text, (int)sizeof text);
    printf("%u\n", sum);
    return 0;
}
