//! The sources. Each part finds out something that a wrong shuffle would change, and that a right one would not.

use fastrand::Rng;

use crate::support::Cpu;

pub const MAIN: &str = r#"
int printf(const char *, ...);
#define WEAK __attribute__((weak))
#define KEPT __attribute__((noinline, used, visibility("default")))
unsigned module0(unsigned) WEAK, module1(unsigned) WEAK, module2(unsigned) WEAK, throwing(unsigned) WEAK;
volatile unsigned sink;
KEPT unsigned shared(unsigned x) { return (sink += x) * 7; }

/* A script may list these two in a table. */
KEPT unsigned first_vector(unsigned x) { return x + 11; }
KEPT unsigned second_vector(unsigned x) { return x * 13; }
extern unsigned (*const vectors[])(unsigned) WEAK;

/* A script may put symbols around and between these. */
#define BOUNDED(part, n) __attribute__((section(".bounded." #part))) KEPT unsigned part##n(unsigned x) { return shared(x) + n; }
BOUNDED(a, 1) BOUNDED(a, 2) BOUNDED(a, 3) BOUNDED(b, 4) BOUNDED(b, 5) BOUNDED(b, 6)
unsigned (*volatile bounded[])(unsigned) = {a1, a2, a3, b4, b5, b6};
extern char bounds_start[] WEAK, bounds_middle[] WEAK, bounds_end[] WEAK;

/* A script may put this among the code. */
__attribute__((section(".rodata.inline"))) const unsigned primes[] = {2, 3, 5, 7};
const unsigned *volatile first_prime = primes, *volatile past_the_primes = primes + 4;

extern char stub[], stub_end[];
extern const int offsets[];
unsigned falls(unsigned), pooled(unsigned), untyped(unsigned);
__attribute__((no_sanitize("cfi", "kcfi", "function"))) static void by_hand(void) {
    printf("%u %u %u %d\n", falls(1), pooled(2), untyped(3), (int)(stub_end - stub));
    for (int i = 0; i < 5; i++) printf("%u ", ((unsigned (*)(unsigned))((char *)offsets + offsets[i]))(i));
    if (vectors) printf("%u %u\n", vectors[0](1), vectors[1](2));
}

KEPT int run(void) {
    by_hand();
    for (int i = 0; i < 6; i++) printf("%u ", bounded[i](i));
#ifndef CFI
    char *volatile start = bounds_start, *volatile middle = bounds_middle, *volatile end = bounds_end;
    for (int i = 0; i < 6 && start; i++) printf("%d", ((char *)bounded[i] >= start) + ((char *)bounded[i] >= middle));
    printf(" %d %d\n", (int)(middle - start), (int)(end - start));
#endif
    printf("%u %u\n", first_prime[1], past_the_primes[-1]);
    if (module0) printf("%u\n", module0(3));
    if (module1) printf("%u\n", module1(4));
    if (module2) printf("%u\n", module2(5));
    if (throwing) printf("%u\n", throwing(6));
    return 0;
}
int main(void) { return run(); }
"#;

const PRELUDE: &str = r#"
#define N __attribute__((noinline))
typedef unsigned U;
typedef U (*F)(U);
extern volatile U sink;
U shared(U);
"#;

