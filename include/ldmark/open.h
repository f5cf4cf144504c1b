/* ---- A table from elsewhere ----
 *
 * The readers trust a table, as the program trusts its own code. So one from a file or from the network is checked
 * once, when it is opened, for all that they rely on to stay within it.
 */

static inline int ldmark_is_within_(uint64_t start, uint64_t length, uint64_t size) {
    return start <= size && length <= size - start;
}

/* Whether a part's records have the size that the readers expect, and lie in the table. Of a packed part, that is its
 * templates and its groups. */
static inline int ldmark_part_fits_(const struct ldmark_table *table, enum ldmark_part_ part) {
    static const unsigned char sizes[] = {1, 88, 4, 32, 32, 8, 32, 24, 32, 24, 24, 24, 0, 0, 0, 0, 0, 0, 0, 4, 24, 4};
    size_t entry = LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * LDMARK_CAST_(size_t, part);
    uint64_t size = ldmark_u64_(table, 16), start, count;
    if (!sizes[part] || !ldmark_is_listed_(table, part)) return 1;
    start = ldmark_u64_(table, entry);
    count = ldmark_u32_(table, entry + 8);
    if (ldmark_record_size_(table, part) != sizes[part]) return 0;
    if (!ldmark_is_packed_(table, part)) return ldmark_is_within_(start, count * sizes[part], size);

    if (!ldmark_is_within_(start, LDMARK_PACKED_HEADER_SIZE_, size) || count > 0x7fffffff) return 0;
    count = ldmark_u32_(ldmark_start_of_(table, part), 0);
    return ldmark_is_within_(start + LDMARK_PACKED_HEADER_SIZE_,
                             count * sizes[part] + ldmark_group_count_(table, part) * LDMARK_GROUP_ENTRY_SIZE_, size);
}

/* Whether the rule that was read last takes its target from the module's code, if from anywhere. */
static inline int ldmark_is_sound_rule_(const struct ldmark_stream_ *stream, const char *fields) {
    const struct ldmark_table *table = stream->table;
    const struct ldmark_rule_ *rule = LDMARK_BITS_(const struct ldmark_rule_ *, fields);
    uintptr_t offset = LDMARK_CAST_(uintptr_t, rule->offset), field = stream->end + offset;
    unsigned bits = LDMARK_CAST_(unsigned, rule->shift) + rule->bits;
    struct ldmark_row_ code;
    if (bits > 32 || rule->scale > 8) return 0;
    if (!rule->bits || rule->target == LDMARK_SPELLED_OUT_) return 1;
    return ldmark_read_(table, LDMARK_CODE_, ldmark_below_(table, LDMARK_CODE_, field + 1) - 1, &code) &&
           ldmark_is_within_(field - code.address, (bits + 7) >> 3, code.second);
}

static inline int ldmark_is_sound_stream_(const struct ldmark_table *table, enum ldmark_part_ part) {
    struct ldmark_stream_ stream;
    struct ldmark_row_ row;
    size_t position = 0;
    for (size_t index = 0; index < ldmark_rows_(table, part); index += LDMARK_GROUP_) {
        ldmark_enter_(&stream, table, part, index >> 6);
        if (stream.position != position) return 0;
        for (size_t i = index; i < index + LDMARK_GROUP_ && i < ldmark_rows_(table, part); i++) {
            ldmark_next_(&stream, &row);
            if (!ldmark_is_sound_rule_(&stream, row.fields)) return 0;
            while (stream.successors_left && !stream.is_damaged)
                if (!ldmark_is_sound_rule_(&stream, ldmark_next_successor_(&stream))) return 0;
            if (stream.is_damaged) return 0;
        }
        position = stream.position;
    }
    return 1;
}

/* Whether each record that refers to others by their index finds them. */
static inline int ldmark_has_sound_indices_(const struct ldmark_table *table) {
    size_t strings = ldmark_rows_(table, LDMARK_STRINGS_), live = ldmark_rows_(table, LDMARK_NAMES_);
    if (strings && *ldmark_record_(table, LDMARK_STRINGS_, strings - 1)) return 0;
    if (live > ldmark_u32_(table, LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ + 8)) return 0; /* the count of all marks */
    for (size_t rank = 0; rank < live; rank++)
        if (ldmark_ranked_(table, rank) >= live) return 0;
    for (size_t i = 0; !ldmark_is_packed_(table, LDMARK_BLOCKS_) && i < ldmark_rows_(table, LDMARK_BLOCKS_); i++) {
        const char *block = ldmark_record_(table, LDMARK_BLOCKS_, i);
        if (!ldmark_is_within_(ldmark_u32_(block, 24), ldmark_u32_(block, 28), ldmark_rows_(table, LDMARK_SUCCESSORS_)))
            return 0;
    }
    return 1;
}

