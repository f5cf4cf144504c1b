/* ---- Moving code as it is ---- */

/* Subtracts `amount` from the signed field of `width` bits that starts at bit `shift` of `word`. */
static inline enum ldmark_move_status ldmark_subtract_(uint64_t *word, int shift, int width, int64_t amount) {
    int64_t limit = LDMARK_CAST_(int64_t, 1) << (width - 1);
    uint64_t mask = (LDMARK_CAST_(uint64_t, 1) << width) - 1;
    int64_t field = (LDMARK_CAST_(int64_t, *word >> shift & mask) ^ limit) - limit - amount;
    *word = (*word & ~(mask << shift)) | (LDMARK_CAST_(uint64_t, field) & mask) << shift;
    return -limit <= field && field < limit ? LDMARK_MOVED : LDMARK_OUT_OF_REACH;
}

/* adr and adrp keep their two lowest bits apart from the other nineteen. */
static inline enum ldmark_move_status ldmark_subtract_split_(uint64_t *word, int64_t amount) {
    uint64_t field = (*word >> 5 & 0x7ffff) << 2 | (*word >> 29 & 3);
    enum ldmark_move_status status = ldmark_subtract_(&field, 0, 21, amount);
    *word = (*word & 0x9f00001f) | (field >> 2) << 5 | (field & 3) << 29;
    return status;
}

/* Keeps a field on its target when the field itself goes from one address to another. */
static inline enum ldmark_move_status ldmark_aim_(uint64_t *word, unsigned encoding, uintptr_t from, uintptr_t to) {
    int64_t distance = LDMARK_CAST_(int64_t, to - from), pages = LDMARK_CAST_(int64_t, (to >> 12) - (from >> 12));
    switch (encoding) {
    case LDMARK_REL8_: return ldmark_subtract_(word, 0, 8, distance);
    case LDMARK_REL32_: return ldmark_subtract_(word, 0, 32, distance);
    case LDMARK_REL64_: *word -= to - from; return LDMARK_MOVED;
    case LDMARK_BRANCH26_: return ldmark_subtract_(word, 0, 26, distance / 4);
    case LDMARK_IMM19_: return ldmark_subtract_(word, 5, 19, distance / 4);
    case LDMARK_BRANCH14_: return ldmark_subtract_(word, 5, 14, distance / 4);
    case LDMARK_BRANCH9_: return ldmark_subtract_(word, 5, 9, distance / 4);
    case LDMARK_ADR21_: return ldmark_subtract_split_(word, distance);
    case LDMARK_PAGE21_: return ldmark_subtract_split_(word, pages);
    case LDMARK_LOW_: return LDMARK_MOVED;
    default: return LDMARK_UNKNOWN_ENCODING;
    }
}

/* Writes the original field, as it would be at `from`, to `field`. */
static inline enum ldmark_move_status ldmark_rewrite_(const struct ldmark_fixup *fixup, char *field, uintptr_t from) {
    enum ldmark_move_status status;
    uint64_t word = 0;
    if (fixup->size > sizeof word) return LDMARK_UNKNOWN_ENCODING;
    __builtin_memcpy(&word, fixup->address, fixup->size);
    status = ldmark_aim_(&word, fixup->encoding, from, LDMARK_BITS_(uintptr_t, field));
    __builtin_memcpy(field, &word, fixup->size);
    return status;
}

/* Rewrites the copy of a PC-relative field so that it leads to `to`. */
static inline enum ldmark_move_status ldmark_redirect_(const struct ldmark_fixup *fixup, char *field, const void *to) {
    uintptr_t shift = LDMARK_BITS_(uintptr_t, to) - LDMARK_BITS_(uintptr_t, fixup->target);
    if (!to) return LDMARK_OUT_OF_REACH;
    return ldmark_rewrite_(fixup, field, LDMARK_BITS_(uintptr_t, fixup->address) + shift);
}

/* A thread-local operand's relocation does not say that it is PC-relative, but its encoding does. */
static inline int ldmark_is_relative_(const struct ldmark_fixup *fixup) {
    return fixup->pc_relative || (fixup->encoding >= LDMARK_REL8_ && fixup->encoding <= LDMARK_PAGE21_);
}

/* Whether an operand that leads into the range is a distance that shall lead into the copy. An adrp is not: its partner
 * keeps the low bits of the original. Nor is a function's address, which the program may compare with a pointer. */