/// Each defines `U @(U x)`. `$` is an earlier function, and `~` a random number.
const PARTS: [&str; 18] = [
    "N static U @(U x) { return $(x) * ~ + 1; }",
    "N U @(U x) { return $(x + ~); }",
    "N static U @(U x) { return x + 1; }",
    "N static U @(U x) { U s = 0; for (U i = 0; i < x % 7; i++) s += $(i) + sink; return s ^ ~; }",
    "N U @(U x) { switch (x % 7) { case 0: return $(1); case 1: sink++; case 2: return sink + ~; case 3: return x * ~;
        case 4: return shared(x); case 5: sink ^= x; return 9; case 6: return $(x) + 2; default: __builtin_unreachable(); } }",
    "N static U @_a(U x) { return x * ~; } N static U @_b(U x) { return x ^ ~; } static const F @_all[] = {@_a, @_b, $};
     N U @(U x) { return @_all[x % 3](x); }",
    "N static U @_a(U x) { return x - ~; } __thread F @_own = @_a; N U @(U x) { return @_own(x); }",
    "N static U @_a(U x) { return x + ~; } struct { F a, b; } @_pair; N void @_set(void) { @_pair.a = @_a; @_pair.b = $; }
     N U @(U x) { @_set(); sink++; return @_pair.a(x) + @_pair.b(x); }",
    "N static U @(U x) { static void *const to[] = {&&a, &&b, &&c}; goto *to[x % 3];
        a: x += $(x); b: sink += x; c: return x * ~; }",
    "N static U @(U x) {\n#ifndef SPLIT\n static const int to[] = {&&a - &&a, &&b - &&a, &&c - &&a}; goto *(&&a + to[x % 3]);
     #endif\n a: x += $(x); b: sink += x; c: return x * ~; }",
    "N __attribute__((aligned(64))) U @_a(U x) { return x + ~; } F volatile @_p = @_a;
     N U @(U x) {\n#if !defined CFI && !defined PATCHED\n x += (unsigned long)@_p % 64;\n#endif\n return @_p(x); }",
    "N __attribute__((cold)) static U @_a(U x) { return shared(x) + ~; }
     N U @(U x) { if (x % 4 == 1) { sink += @_a(x); sink *= 3; } return $(x) + sink; }",
    "N __attribute__((section(\"@_hot\"))) U @_a(U x) { return x * ~; }
     N __attribute__((section(\"@_hot\"))) U @_b(U x) { return $(x) + 1; } extern char __start_@_hot[], __stop_@_hot[];
     N U @(U x) { return @_a(x) + @_b(x) + (__stop_@_hot - __start_@_hot); }",
    "static U @_seen; __attribute__((constructor)) static void @_start(void) { @_seen = ~ + sink; }
     N U @_a(U x) { return x + @_seen; } U @(U) __attribute__((alias(\"@_a\")));",
    "N static U @_a(U x) { return x * ~; }\n#ifdef LTO\n N U @(U x) { return @_a(x); }\n#else
     static F @_pick(void) { return @_a; } static U @_i(U) __attribute__((ifunc(\"@_pick\"))); N U @(U x) { return @_i(x); }\n#endif",
    // What lies before a function.
    "N U @_a(U x) { return x + ~; } F volatile @_p = @_a; N U @(U x) {\n#if defined PATCHED && !defined CFI
     for (int i = 1; i <= PATCHED; i++) x = x * 31 + ((volatile unsigned char *)@_p)[-i];\n#endif\n return @_p(x); }",
    // A table of places, as a kernel keeps for faults. Each holds a known word.
    "N static U @_a(U x) { __asm__ volatile(\"1: nop; nop; nop; nop; .pushsection @_places,\\\"a\\\"; .balign 4; .long 1b - .; .popsection\");
        return $(x); } extern const int __start_@_places[] __attribute__((weak)), __stop_@_places[] __attribute__((weak));
     N U @(U x) { for (const int *p = __start_@_places; p < __stop_@_places; p++) x += *(volatile U *)((char *)p + *p); return @_a(x); }",
    // The unwinder must find the function.
    "void *_Unwind_FindEnclosingFunction(void *);
     N static U @_a(void) { char *from = __builtin_return_address(0), *start = _Unwind_FindEnclosingFunction(from);
        sink++; return start ? from - start : 0; }
     N U @(U x) { return @_a() + $(x); }",
];

/// Two functions in one section, and the distance between them, which only the assembler knows.
const DISTANCE: &str = r#"
#if !defined LTO && !defined SPLIT && !defined PATCHED
#define PAIRED N __attribute__((used, section(".text.@")))
PAIRED static U @_near(U x) { return x * ~; }
PAIRED static U @_between(U x) { return shared(x) - ~; }
PAIRED static U @_far(U x) { return x + ~; }
extern const int @_distance __attribute__((visibility("hidden")));
__asm__(".pushsection .rodata; .balign 4; @_distance: .long @_far - @_near; .popsection");
__attribute__((no_sanitize("kcfi", "function"))) N U @(U x) { return ((F)((char *)@_near + @_distance))(x); }
#else
N U @(U x) { return x; }
#endif
"#;

fn fill_in(rng: &mut Rng, part: &str, name: &str, earlier: &[String]) -> String {
    let mut text = String::new();
    for character in part.chars() {
        match character {
            '@' => text += name,
            '$' => text += rng.choice(earlier).unwrap(),
            '~' => text += &rng.u32(2..100_000).to_string(),
            _ => text.push(character),
        }
    }
    text + "\n"
}

pub fn module(rng: &mut Rng, number: usize) -> String {
    let mut text = PRELUDE.to_owned();
    let mut names = vec!["shared".to_owned()];
    let mut parts: Vec<&str> = (0..rng.usize(6..14)).map(|_| rng.choice(PARTS).unwrap()).collect();
    parts.extend((rng.u8(..5) == 0).then_some(DISTANCE));
    for part in parts {
        let name = format!("f{number}_{}", names.len());
        text += &fill_in(rng, part, &name, &names);
        names.push(name);
    }
    let calls: String = names.iter().map(|name| format!("sum = sum * 31 + {name}(x + i);")).collect();
    text + &format!("U module{number}(U x) {{ U sum = 0; for (U i = 0; i < 8; i++) {{ {calls} }} return sum; }}\n")
}

pub fn throwing(rng: &mut Rng) -> String {
    const SOURCE: &str = r#"
        #define N __attribute__((noinline))
        extern "C" { extern volatile unsigned sink; unsigned throwing(unsigned); }
        struct Guard { unsigned n; N ~Guard() { sink = sink * 3 + n; } };
        struct Base { virtual unsigned f(unsigned) = 0; unsigned g(unsigned x) { return x + ~; } };
        struct Other { long pad = 1; virtual unsigned h() { return 1; } };
        struct Thrower : Base { N unsigned f(unsigned x) override { Guard g{~}; if (x % 3 == 0) throw x; if (x % 3 == 1) throw 'c'; return x; } };
        struct Second : Other, Base { N unsigned f(unsigned x) override { return x * ~ + pad; } };
        template <int K> N unsigned pass(Base *b, unsigned x) { Guard g{K}; try { return b->f(x) + K; } catch (char) { return ~; } }
        unsigned (Base::*volatile method)(unsigned) = &Base::g;
        unsigned throwing(unsigned x) {
            Thrower t; Second s; unsigned sum = (t.*method)(x);
            for (unsigned i = 0; i < 6; i++) try { sum += pass<1>(&s, i); sum += pass<2>(&t, x + i); } catch (unsigned n) { sum = sum * 5 + n; }
            return sum + sink;
        }"#;
    fill_in(rng, &SOURCE.replace("N ~Guard", "N compl Guard"), "", &[])
}

/// Functions that fall into each other, an end label, a table of offsets, and data among the code.
pub fn assembly(rng: &mut Rng, cpu: Cpu) -> String {
    let (add, pool) = match cpu {
        Cpu::X86_64 => ("lea ~(%rdi), %eax; mov %eax, %edi", "mov 1f(%rip), %eax; add %edi, %eax; ret; 1: .long ~"),
        _ => ("movz w1, #(~ & 0xfff); add w0, w0, w1", "ldr w1, 1f; add w0, w0, w1; ret; 1: .long ~"),
    };
    let function =
        |name: &str, body: &str| format!(".type {name}, %function\n{name}: {body}\n.size {name}, . - {name}\n");
    let exported = |name: &str| format!(".globl {name}\n.hidden {name}\n");
    let returning = format!("{add}; ret");
    let mut groups = vec![
        exported("falls") + &function("falls", add) + &function("fallen_into", &returning),
        exported("stub") + &function("stub", &returning) + &exported("stub_end") + "stub_end:\n",
        exported("pooled") + &function("pooled", pool),
        exported("untyped") + &format!("untyped: {returning}\n"),
    ];
    for number in 0..5 {
        let name = format!("handler{number}");
        groups.push(if rng.bool() { exported(&name) } else { String::new() } + &function(&name, &returning));
    }
    rng.shuffle(&mut groups);

    let mut text = String::new();
    for (number, group) in groups.iter().enumerate() {
        if rng.bool() {
            text += &format!(".section .text.by_hand{number}, \"ax\"\n");
        }
        text += &format!(".p2align {}\n{group}", rng.u8(2..6));
    }
    text += &format!(".section .rodata\n.p2align 2\n{}offsets:\n", exported("offsets"));
    text.extend((0..5).map(|number| format!(".long handler{number} - offsets\n")));
    fill_in(rng, &(text + ".section .note.GNU-stack, \"\", %progbits"), "", &[])
}
