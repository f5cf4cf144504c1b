/* ---- The table ----
 *
 * ldmark writes the map into the room that LDMARK_RESERVE or --ldmark-embed made. These functions read it in place.
 * They give run-time addresses, without the Thumb bit. They take O(log n), allocate nothing, need no libc, and are
 * safe in a signal handler. A null table is an empty one. A text that is absent reads as "", as do
 * `function`, `callee`, `class_name`, `symbol` and `source` unless the link had `table=full`.
 *
 *   struct ldmark_call call;
 *   for (size_t i = 0; ldmark_get_call(ldmark_own_table(), i, &call); i++)
 *       printf("%p\n", call.return_address);
 */

/* The bits of ldmark_tables(). The first four are kinds of record. */
enum ldmark_kind { LDMARK_MARKS = 1, LDMARK_CALLS = 2, LDMARK_BLOCKS = 4, LDMARK_FIXUPS = 8, LDMARK_RETURNS = 16 };

struct ldmark_mark {
    const void *address, *end; /* `end` is null unless the mark is a range */
    const char *name, *note, *function, *source;
    uint64_t value;
    size_t size; /* of the instruction at the address */
    int has_value, folded;
};

struct ldmark_call {
    const void *address;
    const void *return_address; /* null for a tail call */
    const void *target;         /* null for an indirect call */
    const char *function, *callee, *class_name;
    int slot; /* the index in the vtable, or -1 */
    int indirect, is_virtual, likely_virtual;
};

struct ldmark_block {
    const void *address;
    const char *function;
    size_t size, fixups, successors;
    size_t index_;
};

struct ldmark_fixup {
    const void *address;
    const void *target; /* null for a thread-local offset, and for what the loader fills in */
    const char *symbol, *type;
    size_t size;
    int32_t addend;
    unsigned encoding; /* as numbered in the description of the binary map */
    int pc_relative, by_assembler, relaxed, via_got, by_linker;
};

/* The table of a loaded module, which is trusted as its code is. Null if there is none, or one of another version. */
static inline const struct ldmark_table *ldmark_trust_(const void *bytes, size_t size) {
    if (size < LDMARK_HEADER_SIZE_) return LDMARK_NULL_;
    if (ldmark_u32_(bytes, 0) != 0x4d444c7f || ldmark_u32_(bytes, 4) != 0x004b5241) return LDMARK_NULL_;
    if (ldmark_u32_(bytes, 8) != 1 && ldmark_u32_(bytes, 8) != LDMARK_COMPACT_) return LDMARK_NULL_;
    if (ldmark_u64_(bytes, 16) > size) return LDMARK_NULL_;
    return LDMARK_CAST_(const struct ldmark_table *, bytes);
}

#if defined(_WIN32) || defined(__CYGWIN__)

/* Linkers for Windows make no symbols for a section's ends, but the module's headers are loaded with it. */
extern const unsigned char ldmark_module_[] __asm__("__ImageBase");

static inline const void *ldmark_own_room_(size_t *size) {
    const unsigned char *header = ldmark_module_ + ldmark_u32_(ldmark_module_, 60);
    const unsigned char *section = header + 24 + (ldmark_u32_(header, 20) & 0xffff);
    uint32_t count;
    for (count = ldmark_u32_(header, 4) >> 16; count > 0; count--, section += 40) {
        if (ldmark_u64_(section, 0) != 0x006261746d646c2eull) continue; /* ".ldmtab" */
        *size = ldmark_u32_(section, 8);
        return ldmark_module_ + ldmark_u32_(section, 12);
    }
    *size = 0;
    return LDMARK_NULL_;
}

#else

#ifdef __APPLE__
extern const char __start_ldmark_table[] __asm__("section$start$__TEXT$__ldmark_table") __attribute__((__visibility__("hidden")));
extern const char __stop_ldmark_table[] __asm__("section$end$__TEXT$__ldmark_table") __attribute__((__visibility__("hidden")));
#else
/* With no section these are null, or, from gold, equal. */
extern const char __start_ldmark_table[] __attribute__((__weak__, __visibility__("hidden")));
extern const char __stop_ldmark_table[] __attribute__((__weak__, __visibility__("hidden")));
#endif

static inline const void *ldmark_own_room_(size_t *size) {
    *size = LDMARK_BITS_(uintptr_t, __stop_ldmark_table) - LDMARK_BITS_(uintptr_t, __start_ldmark_table);
    return __start_ldmark_table;
}

#endif

/* The table of the program or shared library that holds the caller. */
static inline const struct ldmark_table *ldmark_own_table(void) {
    size_t size;
    const void *room = ldmark_own_room_(&size);
    return ldmark_trust_(room, size);
}