/* Whether a list of the index of returns, whose rows have `width` words, lies within its `size` words. */
static inline int ldmark_list_fits_(const char *index, size_t size, size_t list, uint64_t width) {
    return ldmark_is_within_(ldmark_cell_(index, list), width * ldmark_cell_(index, list + 1), size);
}

static inline int ldmark_buckets_fit_(const char *index, size_t size, size_t list) {
    size_t first = ldmark_cell_(index, list + 2), shift = ldmark_cell_(index, list + 3);
    uint64_t last_in_use = shift < 32 ? ldmark_cell_(index, LDMARK_CODE_SIZE_) >> shift : 0;
    if (shift >= 32 || !ldmark_is_within_(first, last_in_use + 2, size)) return 0;
    for (size_t bucket = 0; bucket < last_in_use + 2; bucket++)
        if (ldmark_cell_(index, first + bucket) > ldmark_cell_(index, list + 1)) return 0;
    return 1;
}

static inline int ldmark_has_sound_returns_(const struct ldmark_table *table) {
    const char *index = ldmark_returns_of_(table);
    size_t size = ldmark_rows_(table, LDMARK_RETURNS_);
    if (!index) return 1;
    if (!ldmark_list_fits_(index, size, LDMARK_SETS_, 4) || !ldmark_buckets_fit_(index, size, LDMARK_SETS_)) return 0;
    if (!ldmark_list_fits_(index, size, LDMARK_SITES_, 2) || !ldmark_buckets_fit_(index, size, LDMARK_SITES_)) return 0;
    if (!ldmark_list_fits_(index, size, LDMARK_RANGES_, 2)) return 0;
    if (!ldmark_list_fits_(index, size, LDMARK_MODULE_, 4)) return 0;
    for (size_t i = 0; i < ldmark_cell_(index, LDMARK_SETS_ + 1); i++) {
        size_t set = ldmark_cell_(index, LDMARK_SETS_) + 4 * i;
        uint32_t ranges = ldmark_cell_(index, LDMARK_RANGES_ + 1);
        if (!ldmark_is_within_(ldmark_cell_(index, set + 2), ldmark_cell_(index, set + 3) >> 1, ranges)) return 0;
    }
    return 1;
}

/* The table in `size` bytes of memory. Null if they hold none, one of another version, or one that would lead a reader
 * outside them. It takes time in proportion to the table. A compact table refers to its code, so it opens only in
 * place: as the caller's own, or at the address that it was linked for. */
static inline const struct ldmark_table *ldmark_open(const void *bytes, size_t size) {
    const struct ldmark_table *table = ldmark_trust_(bytes, size);
    uint64_t strings = table ? ldmark_u64_(table, LDMARK_DIRECTORY_) : 0;
    if (strings < LDMARK_HEADER_SIZE_ || strings > ldmark_u64_(table, 16)) return LDMARK_NULL_;
    if (ldmark_is_packed_(table, LDMARK_CALLS_) && table != ldmark_own_table() &&
        ldmark_u64_(table, 24) != LDMARK_BITS_(uintptr_t, table))
        return LDMARK_NULL_;
    for (int part = LDMARK_STRINGS_; part <= LDMARK_UNLISTED_; part++)
        if (!ldmark_part_fits_(table, LDMARK_CAST_(enum ldmark_part_, part))) return LDMARK_NULL_;
    for (int number = LDMARK_CALLS_; number <= LDMARK_DATA_; number++) {
        enum ldmark_part_ part = LDMARK_CAST_(enum ldmark_part_, number);
        if (ldmark_is_packed_(table, part) && part != LDMARK_SUCCESSORS_ && !ldmark_is_sound_stream_(table, part))
            return LDMARK_NULL_;
    }
    return ldmark_has_sound_indices_(table) && ldmark_has_sound_returns_(table) ? table : LDMARK_NULL_;
}
