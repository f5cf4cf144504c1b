/* ---- Other modules ----
 *
 * The program and each shared library have a table of their own. These functions search all that are loaded, dlopened
 * ones included, starting with the caller's. They take the loader's lock, so they are NOT safe in a signal handler:
 * collect the tables beforehand. A table is valid until its module is unloaded.
 */
#if LDMARK_HAS_LOADER_

/* Returns 0 to go on to the next table. */
typedef int ldmark_visitor(const struct ldmark_table *table, void *context);

/* <link.h> declares these only if _GNU_SOURCE came before every other header, so they are spelled out here. */
struct ldmark_segment_ {
#if __UINTPTR_MAX__ > 0xffffffff
    uint32_t type, flags;
    uint64_t offset, address, load_address, file_size, size, align;
#else
    uint32_t type, offset, address, load_address, file_size, size, flags, align;
#endif
};
struct ldmark_module_ {
    uintptr_t bias;
    const char *name;
    const struct ldmark_segment_ *segments;
    uint16_t segment_count;
};
extern int ldmark_each_module_(int (*)(struct ldmark_module_ *, size_t, void *), void *) __asm__("dl_iterate_phdr")
    __attribute__((__visibility__("default")));

struct ldmark_note_ {
    uint32_t owner_size, size, type;
    char owner[8];
    int32_t distance; /* from this field to the table */
};
enum { LDMARK_PT_LOAD_ = 1, LDMARK_PT_NOTE_ = 4, LDMARK_PF_R_ = 4 };

/* Tries every fourth byte. Going from note to note fails on mold, which puts notes of two alignments in one segment. */
static inline const struct ldmark_note_ *ldmark_note_in_(uintptr_t start, size_t size) {
    for (uintptr_t at = start; at + sizeof(struct ldmark_note_) <= start + size; at += 4) {
        const struct ldmark_note_ *note = LDMARK_BITS_(const struct ldmark_note_ *, at);
        if (note->type == 1 && note->owner_size == 7 && note->size == 4 &&
            __builtin_memcmp(note->owner, "ldmark", 7) == 0)
            return note;
    }
    return LDMARK_NULL_;
}

/* How many bytes of the module can be read from `at` on. */
static inline size_t ldmark_readable_(const struct ldmark_module_ *loaded, uintptr_t at) {
    for (size_t i = 0; i < loaded->segment_count; i++) {
        const struct ldmark_segment_ *segment = &loaded->segments[i];
        size_t offset = at - loaded->bias - segment->address;
        if (segment->type == LDMARK_PT_LOAD_ && (segment->flags & LDMARK_PF_R_) && offset < segment->file_size)
            return segment->file_size - offset;
    }
    return 0;
}

/* The module's table, if it starts at `at`. A table states its own address, which a stray magic number does not. */
static inline const struct ldmark_table *ldmark_table_at_(const struct ldmark_module_ *loaded, uintptr_t at) {
    const struct ldmark_table *table = ldmark_trust_(LDMARK_BITS_(const void *, at), ldmark_readable_(loaded, at));
    return table && ldmark_bias_(table) == loaded->bias ? table : LDMARK_NULL_;
}

/* Whether `at` looks like room that was never filled, as in a module that was linked without ldmark. */
static inline int ldmark_is_blank_(const struct ldmark_module_ *loaded, uintptr_t at) {
    size_t zeros = 0;
    if (ldmark_readable_(loaded, at) < LDMARK_HEADER_SIZE_) return 0;
    while (zeros < LDMARK_HEADER_SIZE_ && !LDMARK_BITS_(const char *, at)[zeros]) zeros++;
    return zeros == LDMARK_HEADER_SIZE_;
}

/* Tries each address at which a table could start. */
static inline const struct ldmark_table *ldmark_search_module_(const struct ldmark_module_ *loaded) {
    for (size_t i = 0; i < loaded->segment_count; i++) {
        const struct ldmark_segment_ *segment = &loaded->segments[i];
        uintptr_t start = loaded->bias + segment->address;
        if (segment->type != LDMARK_PT_LOAD_ || (segment->flags & ~1u) != LDMARK_PF_R_) continue;
        for (uintptr_t at = (start + 7) / 8 * 8; at < start + segment->file_size; at += 8)
            if (*LDMARK_BITS_(const char *, at) == 0x7f && ldmark_table_at_(loaded, at))
                return ldmark_table_at_(loaded, at);
    }
    return LDMARK_NULL_;
}

