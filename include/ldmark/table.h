/* ---- The table ----
 *
 * ldmark writes the map into the room that LDMARK_RESERVE or --ldmark-embed made. These functions read it in place.
 * They give run-time addresses, without the Thumb bit. They take O(log n), allocate nothing, need no libc, and are
 * safe in a signal handler. A null table is an empty one. A text that is absent reads as "".
 *
 *   struct ldmark_call call;
 *   for (size_t i = 0; ldmark_get_call(ldmark_own_table(), i, &call); i++)
 *       puts(call.callee);
 */

struct ldmark_table;

/* The bits of ldmark_tables(). */
enum ldmark_kind { LDMARK_MARKS = 1, LDMARK_CALLS = 2, LDMARK_BLOCKS = 4, LDMARK_FIXUPS = 8 };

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
    size_t first_successor_;
};

struct ldmark_fixup {
    const void *address;
    const void *target; /* null for a thread-local offset, and for what the loader fills in */
    const char *symbol, *type;
    size_t size;
    int32_t addend;
    unsigned encoding; /* as numbered in the description of the binary map */
    int pc_relative, by_assembler, relaxed, via_got;
};

/* The entries of the map's directory. */
enum ldmark_part_ {
    LDMARK_STRINGS_, LDMARK_MARKS_, LDMARK_NAMES_, LDMARK_CALLS_, LDMARK_BLOCKS_, LDMARK_SUCCESSORS_, LDMARK_FIXUPS_,
    LDMARK_FUNCTIONS_, LDMARK_SECTIONS_, LDMARK_UNCOVERED_, LDMARK_DATA_, LDMARK_CODE_
};
enum { LDMARK_DIRECTORY_ = 88, LDMARK_ENTRY_SIZE_ = 16, LDMARK_HEADER_SIZE_ = 280 };

/* The map is little-endian on every CPU. */
static inline uint32_t ldmark_u32_(const void *record, size_t offset) {
    const unsigned char *bytes = LDMARK_CAST_(const unsigned char *, record) + offset;
    uint32_t first = bytes[0], second = bytes[1], third = bytes[2], fourth = bytes[3];
    return first | second << 8 | third << 16 | fourth << 24;
}

static inline uint64_t ldmark_u64_(const void *record, size_t offset) {
    uint64_t high = ldmark_u32_(record, offset + 4);
    return high << 32 | ldmark_u32_(record, offset);
}

static inline uintptr_t ldmark_word_(const void *record, size_t offset) {
    return ldmark_u64_(record, offset) & __UINTPTR_MAX__;
}

/* A sidecar has no address of its own, so its addresses stay as they were linked. */
static inline uintptr_t ldmark_bias_(const struct ldmark_table *table) {
    uintptr_t linked_at = ldmark_word_(table, 24);
    return linked_at ? LDMARK_BITS_(uintptr_t, table) - linked_at : 0;
}

static inline const void *ldmark_address_(const struct ldmark_table *table, const void *record, size_t offset) {
    return LDMARK_BITS_(const void *, ldmark_word_(record, offset) + ldmark_bias_(table));
}

/* The link-time address of a run-time PC. */
static inline uintptr_t ldmark_linked_(const struct ldmark_table *table, const void *pc) {
    uintptr_t address = LDMARK_BITS_(uintptr_t, pc);
#ifdef __arm__
    address -= address & 1; /* the Thumb bit */
#endif
    return table ? address - ldmark_bias_(table) : address;
}

/* Only live marks have an address. They come first, and each has an entry among the names. */
static inline size_t ldmark_rows_(const struct ldmark_table *table, enum ldmark_part_ part) {
    size_t entry = part == LDMARK_MARKS_ ? LDMARK_NAMES_ : part;
    return table ? ldmark_u32_(table, LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * entry + 8) : 0;
}

/* A record, or null past the end. */
static inline const char *ldmark_row_(const struct ldmark_table *table, enum ldmark_part_ part, size_t index) {
    size_t entry = LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * LDMARK_CAST_(size_t, part);
    if (index >= ldmark_rows_(table, part)) return LDMARK_NULL_;
    return LDMARK_BITS_(const char *, table) + ldmark_word_(table, entry) + index * ldmark_u32_(table, entry + 12);
}

static inline const char *ldmark_text_(const struct ldmark_table *table, const void *record, size_t offset) {
    uint32_t start = ldmark_u32_(record, offset);
    return start ? ldmark_row_(table, LDMARK_STRINGS_, start) : "";
}

