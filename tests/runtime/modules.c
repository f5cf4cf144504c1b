/* Built as a program and, with LIBRARY, as a library that the program opens. Each has a mark on its own PC. */
#include <assert.h> /* before the header, with no _GNU_SOURCE */
#include <dlfcn.h>

#include "ldmark.h"

#ifdef __x86_64__
#define READ_PC "1: lea 1b(%%rip), %0"
#else
#define READ_PC "adr %0, ."
#endif

static __attribute__((noinline)) const void *marked(void) {
    const void *pc;
    __asm__ volatile(LDMARK_ASM("shared name") READ_PC : "=r"(pc));
    return pc;
}

#ifdef LIBRARY
const void *in_library(void) {
    const void *at[3];
    assert(ldmark_find("shared name", at, 3) == 1 && at[0] == marked());
    assert(ldmark_find_anywhere("shared name", at, 3) == 2 && at[0] == marked());
    assert(ldmark_is_return_address_anywhere(__builtin_return_address(0)));
    assert(!ldmark_is_return_address(__builtin_return_address(0)));
    return marked();
}
#else
int main(void) {
    const void *at[3] = {0}, *(*in_library)(void), *theirs;
    void *library;
    assert(ldmark_find_anywhere("shared name", at, 3) == 1);
    library = dlopen("./library.so", RTLD_NOW);
    *(void **)&in_library = dlsym(library, "in_library");
    theirs = in_library();
    assert(ldmark_find_anywhere("shared name", at, 1) == 2 && !at[1]);
    assert(ldmark_find_anywhere("shared name", at, 3) == 2 && at[0] == marked() && at[1] == theirs);
    assert(ldmark_table_for(theirs) && ldmark_table_for(theirs) != ldmark_own_table() && !ldmark_table_for(at));
    dlclose(library);
    assert(ldmark_find_anywhere("shared name", at, 3) == 1);
    return 0;
}
#endif
