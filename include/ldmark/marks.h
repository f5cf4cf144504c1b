/* ---- Marks ----
 *
 *   LDMARK("name");                          this point in the instruction stream
 *   LDMARK_VALUE("name", 42);                with a 64-bit constant
 *   LDMARK_NOTE("name", "any text");         with text
 *   x = LDMARK_LOAD("name", p);              exactly the load of *p
 *   LDMARK_STORE("name", p, v);              exactly the store
 *   LDMARK_BEGIN("r"); ... LDMARK_END("r");  a range
 *   asm volatile(LDMARK_ASM("name") "insn"); exactly the next instruction
 *   LDMARK_RESERVE(65536);                   at file scope: room for the table
 *
 * A point is only a point: the optimiser may move neighbouring code across it.
 *
 * Each mark writes a record into the section .ldmark, which linkers leave out of their output. Text is stored as it
 * is spelled in the source, quotes and all, because assemblers and C disagree about escapes.
 */

#define LDMARK_QUOTE_(...) #__VA_ARGS__
#define LDMARK_STRING_(...) LDMARK_QUOTE_(__VA_ARGS__)

/* What separates two statements on a line. For Apple's ARM processors, a semicolon starts a comment. */
#if defined(__APPLE__) && defined(__aarch64__)
#define LDMARK_THEN_ %%
#else
#define LDMARK_THEN_ ;
#endif

/* The directives that enter the records' section, and return from it. */
#if (defined(__APPLE__) || defined(_WIN32) || defined(__CYGWIN__)) && !defined(__x86_64__) && !defined(__aarch64__)
#define LDMARK_ENTER_ .error "ldmark: for Windows and macOS, marks need x86-64 or ARM64"
#define LDMARK_LEAVE_
#elif defined(__APPLE__)
#define LDMARK_ENTER_ .pushsection __DWARF,__ldmark,regular,debug
#define LDMARK_LEAVE_ .popsection
#elif !defined(_WIN32) && !defined(__CYGWIN__)
#define LDMARK_ENTER_ .pushsection .ldmark,"e?","progbits"
#define LDMARK_LEAVE_ .popsection
#elif defined(__clang__) && __clang_major__ >= 17
#define LDMARK_ENTER_ .pushsection .ldmark,"drn"
#define LDMARK_LEAVE_ .popsection
#elif defined(__clang__)
#define LDMARK_ENTER_ .error "ldmark: for Windows, marks need clang 17 or later"
#define LDMARK_LEAVE_
#elif defined(__SEH__) && !defined(__ASSEMBLER__)
/* GNU as has no stack of sections for Windows. It does know the section of the function whose unwind table it makes. */
#define LDMARK_ENTER_ .section .ldmark,"drn"
#define LDMARK_LEAVE_ .seh_code
#elif defined(__ASSEMBLER__)
#define LDMARK_ENTER_ .error "ldmark: for Windows, marks in an assembly file need clang; or use a label"
#define LDMARK_LEAVE_
#else
#define LDMARK_ENTER_ .error "ldmark: for Windows, marks need gcc's unwind tables; drop -fno-asynchronous-unwind-tables"
#define LDMARK_LEAVE_
#endif

#if defined(__APPLE__)
#define LDMARK_ROOM_(size)                                                                         \
    .pushsection __TEXT,__ldmark_table,regular,no_dead_strip LDMARK_THEN_ .balign 8 LDMARK_THEN_   \
    .zero size LDMARK_THEN_ .popsection
#elif defined(_WIN32) || defined(__CYGWIN__)
/* GNU ld collects what nothing refers to. It keeps .jcr, which was for Java and which nothing reads any more. */
#define LDMARK_ROOM_(size)                                                                         \
    .pushsection .ldmtab,"dr"; .balign 8; 9902: .zero size; .section .jcr,"dw"; .balign 8; .quad 9902b; .popsection