/* A bit of enum ldmark_kind for each table present. It tells "no" from "no table". */
static inline unsigned ldmark_tables_in(const struct ldmark_table *table) {
    return table ? ldmark_u32_(table, 12) & 0xffff : 0; /* the upper half is about the layout */
}

/* Whether `pc` is in the code that the table describes. */
static inline int ldmark_covers(const struct ldmark_table *table, const void *pc) {
    struct ldmark_row_ code;
    return ldmark_holding_(table, LDMARK_CODE_, pc, &code);
}

/* -- By index, in the order of addresses. Each `get` returns 0 past the end. -- */

static inline enum ldmark_part_ ldmark_part_of_(enum ldmark_kind kind) {
    if (kind == LDMARK_MARKS) return LDMARK_MARKS_;
    if (kind == LDMARK_CALLS) return LDMARK_CALLS_;
    return kind == LDMARK_BLOCKS ? LDMARK_BLOCKS_ : LDMARK_FIXUPS_;
}

static inline size_t ldmark_count(const struct ldmark_table *table, enum ldmark_kind kind) {
    return kind == LDMARK_RETURNS ? 0 : ldmark_rows_(table, ldmark_part_of_(kind));
}

/* The index of the first record at or after `pc`, which is in the table's module. */
static inline size_t ldmark_seek(const struct ldmark_table *table, enum ldmark_kind kind, const void *pc) {
    return kind == LDMARK_RETURNS ? 0 : ldmark_below_(table, ldmark_part_of_(kind), ldmark_linked_(table, pc));
}

static inline int ldmark_get_mark(const struct ldmark_table *table, size_t index, struct ldmark_mark *mark) {
    struct ldmark_row_ row;
    uint32_t flags;
    if (!ldmark_read_(table, LDMARK_MARKS_, index, &row)) return 0;
    flags = ldmark_u32_(row.fields, 84) >> 16;
    mark->address = ldmark_loaded_(table, row.address);
    mark->end = flags & 2 ? ldmark_loaded_(table, row.second) : LDMARK_NULL_;
    mark->value = ldmark_u64_(row.fields, 40);
    mark->name = ldmark_text_(table, row.fields, 48);
    mark->function = ldmark_text_(table, row.fields, 52);
    mark->note = ldmark_text_(table, row.fields, 64);
    mark->source = ldmark_text_(table, row.fields, 68);
    mark->size = ldmark_u32_(row.fields, 84) & 0xff;
    mark->folded = (flags & 1) != 0;
    mark->has_value = (flags & 4) != 0;
    return 1;
}

static inline int ldmark_get_call(const struct ldmark_table *table, size_t index, struct ldmark_call *call) {
    struct ldmark_row_ row;
    uint32_t packed, flags;
    if (!ldmark_read_(table, LDMARK_CALLS_, index, &row)) return 0;
    packed = ldmark_u32_(row.fields, 28);
    flags = packed >> 24;
    call->address = ldmark_loaded_(table, row.address);
    call->return_address = flags & 2 ? LDMARK_NULL_ : ldmark_loaded_(table, row.address + (packed >> 16 & 0xff));
    call->target = flags & 1 ? LDMARK_NULL_ : ldmark_loaded_(table, row.second);
    call->function = ldmark_text_(table, row.fields, 16);
    call->callee = ldmark_text_(table, row.fields, 20);
    call->class_name = ldmark_text_(table, row.fields, 24);
    call->slot = flags & 16 ? LDMARK_CAST_(int, packed & 0xffff) : -1;
    call->indirect = (flags & 1) != 0;
    call->is_virtual = (flags & 4) != 0;
    call->likely_virtual = (flags & 8) != 0;
    return 1;
}

static inline int ldmark_get_block(const struct ldmark_table *table, size_t index, struct ldmark_block *block) {
    struct ldmark_row_ row;
    if (!ldmark_read_(table, LDMARK_BLOCKS_, index, &row)) return 0;
    block->address = ldmark_loaded_(table, row.address);
    block->size = row.second;
    block->fixups = ldmark_u32_(row.fields, 12);
    block->function = ldmark_text_(table, row.fields, 16);
    block->successors = ldmark_u32_(row.fields, 28);
    block->index_ = index;
    return 1;
}

/* The address of one of a block's successors, or null past the last. */
static inline const void *ldmark_successor(const struct ldmark_table *table, const struct ldmark_block *block,
                                           size_t index) {
    if (index >= block->successors) return LDMARK_NULL_;
    return ldmark_loaded_(table, ldmark_read_successor_(table, block->index_, index));
}

