/* ---- Checking a return ----
 *
 * With --ldmark-emit=returns the table says where each function may return to. The check takes no lock, allocates
 * nothing, needs no libc, and is safe in a signal handler.
 *
 * It is two short searches. One finds the function's set, which is a few ranges of groups. The other finds the return
 * address, which has the group of the function that its call leads to.
 */

/* The index is made of 32-bit cells. These are its header's. A list has its position and its count, and one that is
 * searched by address also has the position of its buckets and their shift. A set has its start, its size, its
 * first range, and twice their count plus 1 if it is shared. A site has its address, and its group above two flags, of
 * which the lower says that it is shared. */
enum {
    LDMARK_CODE_SIZE_ = 1, LDMARK_CODE_BASE_ = 2,
    LDMARK_SETS_ = 4, LDMARK_SITES_ = 8, LDMARK_RANGES_ = 12, LDMARK_MODULE_ = 14,
    LDMARK_HEADER_CELLS_ = 16
};

static inline uint32_t ldmark_cell_(const char *index, size_t position) { return ldmark_u32_(index, 4 * position); }

/* Null if there is no index, or one of another version. */
static inline const char *ldmark_returns_of_(const struct ldmark_table *table) {
    const char *index;
    if (ldmark_rows_(table, LDMARK_RETURNS_) < LDMARK_HEADER_CELLS_) return LDMARK_NULL_;
    index = ldmark_start_of_(table, LDMARK_RETURNS_);
    return ldmark_cell_(index, 0) == 1 ? index : LDMARK_NULL_;
}

/* The last row of a list that starts at or before `distance` into the code, or null. A row has `width` cells. */
static inline const char *ldmark_last_row_(const char *index, size_t list, size_t width, uintptr_t distance) {
    const char *rows = index + 4 * LDMARK_CAST_(size_t, ldmark_cell_(index, list));
    size_t bucket, low, high;
    if (distance > ldmark_cell_(index, LDMARK_CODE_SIZE_)) return LDMARK_NULL_;
    bucket = ldmark_cell_(index, list + 2) + (distance >> ldmark_cell_(index, list + 3));
    low = ldmark_cell_(index, bucket);
    high = ldmark_cell_(index, bucket + 1);
    while (low < high) {
        size_t middle = (low + high) >> 1;
        if (ldmark_cell_(rows, middle * width) <= distance) low = middle + 1;
        else high = middle;
    }
    return low ? rows + 4 * width * (low - 1) : LDMARK_NULL_;
}

static inline int ldmark_has_group_(const char *index, const char *set, uint32_t group) {
    size_t ranges = ldmark_cell_(index, LDMARK_RANGES_);
    size_t low = ldmark_cell_(set, 2), high = low + (ldmark_cell_(set, 3) >> 1);
    while (low < high) {
        size_t middle = (low + high) >> 1;
        if (group > ldmark_cell_(index, ranges + 2 * middle + 1)) low = middle + 1;
        else if (group < ldmark_cell_(index, ranges + 2 * middle)) high = middle;
        else return 1;
    }
    return 0;
}

static inline int ldmark_is_in_module_(const char *index, uintptr_t address) {
    const char *range = index + 4 * LDMARK_CAST_(size_t, ldmark_cell_(index, LDMARK_MODULE_));
    for (size_t left = ldmark_cell_(index, LDMARK_MODULE_ + 1); left; left--, range += 16)
        if (address - ldmark_word_(range, 0) < ldmark_word_(range, 8)) return 1;
    return 0;
}

/* Whether the function that holds `from`, in the table's module, may return to `to`. An address outside the module is
 * allowed if the function can be entered from there. Without return sets, every answer is no. */
static inline int ldmark_may_return_in(const struct ldmark_table *table, const void *from, const void *to) {
    const char *index = ldmark_returns_of_(table), *set, *site;
    uintptr_t base, source, target;
    uint32_t is_shared;
    if (!index) return 0;
    base = ldmark_word_(index, 4 * LDMARK_CODE_BASE_);
    source = ldmark_linked_(table, from) - base;
    target = ldmark_linked_(table, to) - base;
    set = ldmark_last_row_(index, LDMARK_SETS_, 4, source);
    if (!set || source - ldmark_cell_(set, 0) >= ldmark_cell_(set, 1)) return 0;
    is_shared = ldmark_cell_(set, 3) & 1;
    site = ldmark_last_row_(index, LDMARK_SITES_, 2, target);
    if (!site || ldmark_cell_(site, 0) != target) return is_shared && !ldmark_is_in_module_(index, base + target);
    return (is_shared & ldmark_cell_(site, 1)) || ldmark_has_group_(index, set, ldmark_cell_(site, 1) >> 2);
}

/* The same for a function of the caller's own module. */
static inline int ldmark_may_return(const void *from, const void *to) {
    return ldmark_may_return_in(ldmark_own_table(), from, to);
}