#elif LDMARK_HAS_LOADER_
/* The note leads other modules to the table. Firmware has none, since a stray section can upset its linker script. */
#define LDMARK_ROOM_(size)                                                                         \
    .pushsection ldmark_table,"aR","progbits"; .balign 8; .zero size; .popsection;                 \
    .pushsection .note.ldmark,"a","note"; .balign 4; .long 7, 4, 1; .asciz "ldmark"; .balign 4;    \
    .hidden __start_ldmark_table; .long __start_ldmark_table - .; .popsection
#else
#define LDMARK_ROOM_(size) .pushsection ldmark_table,"aR","progbits"; .balign 8; .zero size; .popsection
#endif

#ifdef __ASSEMBLER__

#define LDMARK_RECORD_(kind, flags, value, name, note)                                             \
    9901: LDMARK_ENTER_ LDMARK_THEN_ .balign 8 LDMARK_THEN_ .byte 1, kind, flags, 0 LDMARK_THEN_   \
    .long 0, (value) & 0xffffffff, ((value) >> 32) & 0xffffffff LDMARK_THEN_                       \
    .dc.a 9901b LDMARK_THEN_ .balign 8 LDMARK_THEN_ .long __LINE__ LDMARK_THEN_                    \
    .asciz LDMARK_STRING_(name), LDMARK_STRING_(note), LDMARK_STRING_(__FILE__), "" LDMARK_THEN_ LDMARK_LEAVE_

#define LDMARK(name) LDMARK_RECORD_(2, 1, 0, name, "")
#define LDMARK_VALUE(name, value) LDMARK_RECORD_(2, 3, value, name, "")
#define LDMARK_NOTE(name, note) LDMARK_RECORD_(2, 1, 0, name, note)
#define LDMARK_BEGIN(name) LDMARK_RECORD_(3, 1, 0, name, "")
#define LDMARK_END(name) LDMARK_RECORD_(4, 1, 0, name, "")
#define LDMARK_RESERVE(size) LDMARK_ROOM_(size)

#else

#if defined(_WIN32) || defined(__CYGWIN__)
/* The same as variables, since GNU as could not return to the section that the compiler was in. */
#define LDMARK_RESERVE(size) LDMARK_RESERVE_ON_LINE_(size, __LINE__)
#define LDMARK_RESERVE_ON_LINE_(size, line) LDMARK_RESERVE_NAMED_(size, line)
#define LDMARK_RESERVE_NAMED_(size, line)                                                          \
    static const char ldmark_room##line##_[size] __attribute__((__section__(".ldmtab"), __aligned__(8), __used__)) = {0}; \
    static const char *ldmark_keep##line##_ __attribute__((__section__(".jcr"), __used__)) = ldmark_room##line##_
#else
/* The assembler works out the size, so it may hold arithmetic but no `sizeof`. */
#define LDMARK_RESERVE(size) __asm__(LDMARK_STRING_(LDMARK_ROOM_(size)))
#endif

/* Without `inline`, gcc counts a record's lines as instructions and stops inlining the function. Linux
 * redefines every spelling of the keyword but this one. */
#if defined(__clang__) ? __clang_major__ >= 11 : __GNUC__ >= 9
#define LDMARK_EMIT_ __asm__ __volatile__ __inline
#else
#define LDMARK_EMIT_ __asm__ __volatile__
#endif

#define LDMARK_SPELL_(text) LDMARK_STRING_(LDMARK_STRING_(text))
#define LDMARK_TEXT_(name, note, file) LDMARK_SPELL_(name) "," LDMARK_SPELL_(note) "," LDMARK_SPELL_(file) ",\"\""
#define LDMARK_OPERAND_(operand) "\"\",\"\",\"\",\"" operand "\""