static inline int ldmark_get_fixup(const struct ldmark_table *table, size_t index, struct ldmark_fixup *fixup) {
    struct ldmark_row_ row;
    uint32_t packed, flags;
    if (!ldmark_read_(table, LDMARK_FIXUPS_, index, &row)) return 0;
    packed = ldmark_u32_(row.fields, 28);
    flags = packed >> 24;
    fixup->address = ldmark_loaded_(table, row.address);
    fixup->target = flags & 2 ? ldmark_loaded_(table, row.second) : LDMARK_NULL_;
    fixup->symbol = ldmark_text_(table, row.fields, 16);
    fixup->addend = LDMARK_CAST_(int32_t, ldmark_u32_(row.fields, 20));
    fixup->type = ldmark_text_(table, row.fields, 24);
    fixup->size = packed & 0xff;
    fixup->encoding = packed >> 8 & 0xff;
    fixup->pc_relative = (flags & 1) != 0;
    fixup->by_assembler = (flags & 4) != 0;
    fixup->relaxed = (flags & 8) != 0;
    fixup->via_got = (flags & 16) != 0;
    fixup->by_linker = (flags & 32) != 0;
    return 1;
}

/* -- By PC. Each returns 0 if nothing is there. -- */

/* The first of the marks at exactly `pc`. */
static inline int ldmark_mark_at(const struct ldmark_table *table, const void *pc, struct ldmark_mark *mark) {
    size_t index = ldmark_seek(table, LDMARK_MARKS, pc);
    const char *record = ldmark_record_(table, LDMARK_MARKS_, index);
    return record && ldmark_word_(record, 0) == ldmark_linked_(table, pc) && ldmark_get_mark(table, index, mark);
}

/* The call that returns to `pc`. */
static inline int ldmark_call_returning_to(const struct ldmark_table *table, const void *pc, struct ldmark_call *call) {
    return ldmark_get_call(table, ldmark_seek(table, LDMARK_CALLS, pc) - 1, call) && call->return_address &&
           ldmark_linked_(table, call->return_address) == ldmark_linked_(table, pc);
}

/* The block that holds `pc`. */
static inline int ldmark_block_at(const struct ldmark_table *table, const void *pc, struct ldmark_block *block) {
    return ldmark_get_block(table, ldmark_last_(table, LDMARK_BLOCKS_, pc), block) &&
           ldmark_linked_(table, pc) - ldmark_linked_(table, block->address) < block->size;
}

static inline int ldmark_is_return_address_in(const struct ldmark_table *table, const void *pc) {
    struct ldmark_call call;
    return ldmark_call_returning_to(table, pc, &call);
}

/* -- By name. -- */

/* The index of the mark that has this rank in the order of names. */
static inline size_t ldmark_ranked_(const struct ldmark_table *table, size_t rank) {
    return ldmark_u32_(ldmark_record_(table, LDMARK_NAMES_, rank), 0);
}

static inline const char *ldmark_ranked_mark_(const struct ldmark_table *table, size_t rank) {
    return ldmark_record_(table, LDMARK_MARKS_, ldmark_ranked_(table, rank));
}

/* How many marks sort before `name`; with `or_equal` set to 1, those of that name too. */
static inline size_t ldmark_rank_(const struct ldmark_table *table, const char *name, int or_equal) {
    size_t low = 0, high = ldmark_rows_(table, LDMARK_NAMES_);
    while (low < high) {
        size_t middle = (low + high) >> 1, i = 0;
        const char *other = ldmark_text_(table, ldmark_ranked_mark_(table, middle), 48);
        while (other[i] && other[i] == name[i]) i++;
        if ((other[i] & 0xff) < (name[i] & 0xff) + or_equal) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* One copy of a mark, counted from the lowest address. Returns 0 past the last. */
static inline int ldmark_get_named(const struct ldmark_table *table, const char *name, size_t copy,
                                   struct ldmark_mark *mark) {
    size_t first = ldmark_rank_(table, name, 0);
    return copy < ldmark_rank_(table, name, 1) - first &&
           ldmark_get_mark(table, ldmark_ranked_(table, first + copy), mark);
}

/* Stores the addresses of up to `capacity` copies of a mark, lowest first. Returns how many copies there are. */
static inline size_t ldmark_find_in(const struct ldmark_table *table, const char *name, const void **out,
                                    size_t capacity) {
    size_t first = ldmark_rank_(table, name, 0), copies = ldmark_rank_(table, name, 1) - first;
    for (size_t i = 0; i < copies && i < capacity; i++)
        out[i] = ldmark_loaded_(table, ldmark_word_(ldmark_ranked_mark_(table, first + i), 0));
    return copies;
}

/* -- Shorthands for the caller's own table. -- */

static inline unsigned ldmark_tables(void) { return ldmark_tables_in(ldmark_own_table()); }

static inline size_t ldmark_find(const char *name, const void **out, size_t capacity) {
    return ldmark_find_in(ldmark_own_table(), name, out, capacity);
}

static inline int ldmark_is_return_address(const void *pc) {
    return ldmark_is_return_address_in(ldmark_own_table(), pc);
}
