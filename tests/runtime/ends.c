/* For x86-64: code that ends in a no-op that a jump leads to, and a loop that ends at a pointer past a table. */
#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "ldmark.h"

int runs_on(int), search(int);

__asm__(".text\n"
        ".type runs_on, @function\n"
        "runs_on: mov $1, %eax; test %edi, %edi; je 1f; ret\n"
        "1: nop\n"
        ".size runs_on, . - runs_on\n"
        ".type next, @function\n"
        "next: mov $2, %eax; ret\n"
        ".size next, . - next\n"

        ".type search, @function\n"
        "search: lea labels(%rip), %rax; lea labels + 16(%rip), %rdx\n"
        "1: dec %edi; js 2f; add $8, %rax; cmp %rax, %rdx; jne 1b\n"
        "3: xor %eax, %eax; ret\n"
        "2: jmp *(%rax)\n"
        "4: mov $1, %eax; ret\n"
        ".size search, . - search\n"
        ".section .data.rel.ro, \"aw\"\n"
        ".balign 8\n"
        "labels: .quad 4b, 3b, 0\n"
        ".text");

static _Alignas(4096) char room[4096];

int main(void) {
    const struct ldmark_table *table = ldmark_own_table();
    struct ldmark_function function;
    struct ldmark_copy copy;
    assert(mprotect(room, sizeof room, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    memset(room, 0xcc, sizeof room);

    assert(ldmark_function_at(table, (void *)runs_on, &function));
    assert(ldmark_relocate_function(table, &function, room, sizeof room, &copy) == LDMARK_MOVED);
    assert(((int (*)(int))room)(0) == 2 && ((int (*)(int))room)(1) == 1);
    ldmark_release(&copy);
    assert(ldmark_move(table, function.address, (const char *)function.address + function.size, room, &copy.culprit) ==
           LDMARK_FALLS_THROUGH);

    assert(search(0) == 1 && search(5) == 0 && ldmark_function_at(table, (void *)search, &function));
    assert(ldmark_relocate_function(table, &function, room, sizeof room, &copy) == LDMARK_REENTERED);
    return 0;
}