#define LDMARK_RECORD_(kind, flags, id, value, strings)                                            \
    "9901: " LDMARK_STRING_(LDMARK_ENTER_) "\n.balign 8\n"                                         \
    ".byte 1," #kind "," flags ",0\n.long " LDMARK_STRING_(id) "," value "\n"                      \
    ".dc.a 9901b\n.balign 8\n.long " LDMARK_STRING_(__LINE__) "\n.asciz " strings "\n"              \
    LDMARK_STRING_(LDMARK_LEAVE_) "\n"

/* Under -masm=intel clang drops every `$`, even from a string. Then this one vanishes too, and the error fires. */
#if defined(__clang__) && (defined(__x86_64__) || defined(__i386__))
#define LDMARK_KEEP_DOLLARS_(text)                                                                 \
    if (__builtin_strchr(text, '$') != LDMARK_NULL_)                                               \
        __asm__(".ifb $\n.error \"ldmark: with -masm=intel, write a dollar sign as octal escape 044\"\n.endif")
#else
#define LDMARK_KEEP_DOLLARS_(text) (void)0
#endif

/* Text goes through basic asm, where `%` and braces mean nothing. The `sizeof` rejects what is not a literal. */
#define LDMARK_PLAIN_(kind, id, name, note)                                                        \
    do {                                                                                           \
        (void)sizeof("" name note);                                                                \
        LDMARK_KEEP_DOLLARS_(LDMARK_TEXT_(name, note, __FILE__));                                  \
        LDMARK_EMIT_(LDMARK_RECORD_(kind, "1", id, "0,0", LDMARK_TEXT_(name, note, __FILE__)));    \
    } while (0)

#define LDMARK(name) LDMARK_PLAIN_(1, 0, name, "")
#define LDMARK_NOTE(name, note) LDMARK_PLAIN_(1, 0, name, note)
#define LDMARK_BEGIN(name) LDMARK_PLAIN_(3, 0, name, "")
#define LDMARK_END(name) LDMARK_PLAIN_(4, 0, name, "")

/* A record that needs operands borrows its text from a record of kind 9 with the same id. The line is part of the id
 * because LTO merges files, and each file counts from zero. */
#define LDMARK_COUNTED_(macro, ...) LDMARK_APPLY_(macro, LDMARK_COUNT_, __VA_ARGS__)
#define LDMARK_APPLY_(macro, count, ...) macro((__LINE__ * 4096 + count) & 0x7fffffff, count, __VA_ARGS__)

/* Under -pedantic, clang 22 calls __COUNTER__ an extension. When a mark is the argument of another macro, only a pragma
 * for the whole file could stop that warning, and it would hide the user's own. So there the marks of one line share an
 * id, which leaves each record to borrow from the one right before it, and nested accesses share their variables' names. */
#if defined(__clang__) && __clang_major__ >= 22
#define LDMARK_COUNT_ 0
#define LDMARK_SHARES_NAMES_
#else
#define LDMARK_COUNT_ __COUNTER__
#define LDMARK_AT_(count) ldmark_at##count##_
#define LDMARK_HELD_(count) ldmark_value##count##_
#endif

/* `%c` takes the prefix off a constant on these CPUs. Others have no prefix, and on s390 it would keep only a byte. */
#if defined(__x86_64__) || defined(__i386__) || defined(__aarch64__) || defined(__arm__)
#define LDMARK_HALVES_ "%c0,%c1"
#else
#define LDMARK_HALVES_ "%0,%1"
#endif
#define LDMARK_HALF_(value, shift)                                                                 \
    "i"(LDMARK_CAST_(__INT32_TYPE__, (LDMARK_CAST_(__UINT64_TYPE__, value) >> shift) & 0xffffffffu))

#define LDMARK_VALUE(name, ...) do { LDMARK_COUNTED_(LDMARK_VALUE_, name, (__VA_ARGS__)) } while (0)
#define LDMARK_VALUE_(id, count, name, value)                                                      \
    LDMARK_PLAIN_(9, id, name, "");                                                                \
    LDMARK_EMIT_(LDMARK_RECORD_(1, "6", id, LDMARK_HALVES_, LDMARK_OPERAND_(""))                   \
                 : : LDMARK_HALF_(value, 0), LDMARK_HALF_(value, 32));

