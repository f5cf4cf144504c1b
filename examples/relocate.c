/* Copies a function 64 GiB away, takes away the right to run the original, and runs the copy.
 *
 * From there neither its calls nor its strings are in reach, and its jump table leads into the original.
 * ldmark_relocate mends all three, in the room after the copy.
 */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <sys/mman.h>

#include "ldmark.h"

enum { PAGE = 65536 }; /* suits every page size */

/* The Makefile gives this section pages of its own. */
static __attribute__((section("travelling"), noinline)) void describe(int day) {
    switch (day) {
    case 0: printf("day %d: rest\n", day); break;
    case 1: printf("day %d: %s\n", day, "plough"); break;
    case 2: printf("day %d: sow %d rows\n", day, 12); break;
    case 3: printf("day %d: water at %d:%02d\n", day, 6, 30); break;
    case 4: puts("day 4: weed"); break;
    case 5: printf("day %d: reap", day), puts(", and rest"); break;
    }
    fflush(NULL);
}
extern char __start_travelling[], __stop_travelling[];

int main(void) {
    void (*volatile run)(int) = describe;
    void *far = (void *)((uintptr_t)__start_travelling ^ (uintptr_t)1 << 36);
    char *room = mmap(far, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ldmark_copy copy;
    enum ldmark_move_status status;
    if (room == MAP_FAILED) return perror("mmap"), 1;

    status = ldmark_relocate(ldmark_own_table(), __start_travelling, __stop_travelling, room, PAGE, &copy);
    printf("from %p to %p: %s\n", (void *)__start_travelling, (void *)room, ldmark_move_message(status));
    if (status != LDMARK_MOVED) return 1;
    if (mprotect(room, PAGE, PROT_READ | PROT_EXEC) ||
        mprotect(__start_travelling, (size_t)(__stop_travelling - __start_travelling), PROT_READ))
        return perror("mprotect"), 1;
    puts("the original can no longer run");

    run = (void (*)(int))(uintptr_t)room;
    for (int day = 0; day < 6; day++) run(day);
    ldmark_release(&copy);
    return 0;
}
