/* Returns in each way that no call explains: from a signal handler, from a context, by longjmp, and by unwinding. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#define APART __attribute__((noinline))

static volatile int sink;
static ucontext_t home, away;
static sigjmp_buf way_out;

static void handler(int number) { sink += number; }
static void informed_handler(int number, siginfo_t *information, void *context) { sink += information->si_signo; }
static void leaving_handler(int number) { siglongjmp(way_out, 1); }

static void fiber(void) {
    swapcontext(&away, &home);
    sink++;
}

static APART __attribute__((cold)) int complain(int x) { return printf("rare %d\n", x); }

static APART int with_cold_part(int x) {
    if (__builtin_expect(x > 2, 0)) return complain(x) * complain(x + 1) + sink;
    return x + sink;
}

static void tidy(int *value) { printf("tidied %d\n", *value); }

static APART void unwind(int depth) {
    int value __attribute__((cleanup(tidy))) = depth;
    if (depth) unwind(depth - 1);
    else pthread_exit(NULL);
}

int main(int count, char **words) {
    static char stack[1 << 16];
    struct sigaction action = {.sa_sigaction = informed_handler, .sa_flags = SA_SIGINFO};
    signal(SIGUSR1, handler);
    sigaction(SIGUSR2, &action, NULL);
    raise(SIGUSR1), raise(SIGUSR2);
    signal(SIGUSR1, leaving_handler);
    if (!sigsetjmp(way_out, 1)) raise(SIGUSR1);

    getcontext(&away);
    away.uc_stack.ss_sp = stack;
    away.uc_stack.ss_size = sizeof stack;
    away.uc_link = &home;
    makecontext(&away, fiber, 0);
    swapcontext(&home, &away), swapcontext(&home, &away);

    for (int i = 0; i < 3 + count; i++) sink = with_cold_part(i);
    unwind(2 * count);
    abort();
}
