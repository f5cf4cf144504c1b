/* ---- Moving code ----
 *
 * A copy of some code runs only once each PC-relative operand that leaves it is aimed at its old target again. Many of
 * those have no relocation, since the assembler resolved them. The fixups table (--ldmark-emit=fixups) lists them all.
 */

enum ldmark_move_status {
    LDMARK_MOVED,
    LDMARK_NO_FIXUPS,
    LDMARK_NOT_COVERED,
    LDMARK_MISALIGNED,
    /* These four are about one fixup. */
    LDMARK_FIXUP_CUT,
    LDMARK_UNKNOWN_ENCODING,
    LDMARK_OUT_OF_REACH,
    LDMARK_REENTERED,
    /* These are not. */
    LDMARK_FALLS_THROUGH,
    LDMARK_NO_ROOM
};

static inline const char *ldmark_move_message(enum ldmark_move_status status) {
    static const char messages[][64] = {
        "moved",
        "there is no fixups table; link with --ldmark-emit=fixups",
        "the table does not cover all of the range",
        "the copy is not aligned for instructions",
        "the range ends inside a fixup",
        "a PC-relative fixup has an unknown encoding",
        "a fixup's target is out of reach of the copy",
        "control could pass from the copy back into the original",
        "the range does not end in a jump or a return",
        "the room is too small",
    };
    return messages[status];
}

enum {
    LDMARK_ABSOLUTE_ = 1, LDMARK_REL8_, LDMARK_REL32_, LDMARK_REL64_,
    LDMARK_BRANCH26_, LDMARK_IMM19_, LDMARK_BRANCH14_, LDMARK_ADR21_, LDMARK_PAGE21_, LDMARK_LOW_,
    LDMARK_TABLE_ENTRY_ = 24, LDMARK_BRANCH9_, LDMARK_UNKNOWN_ = 27
};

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

/* An older ldmark did not call a thread-local operand PC-relative, but its encoding does. */
static inline int ldmark_is_relative_(const struct ldmark_fixup *fixup) {
    return fixup->pc_relative || (fixup->encoding >= LDMARK_REL8_ && fixup->encoding <= LDMARK_PAGE21_);
}

/* Whether a field in the range keeps a target in the range, as it is. An adrp does not: its partner keeps the low bits
 * of the original, so it has to keep the original's page. */
static inline int ldmark_moves_along_(const struct ldmark_fixup *fixup) {
    return fixup->encoding == LDMARK_TABLE_ENTRY_ ||
           (ldmark_is_relative_(fixup) && fixup->encoding != LDMARK_PAGE21_ && fixup->encoding != LDMARK_LOW_);
}

/* Applies a fixup of the range to its copy. */
static inline enum ldmark_move_status ldmark_apply_(const struct ldmark_range_ *range, const struct ldmark_fixup *fixup,
                                                    char *copy) {
    char *field = copy + (LDMARK_CAST_(const char *, fixup->address) - range->begin);
    if (fixup->encoding == LDMARK_UNKNOWN_) return LDMARK_UNKNOWN_ENCODING;
    if (ldmark_is_in_(range, fixup->target) && ldmark_moves_along_(fixup)) return LDMARK_MOVED;
    if (fixup->encoding == LDMARK_TABLE_ENTRY_) return LDMARK_UNKNOWN_ENCODING;
    if (!ldmark_is_relative_(fixup)) return LDMARK_MOVED;
    return ldmark_rewrite_(fixup, field, LDMARK_BITS_(uintptr_t, fixup->address));
}

enum ldmark_use_ { LDMARK_ADDRESSES_, LDMARK_JUMPS_, LDMARK_CALLS_IT_ };

/* What an instruction does with its fixup. */
static inline enum ldmark_use_ ldmark_use_of_(const struct ldmark_fixup *fixup) {
    const unsigned char *field = LDMARK_CAST_(const unsigned char *, fixup->address);
    switch (fixup->encoding) {
    case LDMARK_REL8_: case LDMARK_BRANCH14_: case LDMARK_BRANCH9_: return LDMARK_JUMPS_;
    case LDMARK_BRANCH26_: return field[3] & 0x80 ? LDMARK_CALLS_IT_ : LDMARK_JUMPS_;
    case LDMARK_IMM19_: return (field[3] & 0x3b) == 0x18 ? LDMARK_ADDRESSES_ : LDMARK_JUMPS_;
    case LDMARK_REL32_:
        /* Before the field is an opcode, or the ModRM byte of an operand in memory. */
        if ((field[-1] & 0xc7) == 5) return LDMARK_ADDRESSES_;
        return field[-1] == 0xe8 ? LDMARK_CALLS_IT_ : LDMARK_JUMPS_;
    default: return LDMARK_ADDRESSES_;
    }
}

static inline int ldmark_is_own_label_(const struct ldmark_range_ *range, const void *address) {
    return ldmark_is_in_(range, address) && ldmark_is_label_(range->table, address);
}

/* Whether control can leave the range other than by a call or a return. */
static inline int ldmark_is_left_(const struct ldmark_range_ *range) {
    struct ldmark_fixup fixup;
    size_t index = ldmark_seek(range->table, LDMARK_FIXUPS, range->begin);
    for (; ldmark_get_fixup(range->table, index, &fixup) && ldmark_is_in_(range, fixup.address); index++)
        if (!ldmark_is_in_(range, fixup.target) && ldmark_use_of_(&fixup) == LDMARK_JUMPS_) return 1;
    return range->has_computed_jump || range->falls_through;
}

struct ldmark_span_ {
    const char *begin, *end;
};

static inline int ldmark_spans_(struct ldmark_span_ span, const void *address) {
    return span.begin <= LDMARK_CAST_(const char *, address) && LDMARK_CAST_(const char *, address) < span.end;
}