/* The type that a pointer points at, without its qualifiers. */
#ifdef __cplusplus
extern "C++" {
template <class T> T ldmark_pointee_(const volatile T *);
}
#define LDMARK_POINTEE_(pointer) __typeof__(ldmark_pointee_(pointer))
#else
#define LDMARK_POINTEE_(pointer) __typeof__(((void)0, *(pointer)))
#endif

/* Unoptimised code keeps its variables in the frame, and the record says so, so that those accesses are passed over. */
#ifdef __OPTIMIZE__
#define LDMARK_BRACKET_(kind, id, operand) LDMARK_RECORD_(kind, "4", id, "0,0", LDMARK_OPERAND_(operand))
#else
#define LDMARK_BRACKET_(kind, id, operand) LDMARK_RECORD_(kind, "12", id, "0,0", LDMARK_OPERAND_(operand))
#endif

/* The pointer and the value pass through the brackets, so that only the access itself is left between them.
 * Accesses nest, so the count gives their variables names of their own. */
#define LDMARK_LOAD(name, ...) __extension__({ LDMARK_COUNTED_(LDMARK_LOAD_, name, (__VA_ARGS__)) })
#define LDMARK_LOAD_(id, count, name, pointer)                                                     \
    const volatile LDMARK_POINTEE_(pointer) *LDMARK_AT_(count) = pointer;                          \
    LDMARK_POINTEE_(LDMARK_AT_(count)) LDMARK_HELD_(count);                                        \
    LDMARK_PLAIN_(9, id, name, "");                                                                \
    LDMARK_EMIT_(LDMARK_BRACKET_(5, id, "%0") : "+r"(LDMARK_AT_(count)));                          \
    LDMARK_HELD_(count) = *LDMARK_AT_(count);                                                      \
    LDMARK_EMIT_(LDMARK_BRACKET_(7, id, "") : "+r"(LDMARK_HELD_(count)));                          \
    LDMARK_HELD_(count);

#define LDMARK_STORE(name, pointer, ...) do { LDMARK_COUNTED_(LDMARK_STORE_, name, (pointer), (__VA_ARGS__)) } while (0)
#define LDMARK_STORE_(id, count, name, pointer, value)                                             \
    volatile LDMARK_POINTEE_(pointer) *LDMARK_AT_(count) = pointer;                                \
    LDMARK_POINTEE_(LDMARK_AT_(count)) LDMARK_HELD_(count) = value;                                \
    LDMARK_PLAIN_(9, id, name, "");                                                                \
    LDMARK_EMIT_(LDMARK_BRACKET_(6, id, "%0") : "+r"(LDMARK_AT_(count)), "+r"(LDMARK_HELD_(count))); \
    *LDMARK_AT_(count) = LDMARK_HELD_(count);                                                      \
    LDMARK_EMIT_(LDMARK_BRACKET_(7, id, "") : : "r"(LDMARK_AT_(count)));

/* The file's name becomes part of the user's template, where a folder's `%` would be an operand. */
#ifdef __FILE_NAME__
#define LDMARK_FILE_ __FILE_NAME__
#else
#define LDMARK_FILE_ __FILE__
#endif

/* In extended asm, `a{b|c}d` would turn into `abd`. The braces around the unused copy make that a compile error. */
#define LDMARK_ASM(name)                                                                           \
    ".if 0\n.ascii \"{\"," LDMARK_SPELL_(name) ",\"}\"\n.endif\n"                                  \
    LDMARK_RECORD_(2, "1", 0, "0,0", LDMARK_TEXT_(name, "", LDMARK_FILE_))

#endif /* __ASSEMBLER__ */
