/* Runs the stack machine, and the parts of the C library that are written in assembly or jump through tables. */
#include <fnmatch.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

unsigned run_machine(unsigned rounds);

static jmp_buf way_out;
static __thread int (*volatile by_thread)(const char *) = puts;
static int by_length(const void *a, const void *b) { return (int)strlen(*(char **)a) - (int)strlen(*(char **)b); }
static void goodbye(void) { by_thread("goodbye"); }
__attribute__((constructor)) static void hello(void) { atexit(goodbye); }

int main(int count, char **words) {
    static char left[300], right[300];
    char *sorted[] = {"three", "a", "eleven", "to"};
    int sum = 0;
    for (int size = count; size < 200; size += 1 + size / 12) {
        memset(left + size % 7, '0' + size % 10, size);
        memmove(right + size % 3, left + size % 7, size);
        sum += !memcmp(left, right, size) + !strncmp(left + 7, right + 3, size) + (int)strlen(strcpy(right, left + 7));
    }
    qsort(sorted, 4, sizeof *sorted, by_length);
    if (!setjmp(way_out)) longjmp(way_out, 1);

    struct tm date = {.tm_year = 101, .tm_mon = 8, .tm_mday = 9};
    strftime(left, sizeof left, "%F %a %I:%S%%", &date);
    wchar_t wide[20];
    swprintf(wide, 20, L"%03d", sum);
    double number = 0;
    sscanf("0x1f 6.25e-2", "%x %lf", (unsigned *)&sum, &number);
    printf("%u %s %-6s|%ls %5.2e %#o %d\n", run_machine(60), left, sorted[2], wide, number, sum, fnmatch("*[a-e]n", sorted[3], 0));
    return !words;
}
