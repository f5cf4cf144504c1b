// Preprocessed assembly includes the same header.
//@ on: x86_64
//@ expect: entry live in main
//@ expect: valued live value 0x100000002
//@ expect: noted live note some text
#include "ldmark.h"
#define MARKED(name, n) LDMARK(name); .byte 0x0f, 0x1f, 0x80; .long 0x6bea0000 + n

        .globl main
        .type main, @function
main:   MARKED("entry", 1)
        LDMARK_VALUE("valued", 0x100000002)
        xor %eax, %eax
        LDMARK_NOTE("noted", "some text")
        ret
        .size main, . - main
        .section .note.GNU-stack, "", @progbits
