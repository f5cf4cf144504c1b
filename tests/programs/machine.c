/* A stack machine, for the jumps that compilers make: computed gotos, dense and sparse switches, tail calls direct and
 * through pointers, and recursion. It needs no C library, so that it runs on every CPU. */
#define NOINLINE __attribute__((noinline))

enum { PUSH, ADD, MIX, CLASSIFY, APPLY, AGAIN, HALT };

static volatile unsigned noise = 3;

NOINLINE static unsigned twice(unsigned x) { return 2 * x + noise; }
NOINLINE static unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + twice(fibonacci(n - 2)); }
NOINLINE static unsigned small_fibonacci(unsigned x) { return fibonacci(x & 7); }
NOINLINE static unsigned bits_set(unsigned x) {
    unsigned count = 0;
    for (; x; x &= x - 1) count += noise;
    return count;
}

unsigned (*volatile machine_functions[])(unsigned) = {twice, small_fibonacci, bits_set, twice};

NOINLINE static unsigned apply(unsigned x) { return machine_functions[x & 3](x >> 2); }

#define MIXER(n) case n: noise = x * (n + 3) ^ noise >> n % 5; break;

NOINLINE static unsigned mix(unsigned x) {
    switch (x & 31) {
        MIXER(0) MIXER(1) MIXER(2) MIXER(3) MIXER(4) MIXER(5) MIXER(6) MIXER(7) MIXER(8) MIXER(9)
        MIXER(11) MIXER(12) MIXER(13) MIXER(14) MIXER(15) MIXER(17) MIXER(18) MIXER(19) MIXER(20)
    case 10: return twice(x);
    case 16: x = bits_set(x); break;
    default: x += 7;
    }
    return x + (noise & 0xff);
}

/* With no default, the table has no range check. */
NOINLINE static unsigned classify(unsigned x) {
    for (unsigned round = 0; round < 3; round++) {
        switch (x & 7) {
        case 0: x += twice(x); break;
        case 1: x ^= noise; break;
        case 2: x = x * 5 + 1; break;
        case 3: x -= bits_set(x); break;
        case 4: x = x >> 1 | 1; break;
        case 5: noise = x; x++; break;
        case 6: x += 9 * noise; break;
        case 7: x = ~x + noise; break;
        default: __builtin_unreachable();
        }
    }
    return x;
}

NOINLINE unsigned run_machine(unsigned rounds) {
    static const unsigned char program[] = {PUSH, 5, ADD, MIX, CLASSIFY, PUSH, 11, ADD, APPLY, AGAIN, HALT};
    static void *const handlers[] = {&&push, &&add, &&mix, &&classify, &&apply, &&again, &&halt};
    const unsigned char *next = program;
    unsigned stack[4], *top = stack;
    *top = 1;
    goto *handlers[*next++];
push:
    *++top = *next++ + rounds;
    goto *handlers[*next++];
add:
    top--;
    *top += top[1];
    goto *handlers[*next++];
mix:
    *top = mix(*top);
    goto *handlers[*next++];
classify:
    *top = classify(*top);
    goto *handlers[*next++];
apply:
    *top += apply(*top);
    goto *handlers[*next++];
again:
    if (--rounds) next = program;
    goto *handlers[*next++];
halt:
    return *top;
}

/* A counted loop, for the CPUs that have instructions for one. */
unsigned sum_of_noise(unsigned count) {
    unsigned sum = 0;
    for (unsigned i = 0; i < count; i++) sum += noise;
    return sum;
}