/* How many records lie below a link-time address. */
static inline size_t ldmark_below_(const struct ldmark_table *table, enum ldmark_part_ part, uintptr_t address) {
    size_t low = 0, high = ldmark_rows_(table, part);
    while (low < high) {
        size_t middle = (low + high) >> 1;
        if (ldmark_word_(ldmark_row_(table, part, middle), 0) < address) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* The index of the last record that starts at or before `pc`. With none, it wraps to an index past the end. */
static inline size_t ldmark_last_(const struct ldmark_table *table, enum ldmark_part_ part, const void *pc) {
    return ldmark_below_(table, part, ldmark_linked_(table, pc) + 1) - 1;
}

/* Whether `pc` is among the `size` bytes at the address of a record. */
static inline int ldmark_holds_(const struct ldmark_table *table, const void *record, size_t size, const void *pc) {
    return ldmark_linked_(table, pc) - ldmark_word_(record, 0) < size;
}

/* The table in `size` bytes of memory. Null if they hold none, or one of another version. The contents are trusted. */
static inline const struct ldmark_table *ldmark_open(const void *bytes, size_t size) {
    if (size < LDMARK_HEADER_SIZE_) return LDMARK_NULL_;
    if (ldmark_u32_(bytes, 0) != 0x4d444c7f || ldmark_u32_(bytes, 4) != 0x004b5241) return LDMARK_NULL_;
    if (ldmark_u32_(bytes, 8) != 1 || ldmark_u64_(bytes, 16) > size) return LDMARK_NULL_;
    return LDMARK_CAST_(const struct ldmark_table *, bytes);
}

/* With no section these are null, or, from gold, equal. */
extern const char __start_ldmark_table[] __attribute__((__weak__, __visibility__("hidden")));
extern const char __stop_ldmark_table[] __attribute__((__weak__, __visibility__("hidden")));

/* The table of the program or shared library that holds the caller. */
static inline const struct ldmark_table *ldmark_own_table(void) {
    size_t size = LDMARK_BITS_(uintptr_t, __stop_ldmark_table) - LDMARK_BITS_(uintptr_t, __start_ldmark_table);
    return ldmark_open(__start_ldmark_table, size);
}

/* A bit of enum ldmark_kind for each table present. It tells "no" from "no table". */
static inline unsigned ldmark_tables_in(const struct ldmark_table *table) { return table ? ldmark_u32_(table, 12) : 0; }

/* Whether `pc` is in the code that the table describes. */
static inline int ldmark_covers(const struct ldmark_table *table, const void *pc) {
    const char *code = ldmark_row_(table, LDMARK_CODE_, ldmark_last_(table, LDMARK_CODE_, pc));
    return code && ldmark_holds_(table, code, ldmark_word_(code, 8), pc);
}

/* -- By index, in the order of addresses. Each `get` returns 0 past the end. -- */

static inline enum ldmark_part_ ldmark_part_of_(enum ldmark_kind kind) {
    if (kind == LDMARK_MARKS) return LDMARK_MARKS_;
    if (kind == LDMARK_CALLS) return LDMARK_CALLS_;
    return kind == LDMARK_BLOCKS ? LDMARK_BLOCKS_ : LDMARK_FIXUPS_;
}

static inline size_t ldmark_count(const struct ldmark_table *table, enum ldmark_kind kind) {
    return ldmark_rows_(table, ldmark_part_of_(kind));
}

/* The index of the first record at or after `pc`, which is in the table's module. */
static inline size_t ldmark_seek(const struct ldmark_table *table, enum ldmark_kind kind, const void *pc) {
    return ldmark_below_(table, ldmark_part_of_(kind), ldmark_linked_(table, pc));
}

static inline int ldmark_get_mark(const struct ldmark_table *table, size_t index, struct ldmark_mark *mark) {
    const char *row = ldmark_row_(table, LDMARK_MARKS_, index);
    uint32_t flags = row ? ldmark_u32_(row, 84) >> 16 : 0;
    if (!row) return 0;
    mark->address = ldmark_address_(table, row, 0);
    mark->end = flags & 2 ? ldmark_address_(table, row, 8) : LDMARK_NULL_;
    mark->value = ldmark_u64_(row, 40);
    mark->name = ldmark_text_(table, row, 48);
    mark->function = ldmark_text_(table, row, 52);
    mark->note = ldmark_text_(table, row, 64);
    mark->source = ldmark_text_(table, row, 68);
    mark->size = ldmark_u32_(row, 84) & 0xff;
    mark->folded = (flags & 1) != 0;
    mark->has_value = (flags & 4) != 0;
    return 1;
}

static inline int ldmark_get_call(const struct ldmark_table *table, size_t index, struct ldmark_call *call) {
    const char *row = ldmark_row_(table, LDMARK_CALLS_, index);
    uint32_t packed = row ? ldmark_u32_(row, 28) : 0, size = packed >> 16 & 0xff, flags = packed >> 24;
    if (!row) return 0;
    call->address = ldmark_address_(table, row, 0);
    call->return_address = flags & 2 ? LDMARK_NULL_ : LDMARK_CAST_(const char *, call->address) + size;
    call->target = flags & 1 ? LDMARK_NULL_ : ldmark_address_(table, row, 8);
    call->function = ldmark_text_(table, row, 16);
    call->callee = ldmark_text_(table, row, 20);
    call->class_name = ldmark_text_(table, row, 24);
    call->slot = flags & 16 ? LDMARK_CAST_(int, packed & 0xffff) : -1;
    call->indirect = (flags & 1) != 0;
    call->is_virtual = (flags & 4) != 0;
    call->likely_virtual = (flags & 8) != 0;
    return 1;
}

static inline int ldmark_get_block(const struct ldmark_table *table, size_t index, struct ldmark_block *block) {
    const char *row = ldmark_row_(table, LDMARK_BLOCKS_, index);
    if (!row) return 0;
    block->address = ldmark_address_(table, row, 0);
    block->size = ldmark_u32_(row, 8);
    block->fixups = ldmark_u32_(row, 12);
    block->function = ldmark_text_(table, row, 16);
    block->first_successor_ = ldmark_u32_(row, 24);
    block->successors = ldmark_u32_(row, 28);
    return 1;
}

/* The address of one of a block's successors, or null past the last. */
static inline const void *ldmark_successor(const struct ldmark_table *table, const struct ldmark_block *block,
                                           size_t index) {
    if (index >= block->successors) return LDMARK_NULL_;
    return ldmark_address_(table, ldmark_row_(table, LDMARK_SUCCESSORS_, block->first_successor_ + index), 0);
}

static inline int ldmark_get_fixup(const struct ldmark_table *table, size_t index, struct ldmark_fixup *fixup) {
    const char *row = ldmark_row_(table, LDMARK_FIXUPS_, index);
    uint32_t packed = row ? ldmark_u32_(row, 28) : 0, flags = packed >> 24;
    if (!row) return 0;
    fixup->address = ldmark_address_(table, row, 0);
    fixup->target = flags & 2 ? ldmark_address_(table, row, 8) : LDMARK_NULL_;
    fixup->symbol = ldmark_text_(table, row, 16);
    fixup->addend = LDMARK_CAST_(int32_t, ldmark_u32_(row, 20));
    fixup->type = ldmark_text_(table, row, 24);
    fixup->size = packed & 0xff;
    fixup->encoding = packed >> 8 & 0xff;
    fixup->pc_relative = (flags & 1) != 0;
    fixup->by_assembler = (flags & 4) != 0;
    fixup->relaxed = (flags & 8) != 0;
    fixup->via_got = (flags & 16) != 0;
    return 1;
}

/* -- By PC. Each returns 0 if nothing is there. -- */

/* The first of the marks at exactly `pc`. */
static inline int ldmark_mark_at(const struct ldmark_table *table, const void *pc, struct ldmark_mark *mark) {
    size_t index = ldmark_seek(table, LDMARK_MARKS, pc);
    const char *row = ldmark_row_(table, LDMARK_MARKS_, index);
    return row && ldmark_holds_(table, row, 1, pc) && ldmark_get_mark(table, index, mark);
}

/* The call that returns to `pc`. */
static inline int ldmark_call_returning_to(const struct ldmark_table *table, const void *pc, struct ldmark_call *call) {
    return ldmark_get_call(table, ldmark_seek(table, LDMARK_CALLS, pc) - 1, call) && call->return_address &&
           ldmark_linked_(table, call->return_address) == ldmark_linked_(table, pc);
}

/* The block that holds `pc`. */
static inline int ldmark_block_at(const struct ldmark_table *table, const void *pc, struct ldmark_block *block) {
    size_t index = ldmark_last_(table, LDMARK_BLOCKS_, pc);
    return ldmark_get_block(table, index, block) &&
           ldmark_holds_(table, ldmark_row_(table, LDMARK_BLOCKS_, index), block->size, pc);
}

static inline int ldmark_is_return_address_in(const struct ldmark_table *table, const void *pc) {
    struct ldmark_call call;
    return ldmark_call_returning_to(table, pc, &call);
}

/* -- By name. -- */

/* The index of the mark that has this rank in the order of names. */
static inline size_t ldmark_ranked_(const struct ldmark_table *table, size_t rank) {
    return ldmark_u32_(ldmark_row_(table, LDMARK_NAMES_, rank), 0);
}

/* How many marks sort before `name`; with `or_equal` set to 1, those of that name too. */
static inline size_t ldmark_rank_(const struct ldmark_table *table, const char *name, int or_equal) {
    size_t low = 0, high = ldmark_rows_(table, LDMARK_NAMES_);
    while (low < high) {
        size_t middle = (low + high) >> 1, i = 0;
        const char *other = ldmark_text_(table, ldmark_row_(table, LDMARK_MARKS_, ldmark_ranked_(table, middle)), 48);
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
        out[i] = ldmark_address_(table, ldmark_row_(table, LDMARK_MARKS_, ldmark_ranked_(table, first + i)), 0);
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
