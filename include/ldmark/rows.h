/* ---- Private: the rows of a table, in either of its forms ---- */

struct ldmark_table;

/* The entries of the map's directory. */
enum ldmark_part_ {
    LDMARK_STRINGS_, LDMARK_MARKS_, LDMARK_NAMES_, LDMARK_CALLS_, LDMARK_BLOCKS_, LDMARK_SUCCESSORS_, LDMARK_FIXUPS_,
    LDMARK_FUNCTIONS_, LDMARK_SECTIONS_, LDMARK_UNCOVERED_, LDMARK_DATA_, LDMARK_CODE_,
    LDMARK_RETURNS_ = 19, LDMARK_ANNEXES_, LDMARK_UNLISTED_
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

/* The run-time address of a link-time one. */
static inline const void *ldmark_loaded_(const struct ldmark_table *table, uintptr_t address) {
    return LDMARK_BITS_(const void *, address + ldmark_bias_(table));
}

/* The link-time address of a run-time PC. */
static inline uintptr_t ldmark_linked_(const struct ldmark_table *table, const void *pc) {
    uintptr_t address = LDMARK_BITS_(uintptr_t, pc);
#ifdef __arm__
    address -= address & 1; /* the Thumb bit */
#endif
    return table ? address - ldmark_bias_(table) : address;
}

/* The directory goes on past the header, up to the strings. A part that it does not reach is empty. */
static inline int ldmark_is_listed_(const struct ldmark_table *table, enum ldmark_part_ part) {
    size_t end = LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * (LDMARK_CAST_(size_t, part) + 1);
    return table && (part <= LDMARK_CODE_ || end <= ldmark_word_(table, LDMARK_DIRECTORY_));
}

/* Only live marks have an address. They come first, and each has an entry among the names. */
static inline size_t ldmark_rows_(const struct ldmark_table *table, enum ldmark_part_ part) {
    size_t entry = LDMARK_CAST_(size_t, part == LDMARK_MARKS_ ? LDMARK_NAMES_ : part);
    return ldmark_is_listed_(table, part) ? ldmark_u32_(table, LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * entry + 8) : 0;
}

static inline const char *ldmark_start_of_(const struct ldmark_table *table, enum ldmark_part_ part) {
    size_t entry = LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * LDMARK_CAST_(size_t, part);
    return LDMARK_BITS_(const char *, table) + ldmark_word_(table, entry);
}

static inline size_t ldmark_record_size_(const struct ldmark_table *table, enum ldmark_part_ part) {
    return ldmark_u32_(table, LDMARK_DIRECTORY_ + LDMARK_ENTRY_SIZE_ * LDMARK_CAST_(size_t, part) + 12);
}

/* A record of a part that is not packed, or null past the end. */
static inline const char *ldmark_record_(const struct ldmark_table *table, enum ldmark_part_ part, size_t index) {
    if (index >= ldmark_rows_(table, part)) return LDMARK_NULL_;
    return ldmark_start_of_(table, part) + index * ldmark_record_size_(table, part);
}

static inline const char *ldmark_text_(const struct ldmark_table *table, const void *record, size_t offset) {
    uint32_t start = ldmark_u32_(record, offset);
    const char *text = start ? ldmark_record_(table, LDMARK_STRINGS_, start) : "";
    return text ? text : "";
}

/* How many of `count` entries, which lie `stride` bytes apart and start with an address, are below `address`. */
static inline size_t ldmark_bisect_(const char *entries, size_t count, size_t stride, uintptr_t address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) >> 1;
        if (ldmark_word_(entries, middle * stride) < address) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Every record starts with two words, which the compact form keeps apart from the rest. */
struct ldmark_row_ {
    uintptr_t address;
    uintptr_t second; /* the size, the target or the end */
    const char *fields;
};

/* -- The compact form. A record is a template, which has a rule in place of its address, and a few numbers in a stream
 * of bits. The stream can be entered at every 64th record. -- */

enum { LDMARK_COMPACT_ = 0x101 }; /* its version */
enum { LDMARK_GROUP_ = 64, LDMARK_GROUP_ENTRY_SIZE_ = 12, LDMARK_PACKED_HEADER_SIZE_ = 16 };
enum ldmark_column_ { LDMARK_TEMPLATE_, LDMARK_GAP_, LDMARK_SIZE_, LDMARK_TARGET_, LDMARK_SUCCESSOR_ };
enum { LDMARK_SPELLED_OUT_ = 1 };

struct ldmark_rule_ {
    unsigned char target;
    signed char offset;
    unsigned char shift, bits, scale;
    signed char bias;
    unsigned char has_id, zero;
};

struct ldmark_stream_ {
    const struct ldmark_table *table;
    enum ldmark_part_ part;
    const char *header, *bits;
    size_t position, size;  /* in bits and in bytes; the size is that of the rest of the table */
    int is_damaged;         /* a number or a template was not there */
    size_t successors_left; /* of the last block that was read */
    uintptr_t end, last_target;
};

static inline int ldmark_is_packed_(const struct ldmark_table *table, enum ldmark_part_ part) {
    return ldmark_u32_(table, 8) == LDMARK_COMPACT_ &&
           ((part >= LDMARK_CALLS_ && part <= LDMARK_SECTIONS_) || part == LDMARK_DATA_);
}

static inline const char *ldmark_template_(const struct ldmark_table *table, enum ldmark_part_ part, size_t index) {
    return ldmark_start_of_(table, part) + LDMARK_PACKED_HEADER_SIZE_ + index * ldmark_record_size_(table, part);
}

static inline const char *ldmark_groups_(const struct ldmark_table *table, enum ldmark_part_ part) {
    return ldmark_template_(table, part, ldmark_u32_(ldmark_start_of_(table, part), 0));
}

static inline size_t ldmark_group_count_(const struct ldmark_table *table, enum ldmark_part_ part) {
    return (ldmark_rows_(table, part) + LDMARK_GROUP_ - 1) >> 6;
}

static inline void ldmark_enter_(struct ldmark_stream_ *stream, const struct ldmark_table *table,
                                 enum ldmark_part_ part, size_t group) {
    const char *groups = ldmark_groups_(table, part);
    stream->table = table;
    stream->part = part;
    stream->header = ldmark_start_of_(table, part);
    stream->bits = groups + ldmark_group_count_(table, part) * LDMARK_GROUP_ENTRY_SIZE_;
    stream->position = ldmark_u32_(groups, group * LDMARK_GROUP_ENTRY_SIZE_ + 8);
    stream->size = ldmark_word_(table, 16) - LDMARK_CAST_(size_t, stream->bits - LDMARK_BITS_(const char *, table));
    stream->is_damaged = 0;
    stream->successors_left = 0;
    stream->end = stream->last_target = ldmark_word_(groups, group * LDMARK_GROUP_ENTRY_SIZE_);
}

/* Past the end it gives ones, which end any number. */
static inline unsigned ldmark_bit_(struct ldmark_stream_ *stream) {
    size_t position = stream->position++;
    if (position >> 3 >= stream->size) {
        stream->is_damaged = 1;
        return 1;
    }
    return LDMARK_BITS_(const unsigned char *, stream->bits)[position >> 3] >> (position & 7) & 1;
}

static inline uint64_t ldmark_number_(struct ldmark_stream_ *stream, enum ldmark_column_ column) {
    size_t width = LDMARK_BITS_(const unsigned char *, stream->header)[4 + column], zeros = 0;
    uint64_t number = 0;
    while (!ldmark_bit_(stream)) zeros++;
    if (zeros) {
        number = 1;
        width += zeros - 1;
    }
    while (width--) number += number + ldmark_bit_(stream);
    return number;
}

static inline uintptr_t ldmark_small_number_(struct ldmark_stream_ *stream, enum ldmark_column_ column) {
    return ldmark_number_(stream, column) & __UINTPTR_MAX__;
}

/* Reads the number of one of a part's templates. In place of one that is missing, any readable bytes will do. */
static inline const char *ldmark_next_template_(struct ldmark_stream_ *stream, enum ldmark_part_ part,
                                                enum ldmark_column_ column) {
    size_t index = ldmark_small_number_(stream, column), count = ldmark_u32_(ldmark_start_of_(stream->table, part), 0);
    if (index < count) return ldmark_template_(stream->table, part, index);
    stream->is_damaged = 1;
    return LDMARK_BITS_(const char *, stream->table);
}

static inline void ldmark_pass_target_(struct ldmark_stream_ *stream, const char *rule) {
    uint64_t folded; /* 0, 1, 2, 3 stand for 0, -1, 1, -2 */
    uintptr_t half;
    if (rule[0] != LDMARK_SPELLED_OUT_) return;
    folded = ldmark_number_(stream, LDMARK_TARGET_);
    half = folded >> 1 & __UINTPTR_MAX__;
    stream->last_target += folded & 1 ? ~half : half;
}

/* Reads the next successor of a block, and returns its rule. */
static inline const char *ldmark_next_successor_(struct ldmark_stream_ *stream) {
    const char *rule = ldmark_next_template_(stream, LDMARK_SUCCESSORS_, LDMARK_SUCCESSOR_);
    ldmark_pass_target_(stream, rule);
    stream->successors_left--;
    return rule;
}

/* Reads the next record, but leaves its target to ldmark_target_, so that a search does not touch the code. */
static inline void ldmark_next_(struct ldmark_stream_ *stream, struct ldmark_row_ *row) {
    while (stream->successors_left) ldmark_next_successor_(stream);
    row->fields = ldmark_next_template_(stream, stream->part, LDMARK_TEMPLATE_);
    row->address = stream->end += ldmark_small_number_(stream, LDMARK_GAP_);
    row->second = 0;
    if (stream->part == LDMARK_CALLS_ || stream->part == LDMARK_FIXUPS_) {
        ldmark_pass_target_(stream, row->fields);
        return;
    }
    row->second = ldmark_small_number_(stream, LDMARK_SIZE_);
    stream->end += row->second;
    if (LDMARK_BITS_(const struct ldmark_rule_ *, row->fields)->has_id) ldmark_number_(stream, LDMARK_SIZE_);
    if (stream->part == LDMARK_BLOCKS_) stream->successors_left = ldmark_u32_(row->fields, 28);
}

/* The target of the record or the successor that was read last. */
static inline uintptr_t ldmark_target_(const struct ldmark_stream_ *stream, const char *fields) {
    const struct ldmark_rule_ *rule = LDMARK_BITS_(const struct ldmark_rule_ *, fields);
    const unsigned char *code = LDMARK_CAST_(const unsigned char *, ldmark_loaded_(stream->table, stream->end));
    uintptr_t field = 0, bias = LDMARK_CAST_(uintptr_t, rule->bias), sign;
    if (rule->target == LDMARK_SPELLED_OUT_) return stream->last_target;
    if (rule->bits) {
        for (int bit = 0; bit < rule->shift + rule->bits; bit += 8)
            field |= LDMARK_CAST_(uintptr_t, code[rule->offset + (bit >> 3)]) << bit;
        sign = LDMARK_CAST_(uintptr_t, 1) << (rule->bits - 1);
        field = ((field >> rule->shift & (sign + sign - 1)) ^ sign) - sign;
    }
    return stream->end + bias + (field << rule->scale);
}

static inline void ldmark_unpack_(struct ldmark_stream_ *stream, const struct ldmark_table *table,
                                  enum ldmark_part_ part, size_t index, struct ldmark_row_ *row) {
    ldmark_enter_(stream, table, part, index >> 6);
    ldmark_next_(stream, row);
    for (size_t left = index & (LDMARK_GROUP_ - 1); left; left--) ldmark_next_(stream, row);
}

/* -- Either form. -- */

/* Returns 0 past the end. */
static inline int ldmark_read_(const struct ldmark_table *table, enum ldmark_part_ part, size_t index,
                               struct ldmark_row_ *row) {
    struct ldmark_stream_ stream;
    if (index >= ldmark_rows_(table, part)) return 0;
    if (ldmark_is_packed_(table, part)) {
        ldmark_unpack_(&stream, table, part, index, row);
        if (part == LDMARK_CALLS_ || part == LDMARK_FIXUPS_) row->second = ldmark_target_(&stream, row->fields);
        return 1;
    }
    row->fields = ldmark_record_(table, part, index);
    row->address = ldmark_word_(row->fields, 0);
    row->second = part == LDMARK_BLOCKS_ ? ldmark_u32_(row->fields, 8) : ldmark_word_(row->fields, 8);
    return 1;
}

/* The link-time address of a successor of the block with this index. */
static inline uintptr_t ldmark_read_successor_(const struct ldmark_table *table, size_t block, size_t successor) {
    struct ldmark_stream_ stream;
    struct ldmark_row_ row;
    if (!ldmark_is_packed_(table, LDMARK_BLOCKS_)) {
        size_t first = ldmark_u32_(ldmark_record_(table, LDMARK_BLOCKS_, block), 24);
        return ldmark_word_(ldmark_record_(table, LDMARK_SUCCESSORS_, first + successor), 0);
    }
    ldmark_unpack_(&stream, table, LDMARK_BLOCKS_, block, &row);
    while (successor--) ldmark_next_successor_(&stream);
    return ldmark_target_(&stream, ldmark_next_successor_(&stream));
}

/* How many records lie below a link-time address. */
static inline size_t ldmark_below_(const struct ldmark_table *table, enum ldmark_part_ part, uintptr_t address) {
    size_t count = ldmark_rows_(table, part), groups, index;
    struct ldmark_stream_ stream;
    struct ldmark_row_ row;
    if (!count) return 0;
    if (!ldmark_is_packed_(table, part))
        return ldmark_bisect_(ldmark_start_of_(table, part), count, ldmark_record_size_(table, part), address);
    groups = ldmark_group_count_(table, part);
    groups = ldmark_bisect_(ldmark_groups_(table, part), groups, LDMARK_GROUP_ENTRY_SIZE_, address);
    if (!groups) return 0;
    ldmark_enter_(&stream, table, part, groups - 1);
    for (index = (groups - 1) * LDMARK_GROUP_; index < count && index < groups * LDMARK_GROUP_; index++) {
        ldmark_next_(&stream, &row);
        if (row.address >= address) break;
    }
    return index;
}

/* The index of the last record that starts at or before `pc`. With none, it wraps to an index past the end. */
static inline size_t ldmark_last_(const struct ldmark_table *table, enum ldmark_part_ part, const void *pc) {
    return ldmark_below_(table, part, ldmark_linked_(table, pc) + 1) - 1;
}

/* Reads the record that holds `pc`, in a part whose records have sizes. Returns 0 if there is none. */
static inline int ldmark_holding_(const struct ldmark_table *table, enum ldmark_part_ part, const void *pc,
                                  struct ldmark_row_ *row) {
    return ldmark_read_(table, part, ldmark_last_(table, part, pc), row) &&
           ldmark_linked_(table, pc) - row->address < row->second;
}
