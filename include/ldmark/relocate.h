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
    /* The room right after the part that is being fixed, which even a short jump may reach. */
    struct ldmark_room_ nearby;
    /* The jump tables that were copied. */
    struct ldmark_span_ tables[LDMARK_MOST_TABLES_];
    size_t table_count;
};

/* Where the copy goes for an address that the original jumps to. */
static inline const void *ldmark_in_copy_(const struct ldmark_range_ *range, const void *address) {
    const struct ldmark_span_ *part = ldmark_part_at_(range, address);
    return part ? ldmark_copy_of_(part, address) : address;
}

/* Stores an address in a field of 4 or 8 bytes. The CPU may extend a short one's top bit. */
static inline enum ldmark_move_status ldmark_store_address_(char *field, size_t size, const void *address) {
    uintptr_t number = LDMARK_BITS_(uintptr_t, address);
    __builtin_memcpy(field, &number, size == 8 ? 8 : 4);
    return size == 8 || number <= 0x7fffffff ? LDMARK_MOVED : LDMARK_OUT_OF_REACH;
}

/* Makes the address of a label, which ldmark_move would leave as it is, that of the label's copy. */
static inline enum ldmark_move_status ldmark_follow_label_(struct ldmark_builder_ *builder,
                                                           const struct ldmark_operand_ *operand, char *field) {
    const struct ldmark_fixup *fixup = &operand->fixup;
    const void *copy = ldmark_in_copy_(&builder->range, fixup->target);
#ifdef __aarch64__
    uintptr_t low_bits = LDMARK_BITS_(uintptr_t, fixup->target) & 0xfff;
    if (fixup->encoding == LDMARK_PAGE21_)
        return ldmark_load_instead_(&builder->room, field, LDMARK_BITS_(uintptr_t, copy) - low_bits);
    if (fixup->encoding == LDMARK_LOW_) return LDMARK_MOVED;
#endif
    if (!ldmark_is_plain_address_(fixup, operand->is_in_data)) return LDMARK_REENTERED;
    return ldmark_store_address_(field, fixup->size, copy);
}

/* -- Jump tables. Those of AArch64 count from a label, and so work as they are. -- */

/* Finds the jump table that holds the fixup's target, among those of the function that holds the fixup. */
static inline int ldmark_find_table_(const struct ldmark_table *table, const struct ldmark_fixup *fixup,
                                     struct ldmark_annex_ *annex) {
    return ldmark_annex_near_(table, fixup->address, fixup->target, annex) &&
           ldmark_linked_(table, fixup->target) - annex->address < annex->size &&
           (annex->kind == LDMARK_ADDRESS_TABLE_ || annex->kind == LDMARK_DISTANCE_TABLE_);
}

/* An entry of 8 bytes is an address, and one of 4 counts from the table's start. Whatever else it holds stays. */
static inline enum ldmark_move_status ldmark_copy_table_(struct ldmark_builder_ *builder, struct ldmark_span_ *table,
                                                         size_t entry_size) {
    const struct ldmark_range_ *range = &builder->range;
    struct ldmark_room_ *room = &builder->room;
    ldmark_align_as_(room, table->begin);
    table->copy = ldmark_put_(room, table->begin, ldmark_length_(table));
    if (room->used > room->size) return LDMARK_MOVED; /* that is reported at the end, with the size that is needed */
    for (size_t at = 0; at + entry_size <= ldmark_length_(table); at += entry_size) {
        const void *target = table->begin + LDMARK_CAST_(int32_t, ldmark_u32_(table->begin, at));
        uintptr_t base = entry_size == 8 ? 0 : LDMARK_BITS_(uintptr_t, table->copy), value;
        if (entry_size == 8) target = LDMARK_BITS_(const void *, ldmark_word_(table->begin, at));
        if (ldmark_is_own_label_(range, target)) target = ldmark_in_copy_(range, target);
        if (entry_size == 4 && LDMARK_BITS_(uintptr_t, target) - base + 0x80000000 > 0xffffffff) {
            target = ldmark_add_jump_(range->table, room, target);
            if (!target) return LDMARK_OUT_OF_REACH;
        }
        value = LDMARK_BITS_(uintptr_t, target) - base;
        __builtin_memcpy(table->copy + at, &value, entry_size);
    }
    return LDMARK_MOVED;
}

