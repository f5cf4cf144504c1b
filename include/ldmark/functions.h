/* ---- Functions ----
 *
 * An embedded table with blocks or fixups lists them. A function is known by its entry. Its cold parts, such as
 * `main.cold`, belong to it and are not listed.
 */

struct ldmark_function {
    const void *address;
    size_t size; /* of the part at `address` */
    const char *name;
    size_t parts, total_size; /* with its cold parts */
};

/* An annex is something outside a function that belongs to it or leads into it. They are sorted by function, and then
 * by address. A cold part has one annex, which is the entry of its function. */
enum ldmark_annex_kind_ {
    LDMARK_COLD_PART_ = 1, LDMARK_ENTRY_, LDMARK_ADDRESS_TABLE_, LDMARK_DISTANCE_TABLE_, LDMARK_REFERENCES_,
    LDMARK_EXPOSED_
};

struct ldmark_annex_ {
    uintptr_t address;
    uint32_t size, kind;
};

static inline size_t ldmark_first_annex_(const struct ldmark_table *table, uintptr_t function) {
    return ldmark_below_(table, LDMARK_ANNEXES_, function);
}

/* Returns 0 if the annex with this index is not the function's. */
static inline int ldmark_get_annex_(const struct ldmark_table *table, uintptr_t function, size_t index,
                                    struct ldmark_annex_ *annex) {
    const char *record = ldmark_record_(table, LDMARK_ANNEXES_, index);
    if (!record || ldmark_word_(record, 0) != function) return 0;
    annex->address = ldmark_word_(record, 8);
    annex->size = ldmark_u32_(record, 16);
    annex->kind = ldmark_u32_(record, 20);
    return 1;
}

/* The link-time entry of the function that has a part at `start`. */
static inline uintptr_t ldmark_entry_of_(const struct ldmark_table *table, uintptr_t start) {
    struct ldmark_annex_ annex;
    int has_annex = ldmark_get_annex_(table, start, ldmark_first_annex_(table, start), &annex);
    return has_annex && annex.kind == LDMARK_ENTRY_ ? annex.address : start;
}

/* Among the annexes of the function that holds `pc`, finds the first at `address`, or else the last before it. */
static inline int ldmark_annex_near_(const struct ldmark_table *table, const void *pc, const void *address,
                                     struct ldmark_annex_ *annex) {
    uintptr_t wanted = ldmark_linked_(table, address), entry;
    struct ldmark_row_ part;
    size_t first, count, below;
    if (!ldmark_holding_(table, LDMARK_FUNCTIONS_, pc, &part)) return 0;
    entry = ldmark_entry_of_(table, part.address);
    first = ldmark_first_annex_(table, entry);
    if (!ldmark_get_annex_(table, entry, first, annex)) return 0;
    count = ldmark_first_annex_(table, entry + 1) - first;
    below = ldmark_bisect_(ldmark_record_(table, LDMARK_ANNEXES_, first) + 8, count,
                           ldmark_record_size_(table, LDMARK_ANNEXES_), wanted);
    if (ldmark_get_annex_(table, entry, first + below, annex) && annex->address == wanted) return 1;
    return below && ldmark_get_annex_(table, entry, first + below - 1, annex);
}

static inline int ldmark_lists_functions_(const struct ldmark_table *table) {
    return ldmark_rows_(table, LDMARK_UNLISTED_) != 0;
}

static inline int ldmark_read_function_(const struct ldmark_table *table, size_t index,
                                        struct ldmark_function *function) {
    struct ldmark_row_ row;
    struct ldmark_annex_ annex;
    if (!ldmark_lists_functions_(table) || !ldmark_read_(table, LDMARK_FUNCTIONS_, index, &row)) return 0;
    function->address = ldmark_loaded_(table, row.address);
    function->size = function->total_size = row.second;
    function->name = ldmark_text_(table, row.fields, 16);
    function->parts = 1;
    for (size_t i = ldmark_first_annex_(table, row.address); ldmark_get_annex_(table, row.address, i, &annex); i++)
        if (annex.kind == LDMARK_COLD_PART_) {
            function->parts++;
            function->total_size += annex.size;
        }
    return 1;
}

/* By index, in the order of addresses. Folded functions count as one. Returns 0 past the end. */
static inline int ldmark_get_function(const struct ldmark_table *table, size_t index,
                                      struct ldmark_function *function) {
    /* Finds how many of the map's rows before this function's are not listed. */
    size_t low = 0, high = ldmark_rows_(table, LDMARK_UNLISTED_);
    if (index >= ldmark_rows_(table, LDMARK_FUNCTIONS_)) return 0;
    while (low < high) {
        size_t middle = (low + high) >> 1;
        if (ldmark_u32_(ldmark_record_(table, LDMARK_UNLISTED_, middle), 0) - middle <= index) low = middle + 1;
        else high = middle;
    }
    return ldmark_read_function_(table, index + low, function);
}

/* The function that holds `pc`, in any of its parts. Returns 0 if there is none. */
static inline int ldmark_function_at(const struct ldmark_table *table, const void *pc,
                                     struct ldmark_function *function) {
    struct ldmark_row_ part;
    if (!ldmark_holding_(table, LDMARK_FUNCTIONS_, pc, &part)) return 0;
    pc = ldmark_loaded_(table, ldmark_entry_of_(table, part.address));
    return ldmark_read_function_(table, ldmark_last_(table, LDMARK_FUNCTIONS_, pc), function);
}
