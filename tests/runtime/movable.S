/* Functions for move.c. Each copy returns the right answer only if all of its fixups were applied. */
#include "ldmark.h"

#define FUNCTION(name) .globl name; .hidden name; .type name, %function; name:
#define END(name) .globl name##_end; .hidden name##_end; name##_end:

LDMARK_RESERVE(1 << 18)

        .text
#ifdef __x86_64__
FUNCTION(every_encoding)
        mov     $3, %ecx
        xor     %eax, %eax
1:      add     seven(%rip), %eax       /* out of the range */
        dec     %ecx
        jnz     1b                      /* within it */
        cmpl    $7, seven(%rip)         /* a field that is not last in its instruction */
        jne     2f
        call    add_one
        test    %edi, %edi
        jnz.d32 3f
2:      ret
END(every_encoding)
3:      add     $100, %eax
        ret
        .size   every_encoding, . - every_encoding

FUNCTION(short_reach)
        jmp     1f
END(short_reach)
1:      ret
        .size   short_reach, . - short_reach

/* The last byte before `runs_on_end` is that of a return. */
FUNCTION(runs_on)
        push    %rbx
        mov     %edi, %eax
        .byte   0x89, 0xc3              /* mov %eax, %ebx */
END(runs_on)
        pop     %rbx
        ret
        .size   runs_on, . - runs_on

FUNCTION(comes_back)
        jmp.d32 2f
1:      ret
END(comes_back)
2:      jmp     1b
        .size   comes_back, . - comes_back

FUNCTION(add_one)
        inc     %eax
        ret
        .size   add_one, . - add_one
#else
FUNCTION(every_encoding)
        mov     x9, x30
        mov     w10, w0
        mov     w11, 2
        ldr     w0, 5f                  /* imm19, out of the range */
        adrp    x1, seven
1:      ldr     w2, [x1, :lo12:seven]
        add     w0, w0, w2
        subs    w11, w11, 1
        b.ne    1b                      /* within it */
        adr     x2, 5f
        ldr     w2, [x2]
        cmp     w2, 7
        b.ne    2f
        adrp    x3, every_encoding      /* within it, but its partner keeps the original's low bits */
        ldr     x4, 6f                  /* in between, so that lld does not relax the pair */
        add     x3, x3, :lo12:every_encoding
        adr     x5, 6f
        add     x4, x4, x5
        cmp     x3, x4
        b.ne    2f
        bl      add_one
        cbnz    w10, 3f
2:      ret     x9
END(every_encoding)
3:      add     w0, w0, 100
        ret     x9
5:      .word   7
        .balign 8
6:      .xword  every_encoding - .
        .size   every_encoding, . - every_encoding

FUNCTION(short_reach)
        tbz     xzr, 0, 1f
        brk     0
END(short_reach)
1:      ret
        .size   short_reach, . - short_reach

FUNCTION(runs_on)
        cbz     w0, runs_on
END(runs_on)
        ret
        .size   runs_on, . - runs_on

FUNCTION(comes_back)
        b       2f
1:      ret
END(comes_back)
2:      b       1b
        .size   comes_back, . - comes_back

FUNCTION(add_one)
        add     w0, w0, 1
        ret
        .size   add_one, . - add_one
#endif

/* Room for copies that even the shortest branch can reach from. */
        .globl  next_door
        .hidden next_door
next_door:
        .fill   16, 1, 0

        .data
        .balign 4
seven:  .long   7

        .section .note.GNU-stack, "", %progbits
