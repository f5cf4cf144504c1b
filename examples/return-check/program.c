/* Checks return addresses, as a control-flow-integrity scheme would, across a program and a shared library. */
#include <stdio.h>
#include <stdlib.h>

#include "ldmark.h"

void twice(void (*callback)(const char *));

static void judge(const char *what, const void *pc) {
    const struct ldmark_table *table = ldmark_table_for(pc);
    const char *verdict = "unknown, since its module has no table";
    if (ldmark_tables_in(table) & LDMARK_CALLS) verdict = ldmark_is_return_address_in(table, pc) ? "valid" : "INVALID";
    printf("a return to %s: %s\n", what, verdict);
}

static __attribute__((noinline)) void checked(const char *caller) {
    const char *pc = __builtin_return_address(0);
    judge(caller, pc);
    judge("one byte earlier", pc - 1);
}

static int compare(const void *left, const void *right) {
    judge("libc", __builtin_return_address(0));
    return *(const char *)left - *(const char *)right;
}

int main(void) {
    char letters[] = {'b', 'a'};
    checked("the program");
    twice(checked);
    qsort(letters, sizeof letters, 1, compare);
    return 0;
}