static inline const struct ldmark_table *ldmark_table_of_(const struct ldmark_module_ *loaded) {
    const struct ldmark_note_ *note = LDMARK_NULL_;
    const struct ldmark_table *table;
    uintptr_t at;
    for (size_t i = 0; !note && i < loaded->segment_count; i++) {
        const struct ldmark_segment_ *segment = &loaded->segments[i];
        uintptr_t start = loaded->bias + segment->address;
        if (segment->type == LDMARK_PT_NOTE_ && ldmark_readable_(loaded, start) >= segment->size)
            note = ldmark_note_in_(start, segment->size);
    }
    if (!note) return LDMARK_NULL_;
    at = LDMARK_BITS_(uintptr_t, &note->distance) + LDMARK_CAST_(uintptr_t, note->distance);
    table = ldmark_table_at_(loaded, at);
    /* patchelf and its like move the note and leave the table, and then the distance leads astray. */
    return table || ldmark_is_blank_(loaded, at) ? table : ldmark_search_module_(loaded);
}

struct ldmark_visit_ {
    ldmark_visitor *visitor;
    void *context;
};

static inline int ldmark_visit_module_(struct ldmark_module_ *loaded, size_t size, void *context) {
    const struct ldmark_visit_ *visit = LDMARK_CAST_(const struct ldmark_visit_ *, context);
    const struct ldmark_table *table = ldmark_table_of_(loaded);
    (void)size;
    return table && table != ldmark_own_table() ? visit->visitor(table, visit->context) : 0;
}

/* Shows each table to `visitor`, until it returns something other than 0. Returns that, or 0. */
static inline int ldmark_each_table(ldmark_visitor *visitor, void *context) {
    struct ldmark_visit_ visit = {visitor, context};
    int result = ldmark_own_table() ? visitor(ldmark_own_table(), context) : 0;
    return result ? result : ldmark_each_module_(ldmark_visit_module_, &visit);
}

struct ldmark_pc_search_ {
    const void *pc;
    const struct ldmark_table *table;
};

static inline int ldmark_search_pc_(const struct ldmark_table *table, void *context) {
    struct ldmark_pc_search_ *search = LDMARK_CAST_(struct ldmark_pc_search_ *, context);
    search->table = table;
    /* A call that never returns can be a section's last instruction. */
    return ldmark_covers(table, search->pc) || ldmark_is_return_address_in(table, search->pc);
}

/* The table of the module whose code holds `pc`, or null. */
static inline const struct ldmark_table *ldmark_table_for(const void *pc) {
    struct ldmark_pc_search_ search = {pc, LDMARK_NULL_};
    return ldmark_each_table(ldmark_search_pc_, &search) ? search.table : LDMARK_NULL_;
}

static inline int ldmark_is_return_address_anywhere(const void *pc) {
    return ldmark_is_return_address_in(ldmark_table_for(pc), pc);
}

struct ldmark_name_search_ {
    const char *name;
    const void **out;
    size_t capacity, copies;
};

static inline int ldmark_search_name_(const struct ldmark_table *table, void *context) {
    struct ldmark_name_search_ *search = LDMARK_CAST_(struct ldmark_name_search_ *, context);
    size_t room = search->copies < search->capacity ? search->capacity - search->copies : 0;
    search->copies += ldmark_find_in(table, search->name, room ? search->out + search->copies : LDMARK_NULL_, room);
    return 0;
}

/* Like ldmark_find, over all modules. */
static inline size_t ldmark_find_anywhere(const char *name, const void **out, size_t capacity) {
    struct ldmark_name_search_ search = {name, out, capacity, 0};
    ldmark_each_table(ldmark_search_name_, &search);
    return search.copies;
}

#endif /* LDMARK_HAS_LOADER_ */
