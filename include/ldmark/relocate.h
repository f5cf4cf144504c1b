/* ---- Moving code, with room to spare ----
 *
 * ldmark_relocate puts what the copy needs after it: a veneer for each call or jump that cannot reach, the addresses
 * that are too far to compute, the jump tables, and unwind information.
 *
 *   struct ldmark_copy copy;
 *   if (ldmark_relocate(ldmark_own_table(), begin, end, room, size, &copy) == LDMARK_MOVED) run(room);
 *   ldmark_release(&copy);
 */

struct ldmark_copy {
    size_t size;                 /* how much of the room is in use, or was needed so far */
    int unwinds;                 /* whether an exception can pass through the copy */
    struct ldmark_fixup culprit; /* as from ldmark_move */
    void *frames_;
};

enum { LDMARK_MOST_TABLES_ = 32 };

struct ldmark_builder_ {
    struct ldmark_range_ range;
    struct ldmark_room_ room;
    /* The tables of labels that were copied. */
    struct ldmark_span_ tables[LDMARK_MOST_TABLES_];
    const char *table_copies[LDMARK_MOST_TABLES_];
    size_t table_count;
};

/* Where an address of the original is for the copy. */
static inline const char *ldmark_in_copy_(const struct ldmark_builder_ *builder, const void *address) {
    const char *original = LDMARK_CAST_(const char *, address);
    return ldmark_is_in_(&builder->range, address) ? builder->room.start + (original - builder->range.begin) : original;
}

static inline const char *ldmark_add_address_(struct ldmark_builder_ *builder, uintptr_t address) {
    ldmark_align_(&builder->room, 8);
    return ldmark_put_number_(&builder->room, address, 8);
}

/* Rewrites the copy of a PC-relative field, which led to `from`, so that it leads to `to`. */
static inline enum ldmark_move_status ldmark_redirect_(struct ldmark_builder_ *builder,
                                                       const struct ldmark_fixup *fixup, const void *to) {
    size_t offset = LDMARK_CAST_(size_t, LDMARK_CAST_(const char *, fixup->address) - builder->range.begin);
    uintptr_t shift = LDMARK_BITS_(uintptr_t, to) - LDMARK_BITS_(uintptr_t, fixup->target);
    if (!to) return LDMARK_OUT_OF_REACH;
    return ldmark_rewrite_(fixup, builder->room.start + offset, LDMARK_BITS_(uintptr_t, fixup->address) + shift);
}

#ifdef __x86_64__

/* Adds a jump to `target`, and returns its address. */
static inline const char *ldmark_add_jump_(struct ldmark_builder_ *builder, const void *target) {
    const char *jump = ldmark_put_(&builder->room, "\x3e\xff\x25\0\0\0\0", 7); /* notrack jmp *0(%rip) */
    ldmark_put_number_(&builder->room, LDMARK_BITS_(uintptr_t, target), 8);
    return jump;
}

/* Whether the field, which has `before` bytes before it, is surely that of a 64-bit lea. The only other instruction with
 * that opcode is vpermb, whose EVEX prefix can end in what looks like a REX, and which no linker makes by relaxing. */
static inline int ldmark_is_lea_(const struct ldmark_fixup *fixup, const char *field, long before) {
    int may_be_vpermb = before >= 6 && field[-6] == 0x62 && (field[-5] & 7) == 2 && (field[-4] & 3) == 1;
    return before >= 3 && field[-2] == '\x8d' && (field[-3] & 0xf8) == 0x48 && (fixup->relaxed || !may_be_vpermb);
}

/* Lets an operand that is too far from its data take an address from the room instead. */
static inline enum ldmark_move_status ldmark_reach_data_(struct ldmark_builder_ *builder,
                                                         const struct ldmark_fixup *fixup, char *field) {
    uintptr_t address = LDMARK_BITS_(uintptr_t, fixup->target);
    long before = field - builder->room.start;
    if (ldmark_is_lea_(fixup, field, before)) field[-2] = '\x8b'; /* mov */
    /* Any other lea wants the address too, and not a copy of what is there. */
    else if (before < 2 || field[-2] == '\x8d') return LDMARK_OUT_OF_REACH;
    /* What a linker relaxes into a read of memory is a thread-local offset in the GOT. */
    else if (fixup->via_got || fixup->relaxed) address = ldmark_word_(fixup->target, 0);
    else return LDMARK_OUT_OF_REACH;
    return ldmark_redirect_(builder, fixup, ldmark_add_address_(builder, address));
}

#else

