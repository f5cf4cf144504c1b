/* ---- Moving code ----
 *
 * A copy of some code runs only once each PC-relative operand that leaves it is aimed at its old target again. Many of
 * those have no relocation, since the assembler resolved them. The fixups table (--ldmark-emit=fixups) lists them all.
 */
#if (defined(__x86_64__) || defined(__AARCH64EL__)) && defined(__LP64__)

enum ldmark_move_status {
    LDMARK_MOVED,
    LDMARK_NO_FIXUPS,
    LDMARK_NOT_COVERED,
    LDMARK_MISALIGNED,
    /* These three are about one fixup. */
    LDMARK_FIXUP_CUT,
    LDMARK_UNKNOWN_ENCODING,
    LDMARK_OUT_OF_REACH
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
    };
    return messages[status];
}

enum {
    LDMARK_REL8_ = 2, LDMARK_REL32_, LDMARK_REL64_,
    LDMARK_BRANCH26_, LDMARK_IMM19_, LDMARK_BRANCH14_, LDMARK_ADR21_, LDMARK_PAGE21_, LDMARK_LOW_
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
    case LDMARK_ADR21_: return ldmark_subtract_split_(word, distance);
    case LDMARK_PAGE21_: return ldmark_subtract_split_(word, pages);
    case LDMARK_LOW_: return LDMARK_MOVED;
    default: return LDMARK_UNKNOWN_ENCODING;
    }
}

/* Applies a fixup of the `size` bytes at `begin` to their copy. */
static inline enum ldmark_move_status ldmark_apply_(const struct ldmark_fixup *fixup, uintptr_t begin, size_t size,
                                                    char *copy) {
    size_t offset = LDMARK_BITS_(uintptr_t, fixup->address) - begin;
    int target_moves_too = LDMARK_BITS_(uintptr_t, fixup->target) - begin < size;
    enum ldmark_move_status status;
    uint64_t word = 0;
    if (fixup->size > size - offset) return LDMARK_FIXUP_CUT;
    /* The partner of an adrp keeps the low bits of the original, so the adrp has to keep the original's page. */
    if (!fixup->pc_relative || (target_moves_too && fixup->encoding != LDMARK_PAGE21_)) return LDMARK_MOVED;
    if (fixup->size > sizeof word) return LDMARK_UNKNOWN_ENCODING;
    __builtin_memcpy(&word, copy + offset, fixup->size);
    status = ldmark_aim_(&word, fixup->encoding, begin + offset, LDMARK_BITS_(uintptr_t, copy + offset));
    __builtin_memcpy(copy + offset, &word, fixup->size);
    return status;
}

/* Whether the range lies in one code section, and holds no bytes that ldmark could not account for. */
static inline int ldmark_covers_range_(const struct ldmark_table *table, const char *begin, const char *end) {
    uintptr_t from = ldmark_linked_(table, begin), to = ldmark_linked_(table, end);
    struct ldmark_row_ row;
    if (from > to || !ldmark_read_(table, LDMARK_CODE_, ldmark_last_(table, LDMARK_CODE_, begin), &row)) return 0;
    if (to > row.address + row.second) return 0;
    return !ldmark_read_(table, LDMARK_UNCOVERED_, ldmark_last_(table, LDMARK_UNCOVERED_, end - 1), &row) ||
           row.address + row.second <= from;
}

/* Copies the instructions from `begin` up to `end` into `copy`, which is where they will run, and applies their fixups.
 * On any status but LDMARK_MOVED the copy must not run. Where a fixup is the cause, it is left in `*fixup`.
 * References into the range from outside, and absolute ones, still lead to the original. */
static inline enum ldmark_move_status ldmark_move(const struct ldmark_table *table, const void *begin, const void *end,
                                                  void *copy, struct ldmark_fixup *fixup) {
    uintptr_t from = LDMARK_BITS_(uintptr_t, begin);
    size_t size = LDMARK_BITS_(uintptr_t, end) - from, past_last = ldmark_seek(table, LDMARK_FIXUPS, end);
    char *bytes = LDMARK_CAST_(char *, copy);
    if (!(ldmark_tables_in(table) & LDMARK_FIXUPS)) return LDMARK_NO_FIXUPS;
    if (!ldmark_covers_range_(table, LDMARK_CAST_(const char *, begin), LDMARK_CAST_(const char *, end)))
        return LDMARK_NOT_COVERED;
#ifdef __aarch64__
    if ((LDMARK_BITS_(uintptr_t, copy) | from) % 4) return LDMARK_MISALIGNED;
#endif
    __builtin_memcpy(copy, begin, size);
    for (size_t i = ldmark_seek(table, LDMARK_FIXUPS, begin); i < past_last && ldmark_get_fixup(table, i, fixup); i++) {
        enum ldmark_move_status status = ldmark_apply_(fixup, from, size, bytes);
        if (status != LDMARK_MOVED) return status;
    }
    __builtin___clear_cache(bytes, bytes + size);
    return LDMARK_MOVED;
}

#endif /* x86-64 or AArch64 */
