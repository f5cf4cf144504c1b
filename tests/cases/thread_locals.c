// In a program the linker turns each model of thread-local access into a cheaper one, rewriting whole sequences.
//@ link:
//@ link: -shared
//@ expect: after_general live in main
//@ expect: after_local live in main
//@ expect: after_initial live in main
#include "beacon.h"

__thread volatile int general __attribute__((tls_model("global-dynamic")));
static __thread volatile int local __attribute__((tls_model("local-dynamic"))), neighbour;
__thread volatile int initial __attribute__((tls_model("initial-exec")));

int main(int count, char **words) {
    general = count;
    MARKED("after_general", 1);
    local = neighbour = general;
    MARKED("after_local", 2);
    initial = local;
    MARKED("after_initial", 3);
    return initial != 1;
}