/* Adds a jump to `target`, and returns its address; or null. A long jump takes x16, which is free only on the way into
 * a function. `ret` does what `br` does, but the target need not be a landing place for branch protection. */
static inline const char *ldmark_add_jump_(struct ldmark_builder_ *builder, const void *target) {
    uint64_t word = 0x14000000; /* b . */
    const char *jump;
    uintptr_t distance;
    ldmark_align_(&builder->room, 4);
    jump = builder->room.start + builder->room.used;
    distance = LDMARK_BITS_(uintptr_t, target) - LDMARK_BITS_(uintptr_t, jump);
    if (ldmark_aim_(&word, LDMARK_BRANCH26_, distance, 0) == LDMARK_MOVED)
        return ldmark_put_number_(&builder->room, word, 4);
    if (ldmark_is_label_(builder->range.table, target)) return LDMARK_NULL_;
    ldmark_put_number_(&builder->room, 0x58000050, 4); /* ldr x16, . + 8 */
#ifdef __ARM_FEATURE_BTI_DEFAULT
    ldmark_put_number_(&builder->room, 0xd65f0200, 4); /* ret x16 */
#else
    ldmark_put_number_(&builder->room, 0xd61f0200, 4); /* br x16 */
#endif
    ldmark_put_number_(&builder->room, LDMARK_BITS_(uintptr_t, target), 8);
    return jump;
}

/* Turns an adr or an adrp into a load of `value` from the room. */
static inline enum ldmark_move_status ldmark_load_instead_(struct ldmark_builder_ *builder, char *field,
                                                           uintptr_t value) {
    uint64_t word = 0x58000000 | (ldmark_u32_(field, 0) & 31); /* ldr xN, . */
    uintptr_t slot = LDMARK_BITS_(uintptr_t, ldmark_add_address_(builder, value));
    enum ldmark_move_status status = ldmark_aim_(&word, LDMARK_IMM19_, slot, LDMARK_BITS_(uintptr_t, field));
    __builtin_memcpy(field, &word, 4);
    return status;
}

/* What the original adr or adrp gives. */
static inline uintptr_t ldmark_computed_address_(const struct ldmark_fixup *fixup) {
    uintptr_t word = ldmark_u32_(fixup->address, 0), place = LDMARK_BITS_(uintptr_t, fixup->address);
    uintptr_t distance = (((word >> 5 & 0x7ffff) << 2 | (word >> 29 & 3)) ^ 0x100000) - 0x100000;
    return fixup->encoding == LDMARK_PAGE21_ ? ((place >> 12) + distance) << 12 : place + distance;
}

static inline enum ldmark_move_status ldmark_reach_data_(struct ldmark_builder_ *builder,
                                                         const struct ldmark_fixup *fixup, char *field) {
    if (fixup->encoding != LDMARK_PAGE21_ && fixup->encoding != LDMARK_ADR21_) return LDMARK_OUT_OF_REACH;
    return ldmark_load_instead_(builder, field, ldmark_computed_address_(fixup));
}

#endif

/* Adds `shift` to the absolute address in a field of 4 or 8 bytes. The CPU may extend a short one's top bit. */
static inline enum ldmark_move_status ldmark_shift_absolute_(char *field, size_t size, uintptr_t shift) {
    uint64_t address = 0;
    if (size != 4 && size != 8) return LDMARK_UNKNOWN_ENCODING;
    __builtin_memcpy(&address, field, size);
    address += shift;
    __builtin_memcpy(field, &address, size);
    return size == 8 || address <= 0x7fffffff ? LDMARK_MOVED : LDMARK_OUT_OF_REACH;
}

/* Makes the address of a label, which ldmark_move would leave as it is, that of the label's copy. */
static inline enum ldmark_move_status ldmark_follow_label_(struct ldmark_builder_ *builder,
                                                           const struct ldmark_fixup *fixup, char *field) {
    uintptr_t shift = LDMARK_BITS_(uintptr_t, builder->room.start) - LDMARK_BITS_(uintptr_t, builder->range.begin);
#ifdef __aarch64__
    if (fixup->encoding == LDMARK_PAGE21_)
        return ldmark_load_instead_(builder, field, ldmark_computed_address_(fixup) + shift);
    if (fixup->encoding == LDMARK_LOW_) return LDMARK_MOVED;
#endif
    if (fixup->encoding != LDMARK_ABSOLUTE_) return LDMARK_REENTERED;
    return ldmark_shift_absolute_(field, fixup->size, shift);
}

/* -- Jump tables. On AArch64 they count from a label, and so work as they are. -- */

#ifdef __x86_64__