static inline int ldmark_moves_along_(const struct ldmark_range_ *range, const struct ldmark_operand_ *operand) {
    const struct ldmark_fixup *fixup = &operand->fixup;
    if (fixup->encoding == LDMARK_TABLE_ENTRY_) return 1;
    if (!ldmark_is_relative_(fixup) || fixup->encoding == LDMARK_PAGE21_ || fixup->encoding == LDMARK_LOW_) return 0;
    if (operand->use != LDMARK_ADDRESSES_ || (operand->reads_pc && range->has_pc_base)) return 1;
    return !ldmark_is_in_function_(range->table, fixup->target, 1);
}

/* Applies an operand of a part to its copy. */
static inline enum ldmark_move_status ldmark_apply_(const struct ldmark_range_ *range, const struct ldmark_span_ *part,
                                                    const struct ldmark_operand_ *operand) {
    const struct ldmark_fixup *fixup = &operand->fixup;
    const struct ldmark_span_ *there = ldmark_part_at_(range, fixup->target);
    char *field = ldmark_copy_of_(part, fixup->address);
    int moves_along = there && ldmark_moves_along_(range, operand);
    if (fixup->encoding == LDMARK_UNKNOWN_) return LDMARK_UNKNOWN_ENCODING;
    if (moves_along && there == part) return LDMARK_MOVED;
    if (fixup->encoding == LDMARK_TABLE_ENTRY_) return LDMARK_UNKNOWN_ENCODING;
    if (moves_along) return ldmark_redirect_(fixup, field, ldmark_copy_of_(there, fixup->target));
    if (!ldmark_is_relative_(fixup)) return LDMARK_MOVED;
    return ldmark_rewrite_(fixup, field, LDMARK_BITS_(uintptr_t, fixup->address));
}

/* -- Once control has left a copy by a jump, nothing may lead it back to a label of the original. -- */

/* Whether a table may count from this label, which moves, to others that do not. */
static inline int ldmark_may_be_base_(const struct ldmark_range_ *range, const struct ldmark_operand_ *operand) {
    return range->has_computed_jump && !range->is_whole && operand->use == LDMARK_ADDRESSES_ &&
           ldmark_is_own_label_(range, operand->fixup.target) && ldmark_moves_along_(range, operand);
}

static inline int ldmark_is_branch_(const struct ldmark_fixup *fixup) {
    const unsigned char *field = LDMARK_CAST_(const unsigned char *, fixup->address);
    switch (fixup->encoding) {
    case LDMARK_REL8_: case LDMARK_BRANCH26_: case LDMARK_BRANCH14_: case LDMARK_BRANCH9_: return 1;
    case LDMARK_IMM19_: return (field[3] & 0x3b) != 0x18;
    case LDMARK_REL32_: return (field[-1] & 0xc7) != 5; /* an opcode, and not the ModRM byte of an operand in memory */
    default: return 0;
    }
}

/* Whether control could go from a copy to the wrong place, through this reference from outside to one of its labels. */
static inline int ldmark_reenters_(const struct ldmark_range_ *range, const struct ldmark_fixup *fixup) {
    if (fixup->encoding == LDMARK_TABLE_ENTRY_ && fixup->by_assembler) return !range->is_whole;
    /* Running the range again, from its start, is up to the code around it. */
    if (fixup->target == range->parts[0].begin && !range->has_computed_jump) return 0;
    /* Another function may take a label's address, but has no way to hand it to this one's jumps. */
    return !ldmark_covers(range->table, fixup->address) || !range->is_whole || ldmark_is_branch_(fixup);
}

/* Looks for such a reference among the fixups in `size` bytes from a link-time address. */
static inline int ldmark_reenters_from_(const struct ldmark_range_ *range, uintptr_t address, size_t size,
                                        struct ldmark_fixup *fixup) {
    const struct ldmark_table *table = range->table;
    const char *begin = LDMARK_CAST_(const char *, ldmark_loaded_(table, address));
    const struct ldmark_span_ *part = ldmark_part_at_(range, begin);
    size_t first = ldmark_below_(table, LDMARK_FIXUPS_, address);
    size_t past_last = ldmark_below_(table, LDMARK_FIXUPS_, address + size);
    if (part && begin + size <= part->end) return 0;
    for (size_t i = first; i < past_last && ldmark_get_fixup(table, i, fixup); i++)
        if (!ldmark_part_at_(range, fixup->address) && ldmark_is_own_label_(range, fixup->target) &&
            ldmark_reenters_(range, fixup))
            return 1;
    return 0;
}

