/* Checks every return of the code that gcc compiled, for x86-64, with -pg -mfentry -minstrument-return=call.
 * Compile this file without those flags and with -mgeneral-regs-only, and link it into each module to protect. */
#include <stdio.h>
#include <stdlib.h>

#include "ldmark.h"

/* The hooks are called where any register may be in use. */
#define HOOK __attribute__((no_caller_saved_registers, visibility("hidden")))

__attribute__((noreturn, noinline, force_align_arg_pointer)) static void stop(const void *from, const void *to) {
    if (ldmark_tables() & LDMARK_RETURNS)
        fprintf(stderr, "stopped: the function at %p may not return to %p\n", from, to);
    else
        fputs("stopped: this module was linked without --emit returns --embed\n", stderr);
    abort();
}

/* gcc has no way to ask for the second hook alone. */
HOOK void __fentry__(void) {}

/* It is called just before each return and each tail call, so the function's return address lies right above ours. */
HOOK void __return__(void) {
    const void *const *frame = __builtin_frame_address(0);
    const void *from = frame[1], *to = frame[2];
    if (!ldmark_may_return(from, to)) stop(from, to);
}