static inline int ldmark_fixup_at_(const struct ldmark_table *table, const char *address, struct ldmark_fixup *fixup) {
    return ldmark_get_fixup(table, ldmark_seek(table, LDMARK_FIXUPS, address), fixup) && fixup->address == address;
}

/* An entry of 8 bytes is an address, and one of 4 counts from the table's start. */
static inline const char *ldmark_entry_target_(const char *start, const char *entry, size_t size) {
    if (size == 8) return LDMARK_BITS_(const char *, ldmark_word_(entry, 0));
    return start + LDMARK_CAST_(int32_t, ldmark_u32_(entry, 0));
}

/* Whether `address` holds an entry of the table at `start`. */
static inline int ldmark_is_entry_(const struct ldmark_table *table, const char *start, const char *address,
                                   size_t size, struct ldmark_fixup *entry) {
    if (!ldmark_fixup_at_(table, address, entry) || entry->size != size || entry->by_linker) return 0;
    if (size == 8) return entry->encoding == LDMARK_ABSOLUTE_;
    return size == 4 && ldmark_entry_target_(start, address, size) == entry->target;
}

/* The table that `start` is in, if it has a label of the range; otherwise an empty span. Nothing says where a table of
 * addresses begins and ends, so that is taken to be the whole run of them. */
static inline struct ldmark_span_ ldmark_table_of_labels_(const struct ldmark_range_ *range, const char *start,
                                                          size_t size) {
    struct ldmark_span_ table = {start, start};
    struct ldmark_fixup entry;
    int has_label = 0;
    while (size == 8 && ldmark_is_entry_(range->table, start, table.begin - 8, 8, &entry)) table.begin -= 8;
    for (table.end = table.begin; ldmark_is_entry_(range->table, start, table.end, size, &entry); table.end += size)
        has_label |= ldmark_is_own_label_(range, entry.target);
    if (!has_label) table.end = table.begin;
    return table;
}

static inline const char *ldmark_copy_table_(struct ldmark_builder_ *builder, struct ldmark_span_ table, size_t size) {
    struct ldmark_room_ entries = builder->room;
    const char *copy;
    ldmark_align_(&entries, 8);
    copy = entries.start + entries.used;
    /* Veneers go after the table. */
    builder->room.used = entries.used + LDMARK_CAST_(size_t, table.end - table.begin);
    for (const char *at = table.begin; at < table.end; at += size) {
        uint64_t value;
        const char *target = ldmark_entry_target_(table.begin, at, size);
        if (ldmark_is_own_label_(&builder->range, target)) target = ldmark_in_copy_(builder, target);
        value = LDMARK_BITS_(uintptr_t, target);
        if (size == 4 && value - LDMARK_BITS_(uintptr_t, copy) + 0x80000000 > 0xffffffff)
            value = LDMARK_BITS_(uintptr_t, ldmark_add_jump_(builder, target));
        ldmark_put_number_(&entries, size == 8 ? value : value - LDMARK_BITS_(uintptr_t, copy), size);
    }
    return copy;
}

/* If the fixup leads to a table of the range's labels, leads it to a copy of that instead and returns 1. */
static inline int ldmark_follow_table_(struct ldmark_builder_ *builder, const struct ldmark_fixup *fixup, char *field,
                                       enum ldmark_move_status *status) {
    const char *start = LDMARK_CAST_(const char *, fixup->target), *copy;
    struct ldmark_fixup first;
    struct ldmark_span_ table;
    size_t index = 0;
    if (!start || ldmark_is_in_(&builder->range, start) || !ldmark_fixup_at_(builder->range.table, start, &first))
        return 0;
    table = ldmark_table_of_labels_(&builder->range, start, first.size);
    if (table.begin == table.end || start >= table.end) return 0;
    while (index < builder->table_count && builder->tables[index].begin != table.begin) index++;
    /* A variable may lie next to a table of addresses, and must not be copied with it. */
    if (index == LDMARK_MOST_TABLES_ || (first.size == 8 && !ldmark_is_label_(builder->range.table, first.target))) {
        *status = LDMARK_REENTERED;
        return 1;
    }
    if (index == builder->table_count) {
        builder->tables[builder->table_count++] = table;
        builder->table_copies[index] = ldmark_copy_table_(builder, table, first.size);
    }
    copy = builder->table_copies[index] + (start - table.begin);
    if (fixup->encoding != LDMARK_ABSOLUTE_) *status = ldmark_redirect_(builder, fixup, copy);
    else *status = ldmark_shift_absolute_(field, fixup->size, LDMARK_CAST_(uintptr_t, copy - start));
    return 1;
}