/* Leads a fixup to the copy of its table. */
static inline enum ldmark_move_status ldmark_follow_table_(struct ldmark_builder_ *builder,
                                                           const struct ldmark_annex_ *annex,
                                                           const struct ldmark_fixup *fixup, char *field) {
    const char *begin = LDMARK_CAST_(const char *, ldmark_loaded_(builder->range.table, annex->address));
    const struct ldmark_span_ *table = ldmark_find_span_(builder->tables, builder->table_count, begin);
    if (!table) {
        struct ldmark_span_ *added = builder->tables + builder->table_count;
        enum ldmark_move_status status;
        if (builder->table_count == LDMARK_MOST_TABLES_) return LDMARK_TOO_MANY_PARTS;
        builder->table_count++;
        ldmark_set_span_(added, begin, begin + annex->size);
        status = ldmark_copy_table_(builder, added, annex->kind == LDMARK_ADDRESS_TABLE_ ? 8 : 4);
        if (status != LDMARK_MOVED) return status;
        table = added;
    }
    if (fixup->encoding == LDMARK_REL32_) return ldmark_redirect_(fixup, field, ldmark_copy_of_(table, fixup->target));
    return ldmark_store_address_(field, fixup->size, ldmark_copy_of_(table, fixup->target));
}

/* -- The code. -- */

static inline enum ldmark_move_status ldmark_relocate_operand_(struct ldmark_builder_ *builder,
                                                               const struct ldmark_span_ *part,
                                                               const struct ldmark_operand_ *operand) {
    const struct ldmark_range_ *range = &builder->range;
    const struct ldmark_fixup *fixup = &operand->fixup;
    char *field = ldmark_copy_of_(part, fixup->address);
    enum ldmark_move_status status = ldmark_apply_(range, part, operand);
    struct ldmark_annex_ annex;
    if (status != LDMARK_MOVED && status != LDMARK_OUT_OF_REACH) return status;
    if (operand->use != LDMARK_ADDRESSES_) {
        struct ldmark_room_ *room = fixup->encoding == LDMARK_REL8_ ? &builder->nearby : &builder->room;
        const void *target = ldmark_in_copy_(range, fixup->target);
        if (status == LDMARK_MOVED) return status;
        return ldmark_redirect_(fixup, field, ldmark_add_jump_(range->table, room, target));
    }
    if (ldmark_is_own_label_(range, fixup->target)) {
        if (!ldmark_moves_along_(range, operand)) return ldmark_follow_label_(builder, operand, field);
        return ldmark_may_be_base_(range, operand) ? LDMARK_REENTERED : status;
    }
    if ((fixup->encoding == LDMARK_REL32_ || ldmark_is_plain_address_(fixup, operand->is_in_data)) &&
        ldmark_find_table_(range->table, fixup, &annex))
        return ldmark_follow_table_(builder, &annex, fixup, field);
    return status == LDMARK_MOVED || operand->is_in_data ? status : ldmark_reach_data_(&builder->room, fixup, field);
}

static inline enum ldmark_move_status ldmark_relocate_part_(struct ldmark_builder_ *builder,
                                                            const struct ldmark_span_ *part,
                                                            struct ldmark_fixup *culprit) {
    const struct ldmark_range_ *range = &builder->range;
    struct ldmark_walk_ walk;
    struct ldmark_operand_ operand;
    builder->nearby.start = part->copy + ldmark_length_(part);
    builder->nearby.size = (part->falls_through + part->short_exits) * LDMARK_CAST_(size_t, LDMARK_LONGEST_JUMP_);
    builder->nearby.used = 0;
    if (part->falls_through && !ldmark_add_jump_(range->table, &builder->nearby, ldmark_in_copy_(range, part->end)))
        return LDMARK_FALLS_THROUGH;
    for (ldmark_start_walk_(&walk, range, part); ldmark_next_operand_(&walk, &operand);) {
        enum ldmark_move_status status = ldmark_relocate_operand_(builder, part, &operand);
        *culprit = operand.fixup;
        if (status != LDMARK_MOVED) return status;
    }
    return walk.status;
}