/* The span that starts at `begin`, or null. */
static inline const struct ldmark_span_ *ldmark_find_span_(const struct ldmark_span_ *spans, size_t count,
                                                           const void *begin) {
    for (size_t i = 0; i < count; i++)
        if (spans[i].begin == begin) return &spans[i];
    return LDMARK_NULL_;
}

/* Looks for one in each function that the range touches, and in those of its annexes that were not `copied`. */
static inline int ldmark_find_reentry_(const struct ldmark_range_ *range, const struct ldmark_span_ *copied,
                                       size_t count, struct ldmark_fixup *fixup) {
    const struct ldmark_table *table = range->table;
    size_t index = ldmark_last_(table, LDMARK_FUNCTIONS_, range->parts[0].begin);
    struct ldmark_row_ part, function;
    struct ldmark_annex_ annex;
    if (!range->is_left) return 0;
    if (!ldmark_holding_(table, LDMARK_FUNCTIONS_, range->parts[0].begin, &part)) index++;
    for (; ldmark_read_(table, LDMARK_FUNCTIONS_, index, &part); index++) {
        uintptr_t entry = ldmark_entry_of_(table, part.address);
        if (part.address >= ldmark_linked_(table, range->parts[0].end)) break;
        if (!ldmark_holding_(table, LDMARK_FUNCTIONS_, ldmark_loaded_(table, entry), &function)) continue;
        if (ldmark_reenters_from_(range, entry, function.second, fixup)) return 1;
        for (size_t i = ldmark_first_annex_(table, entry); ldmark_get_annex_(table, entry, i, &annex); i++)
            if (!ldmark_find_span_(copied, count, ldmark_loaded_(table, annex.address)) &&
                ldmark_reenters_from_(range, annex.address, annex.size, fixup))
                return 1;
    }
    return 0;
}

/* Whether the range itself holds an address of one of its labels that would lead a copy astray. */
static inline int ldmark_finds_own_label_(const struct ldmark_range_ *range, struct ldmark_fixup *fixup) {
    struct ldmark_walk_ walk;
    struct ldmark_operand_ operand;
    for (ldmark_start_walk_(&walk, range, range->parts); range->is_left && ldmark_next_operand_(&walk, &operand);) {
        int stays = ldmark_is_own_label_(range, operand.fixup.target) && !ldmark_moves_along_(range, &operand);
        *fixup = operand.fixup;
        if (stays || ldmark_may_be_base_(range, &operand)) return 1;
    }
    return 0;
}

/* Copies the instructions from `begin` up to `end` into `copy`, which is where they will run, and applies their fixups.
 * On any status but LDMARK_MOVED the copy must not run. Where a fixup is the cause, it is left in `*fixup`.
 * References from outside still lead to the original, and so does the address of a function, wherever it is taken. */
static inline enum ldmark_move_status ldmark_move(const struct ldmark_table *table, const void *begin, const void *end,
                                                  void *copy, struct ldmark_fixup *fixup) {
    struct ldmark_span_ part;
    struct ldmark_range_ range;
    struct ldmark_walk_ walk;
    struct ldmark_operand_ operand;
    enum ldmark_move_status status;
    ldmark_set_span_(&part, begin, end);
    part.copy = LDMARK_CAST_(char *, copy);
    range.table = table;
    range.parts = &part;
    range.part_count = 1;
    status = ldmark_survey_(&range, copy, fixup);
    if (status != LDMARK_MOVED) return status;
    if (part.falls_through) return LDMARK_FALLS_THROUGH;
    if (ldmark_finds_own_label_(&range, fixup) || ldmark_find_reentry_(&range, LDMARK_NULL_, 0, fixup))
        return LDMARK_REENTERED;

    __builtin_memcpy(copy, begin, ldmark_length_(&part));
    for (ldmark_start_walk_(&walk, &range, &part); ldmark_next_operand_(&walk, &operand);) {
        *fixup = operand.fixup;
        status = ldmark_apply_(&range, &part, &operand);
        if (status != LDMARK_MOVED) return status;
    }
    __builtin___clear_cache(part.copy, part.copy + ldmark_length_(&part));
    return walk.status;
}