/* Whether control could go from a copy, through this reference to a label of the range, to the wrong place. */
static inline int ldmark_reenters_(const struct ldmark_range_ *range, const struct ldmark_fixup *fixup,
                                   int follows_labels) {
    /* Running the range again, from its start, is up to the code around it. */
    int is_restart = fixup->target == range->begin && !range->has_computed_jump;
    if (ldmark_is_in_(range, fixup->address)) {
        if (!ldmark_moves_along_(fixup)) return !follows_labels;
        /* A table may count from this label, which moves, to others that do not. */
        return range->has_computed_jump && !range->is_whole && ldmark_use_of_(fixup) == LDMARK_ADDRESSES_;
    }
    if (fixup->encoding == LDMARK_TABLE_ENTRY_ && fixup->by_assembler) return !range->is_whole;
    /* The loader's tables only repeat what the data says. */
    if (!ldmark_covers(range->table, fixup->address)) return !fixup->by_linker && !is_restart;
    /* Another function may take a label's address, but has no way to hand it to this one's jumps. */
    return !is_restart && (ldmark_use_of_(fixup) != LDMARK_ADDRESSES_ || !range->is_whole);
}

/* Finds a reference that could lead from a copy into the middle of the original, outside the tables that were copied
 * too. It goes through all the fixups of the module. */
static inline int ldmark_find_reentry_(const struct ldmark_range_ *range, const struct ldmark_span_ *copied,
                                       size_t count, int follows_labels, struct ldmark_fixup *fixup) {
    struct ldmark_stream_ stream;
    if (!ldmark_is_left_(range)) return 0;
    for (size_t i = 0; i < ldmark_count(range->table, LDMARK_FIXUPS); i++) {
        size_t table = 0;
        uintptr_t target = ldmark_next_target_(&stream, range->table, i);
        if (!ldmark_is_in_(range, ldmark_loaded_(range->table, target))) continue;
        if (!ldmark_get_fixup(range->table, i, fixup) || !ldmark_is_own_label_(range, fixup->target)) continue;
        while (table < count && !ldmark_spans_(copied[table], fixup->address)) table++;
        if (table == count && ldmark_reenters_(range, fixup, follows_labels)) return 1;
    }
    return 0;
}

/* Whether the range lies in one code section, and holds no bytes that ldmark could not account for. */
static inline int ldmark_covers_range_(const struct ldmark_table *table, const char *begin, const char *end) {
    uintptr_t from = ldmark_linked_(table, begin), to = ldmark_linked_(table, end);
    struct ldmark_row_ row;
    if (from > to || !ldmark_read_(table, LDMARK_CODE_, ldmark_last_(table, LDMARK_CODE_, begin), &row)) return 0;
    if (to > row.address + row.second) return 0;
    return !ldmark_read_(table, LDMARK_UNCOVERED_, ldmark_below_(table, LDMARK_UNCOVERED_, to) - 1, &row) ||
           row.address + row.second <= from;
}

/* Fills in `range`, unless no copy of it at `copy` could work. */
static inline enum ldmark_move_status ldmark_check_range_(struct ldmark_range_ *range, const struct ldmark_table *table,
                                                          const void *begin, const void *end, const void *copy,
                                                          struct ldmark_fixup *last) {
    range->table = table;
    range->begin = LDMARK_CAST_(const char *, begin);
    range->end = LDMARK_CAST_(const char *, end);
    if (!(ldmark_tables_in(table) & LDMARK_FIXUPS)) return LDMARK_NO_FIXUPS;
    if (!ldmark_covers_range_(table, range->begin, range->end)) return LDMARK_NOT_COVERED;
    if ((LDMARK_BITS_(uintptr_t, copy) | LDMARK_BITS_(uintptr_t, begin)) % LDMARK_CODE_ALIGNMENT_)
        return LDMARK_MISALIGNED;
    if (ldmark_get_fixup(table, ldmark_seek(table, LDMARK_FIXUPS, end) - 1, last) &&
        ldmark_is_in_(range, last->address) && LDMARK_CAST_(const char *, last->address) + last->size > range->end)
        return LDMARK_FIXUP_CUT;
    return ldmark_walk_(range) ? LDMARK_MOVED : LDMARK_NOT_COVERED;
}

/* Copies the instructions from `begin` up to `end` into `copy`, which is where they will run, and applies their fixups.
 * On any status but LDMARK_MOVED the copy must not run. Where a fixup is the cause, it is left in `*fixup`.
 * References to the start of the range, from outside or by its address, still lead to the original. */
static inline enum ldmark_move_status ldmark_move(const struct ldmark_table *table, const void *begin, const void *end,
                                                  void *copy, struct ldmark_fixup *fixup) {
    struct ldmark_range_ range;
    enum ldmark_move_status status = ldmark_check_range_(&range, table, begin, end, copy, fixup);
    char *bytes = LDMARK_CAST_(char *, copy);
    size_t size, index;
    if (status != LDMARK_MOVED) return status;
    if (range.falls_through) return LDMARK_FALLS_THROUGH;
    if (ldmark_find_reentry_(&range, LDMARK_NULL_, 0, 0, fixup)) return LDMARK_REENTERED;
    size = LDMARK_CAST_(size_t, range.end - range.begin);
    __builtin_memcpy(copy, begin, size);
    index = ldmark_seek(table, LDMARK_FIXUPS, begin);
    for (; ldmark_get_fixup(table, index, fixup) && ldmark_is_in_(&range, fixup->address); index++) {
        status = ldmark_apply_(&range, fixup, bytes);
        if (status != LDMARK_MOVED) return status;
    }
    __builtin___clear_cache(bytes, bytes + size);
    return LDMARK_MOVED;
}