static inline enum ldmark_move_status ldmark_relocate_parts_(const struct ldmark_table *table,
                                                             struct ldmark_span_ *parts, size_t count, void *room,
                                                             size_t size, struct ldmark_copy *copy) {
    struct ldmark_builder_ builder;
    enum ldmark_move_status status;
    char *frames;
    builder.range.table = table;
    builder.range.parts = parts;
    builder.range.part_count = count;
    status = ldmark_survey_(&builder.range, room, &copy->culprit);
    if (status != LDMARK_MOVED) return status;

    builder.room.start = LDMARK_CAST_(char *, room);
    builder.room.size = size;
    builder.room.used = builder.table_count = 0;
    for (struct ldmark_span_ *part = parts; part < parts + count; part++) {
        if (part != parts) ldmark_align_as_(&builder.room, part->begin);
        part->copy = ldmark_put_(&builder.room, part->begin, ldmark_length_(part));
        builder.room.used += (part->falls_through + part->short_exits) * LDMARK_CAST_(size_t, LDMARK_LONGEST_JUMP_);
    }
    copy->size = builder.room.used;
    if (copy->size > size) return LDMARK_NO_ROOM;

    for (size_t i = 0; i < count && status == LDMARK_MOVED; i++)
        status = ldmark_relocate_part_(&builder, &parts[i], &copy->culprit);
    if (status != LDMARK_MOVED) return status;
    if (ldmark_find_reentry_(&builder.range, builder.tables, builder.table_count, &copy->culprit))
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

/* Copies the instructions from `begin` up to `end` to the start of `room`, where they will run, and uses the rest of
 * its `size` bytes for what they need. On any status but LDMARK_MOVED the copy must not run. */
static inline enum ldmark_move_status ldmark_relocate(const struct ldmark_table *table, const void *begin,
                                                      const void *end, void *room, size_t size,
                                                      struct ldmark_copy *copy) {
    struct ldmark_span_ part;
    __builtin_memset(copy, 0, sizeof *copy);
    ldmark_set_span_(&part, begin, end);
    return ldmark_relocate_parts_(table, &part, 1, room, size, copy);
}

/* The same for a function with all its parts. The copy's entry is at `room`. */
static inline enum ldmark_move_status ldmark_relocate_function(const struct ldmark_table *table,
                                                               const struct ldmark_function *function, void *room,
                                                               size_t size, struct ldmark_copy *copy) {
    uintptr_t entry = ldmark_linked_(table, function->address);
    struct ldmark_span_ parts[LDMARK_MOST_PARTS_];
    struct ldmark_annex_ annex;
    size_t count = 1;
    __builtin_memset(copy, 0, sizeof *copy);
    ldmark_set_span_(parts, function->address, LDMARK_CAST_(const char *, function->address) + function->size);
    for (size_t i = ldmark_first_annex_(table, entry); ldmark_get_annex_(table, entry, i, &annex); i++) {
        const char *begin = LDMARK_CAST_(const char *, ldmark_loaded_(table, annex.address));
        if (annex.kind != LDMARK_COLD_PART_) continue;
        if (count == LDMARK_MOST_PARTS_) return LDMARK_TOO_MANY_PARTS;
        ldmark_set_span_(&parts[count++], begin, begin + annex.size);
    }
    return ldmark_relocate_parts_(table, parts, count, room, size, copy);
}

/* Makes the unwinder forget a copy. Call it before the room is freed or used again. */
static inline void ldmark_release(struct ldmark_copy *copy) {
    if (copy->frames_) ldmark_deregister_frames_(copy->frames_);
    copy->frames_ = LDMARK_NULL_;
    copy->unwinds = 0;
}