#endif

static inline enum ldmark_move_status ldmark_relocate_fixup_(struct ldmark_builder_ *builder,
                                                             const struct ldmark_fixup *fixup) {
    const struct ldmark_range_ *range = &builder->range;
    char *field = builder->room.start + (LDMARK_CAST_(const char *, fixup->address) - range->begin);
    enum ldmark_move_status status = ldmark_apply_(range, fixup, builder->room.start);
    struct ldmark_row_ data;
    if (status != LDMARK_MOVED && status != LDMARK_OUT_OF_REACH) return status;
    if (ldmark_is_own_label_(range, fixup->target) && !ldmark_moves_along_(fixup))
        return ldmark_follow_label_(builder, fixup, field);
    if (ldmark_holding_(range->table, LDMARK_DATA_, fixup->address, &data)) return status;
    if (ldmark_use_of_(fixup) != LDMARK_ADDRESSES_) {
        if (status == LDMARK_MOVED || !fixup->target) return status;
        return ldmark_redirect_(builder, fixup, ldmark_add_jump_(builder, fixup->target));
    }
#ifdef __x86_64__
    if (ldmark_follow_table_(builder, fixup, field, &status)) return status;
    if (!fixup->target) return status;
#endif
    return status == LDMARK_MOVED ? status : ldmark_reach_data_(builder, fixup, field);
}

/* Short branches go first, so that their veneers are nearest. */
static inline enum ldmark_move_status ldmark_relocate_fixups_(struct ldmark_builder_ *builder,
                                                              struct ldmark_fixup *fixup) {
    const struct ldmark_table *table = builder->range.table;
    size_t first = ldmark_seek(table, LDMARK_FIXUPS, builder->range.begin);
    size_t past_last = ldmark_seek(table, LDMARK_FIXUPS, builder->range.end);
    for (int short_ones = 1; short_ones >= 0; short_ones--)
        for (size_t i = first; i < past_last && ldmark_get_fixup(table, i, fixup); i++) {
            enum ldmark_move_status status = LDMARK_MOVED;
            if ((fixup->encoding == LDMARK_REL8_) == short_ones) status = ldmark_relocate_fixup_(builder, fixup);
            if (status != LDMARK_MOVED) return status;
        }
    return LDMARK_MOVED;
}

/* Copies the instructions from `begin` up to `end` to the start of `room`, where they will run, and uses the rest of
 * its `size` bytes for what they need. On any status but LDMARK_MOVED the copy must not run. */
static inline enum ldmark_move_status ldmark_relocate(const struct ldmark_table *table, const void *begin,
                                                      const void *end, void *room, size_t size,
                                                      struct ldmark_copy *copy) {
    struct ldmark_builder_ builder;
    enum ldmark_move_status status = ldmark_check_range_(&builder.range, table, begin, end, room, &copy->culprit);
    char *frames;
    copy->size = 0;
    copy->unwinds = 0;
    copy->frames_ = LDMARK_NULL_;
    if (status != LDMARK_MOVED) return status;
    builder.room.start = LDMARK_CAST_(char *, room);
    builder.room.size = size;
    builder.room.used = builder.table_count = 0;
    copy->size = LDMARK_CAST_(size_t, builder.range.end - builder.range.begin);
    if (copy->size > size) return LDMARK_NO_ROOM;

    ldmark_put_(&builder.room, begin, copy->size);
    if (builder.range.falls_through && !ldmark_add_jump_(&builder, end)) return LDMARK_FALLS_THROUGH;
    status = ldmark_relocate_fixups_(&builder, &copy->culprit);
    if (status != LDMARK_MOVED) return status;
    if (ldmark_find_reentry_(&builder.range, builder.tables, builder.table_count, 1, &copy->culprit))
        return LDMARK_REENTERED;
    frames = ldmark_copy_frames_(&builder.range, &builder.room);
    copy->size = builder.room.used;
    if (copy->size > size) return LDMARK_NO_ROOM;

    __builtin___clear_cache(builder.room.start, builder.room.start + copy->size);
    if (frames) ldmark_register_frames_(frames);
    copy->frames_ = frames;
    copy->unwinds = frames != LDMARK_NULL_;
    return LDMARK_MOVED;
}

/* Makes the unwinder forget a copy. Call it before the room is freed or used again. */
static inline void ldmark_release(struct ldmark_copy *copy) {
    if (copy->frames_) ldmark_deregister_frames_(copy->frames_);
    copy->frames_ = LDMARK_NULL_;
    copy->unwinds = 0;
}
