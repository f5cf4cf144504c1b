/* ---- Private: the code to be moved, as it is in memory now ----
 *
 * The program may have patched its code since the link. So each PC-relative operand is read from its instruction, and
 * the table adds what an instruction does not show. Where the two cannot be reconciled, the move is refused.
 */

enum { LDMARK_MOST_PARTS_ = 64 };

/* A stretch of code or a table, at run time. */
struct ldmark_span_ {
    const char *begin, *end;
    char *copy;
    unsigned falls_through, short_exits; /* of code: the jumps that must be added right after it */
};

/* Either any one stretch of code, or all the parts of a function, with its entry first. */
struct ldmark_range_ {
    const struct ldmark_table *table;
    struct ldmark_span_ *parts;
    size_t part_count;
    int is_whole; /* it cuts no function */
    int has_computed_jump;
    int is_left;     /* control can leave it other than by a call or a return */
    int has_pc_base; /* it adds 64-bit distances to the PC, as in the large code model */
};

static inline size_t ldmark_length_(const struct ldmark_span_ *span) {
    return LDMARK_CAST_(size_t, span->end - span->begin);
}

static inline int ldmark_spans_(const struct ldmark_span_ *span, const void *address) {
    return LDMARK_BITS_(uintptr_t, address) - LDMARK_BITS_(uintptr_t, span->begin) < ldmark_length_(span);
}

/* The part that holds `address`, or null. */
static inline const struct ldmark_span_ *ldmark_part_at_(const struct ldmark_range_ *range, const void *address) {
    for (size_t i = 0; i < range->part_count; i++)
        if (ldmark_spans_(&range->parts[i], address)) return &range->parts[i];
    return LDMARK_NULL_;
}

static inline char *ldmark_copy_of_(const struct ldmark_span_ *span, const void *address) {
    return span->copy + (LDMARK_CAST_(const char *, address) - span->begin);
}

/* Whether `pc` is in a function or a cold part, and not at its start. */
static inline int ldmark_is_inner_(const struct ldmark_table *table, const void *pc) {
    struct ldmark_row_ part;
    return ldmark_holding_(table, LDMARK_FUNCTIONS_, pc, &part) && part.address != ldmark_linked_(table, pc);
}

/* Whether `pc` is in a function, and is its entry (`is_entry` 1) or is not (0). */
static inline int ldmark_is_in_function_(const struct ldmark_table *table, const void *pc, int is_entry) {
    struct ldmark_row_ part;
    return ldmark_holding_(table, LDMARK_FUNCTIONS_, pc, &part) &&
           (ldmark_entry_of_(table, part.address) == ldmark_linked_(table, pc)) == is_entry;
}

/* A label is any address in a function other than its entry. */
static inline int ldmark_is_label_(const struct ldmark_table *table, const void *pc) {
    return ldmark_is_in_function_(table, pc, 0);
}

static inline int ldmark_is_own_label_(const struct ldmark_range_ *range, const void *address) {
    return ldmark_part_at_(range, address) && ldmark_is_label_(range->table, address);
}

/* A fixup whose target is what the code says now. */
struct ldmark_operand_ {
    struct ldmark_fixup fixup;
    enum ldmark_use_ use;
    int is_in_data;
    int reads_pc; /* its target is its own instruction */
};

/* Goes through the instructions and the fixups of a part side by side. */
struct ldmark_walk_ {
    const struct ldmark_range_ *range;
    const struct ldmark_span_ *part;
    const unsigned char *instruction, *at; /* the last instruction or data, and its end */
    const unsigned char *padding;          /* the end of the last instruction that is no padding */
    enum ldmark_flow_ flow, last_flow;     /* the second passes over padding and data */
    struct ldmark_field_ field;            /* of that instruction, until a fixup has claimed it */
    struct ldmark_fixup next_fixup;
    size_t fixup_index, data_index;
    struct ldmark_row_ next_data;
    int has_fixup, has_data, is_in_data;
    int has_computed_jump, has_slot_jump, has_aligned_data;
    enum ldmark_move_status status;
};

static inline void ldmark_fetch_fixup_(struct ldmark_walk_ *walk) {
    walk->has_fixup = ldmark_get_fixup(walk->range->table, walk->fixup_index++, &walk->next_fixup);
}

static inline void ldmark_fetch_data_(struct ldmark_walk_ *walk) {
    walk->has_data = ldmark_read_(walk->range->table, LDMARK_DATA_, walk->data_index++, &walk->next_data);
}

static inline void ldmark_start_walk_(struct ldmark_walk_ *walk, const struct ldmark_range_ *range,
                                      const struct ldmark_span_ *part) {
    const struct ldmark_table *table = range->table;
    __builtin_memset(walk, 0, sizeof *walk);
    walk->range = range;
    walk->part = part;
    walk->at = walk->padding = LDMARK_BITS_(const unsigned char *, part->begin);
    walk->fixup_index = ldmark_seek(table, LDMARK_FIXUPS, part->begin);
    walk->data_index = ldmark_last_(table, LDMARK_DATA_, part->begin);
    if (!ldmark_holding_(table, LDMARK_DATA_, part->begin, &walk->next_data)) walk->data_index++;
    ldmark_fetch_fixup_(walk);
    ldmark_fetch_data_(walk);
}

/* Passes one instruction, or one stretch of data. */
static inline void ldmark_advance_(struct ldmark_walk_ *walk) {
    const struct ldmark_table *table = walk->range->table;
    const unsigned char *end = LDMARK_BITS_(const unsigned char *, walk->part->end);
    walk->instruction = walk->at;
    walk->is_in_data = walk->has_data && walk->next_data.address <= ldmark_linked_(table, walk->at);
    if (walk->is_in_data) {
        uintptr_t data_end = walk->next_data.address + walk->next_data.second;
        walk->has_aligned_data |= ((walk->next_data.address + 15) & ~LDMARK_CAST_(uintptr_t, 15)) + 16 <= data_end;
        walk->at = LDMARK_CAST_(const unsigned char *, ldmark_loaded_(table, data_end));
        if (walk->at > end) walk->at = end;
        ldmark_fetch_data_(walk);
        return;
    }
    walk->flow = ldmark_step_(&walk->at, &walk->field);
    if (walk->flow == LDMARK_UNDECODED_ || walk->at > end) walk->status = LDMARK_NOT_COVERED;
    walk->has_computed_jump |= walk->flow == LDMARK_COMPUTES_;
    walk->has_slot_jump |= walk->flow == LDMARK_JUMPS_BY_SLOT_;
    if (walk->flow == LDMARK_PADS_) return;
    walk->last_flow = walk->flow;
    walk->padding = walk->at;
}

/* Gives the operand the target that the instruction has now. */
static inline void ldmark_claim_field_(struct ldmark_walk_ *walk, struct ldmark_operand_ *operand) {
    struct ldmark_fixup *fixup = &operand->fixup;
    uintptr_t listed = LDMARK_BITS_(uintptr_t, fixup->target), target = walk->field.target;
    /* Only the table knows the low bits that go with a page. */
    if (fixup->encoding == LDMARK_PAGE21_) target = listed >> 12 == target >> 12 ? listed : 0;
    if (listed && listed != target) fixup->via_got = fixup->relaxed = 0;
    fixup->target = LDMARK_BITS_(const void *, target);
    operand->use = walk->field.use;
    operand->reads_pc = fixup->target == walk->instruction;
    walk->field.encoding = 0;
}

/* Returns 0 if the instruction that the fixup was in has been replaced. */
static inline int ldmark_take_fixup_(struct ldmark_walk_ *walk, struct ldmark_operand_ *operand) {
    struct ldmark_fixup *fixup = &operand->fixup;
    int is_field;
    *fixup = walk->next_fixup;
    ldmark_fetch_fixup_(walk);
    is_field = walk->field.encoding && fixup->address == walk->field.address;
    if (is_field && (fixup->encoding == walk->field.encoding || fixup->encoding == LDMARK_UNKNOWN_)) {
        ldmark_claim_field_(walk, operand);
    } else if (!walk->is_in_data && ldmark_is_decoded_(fixup->encoding)) {
        if (walk->flow != LDMARK_PADS_ && !walk->field.encoding) walk->status = LDMARK_PATCHED;
        return 0;
    } else if (fixup->target && ldmark_is_plain_address_(fixup, walk->is_in_data)) {
        uintptr_t address = fixup->size == 8 ? ldmark_word_(fixup->address, 0) : ldmark_u32_(fixup->address, 0);
        fixup->target = LDMARK_BITS_(const void *, address);
    }
    return 1;
}

/* Makes a fixup of an operand that the table lacks. A call comes back, and a jump within the range stays there. Any
 * other jump may lead to code that returns to the original, and any other operand may be a remnant that is misread. */
static inline void ldmark_take_patch_(struct ldmark_walk_ *walk, struct ldmark_operand_ *operand) {
    struct ldmark_fixup *fixup = &operand->fixup;
    __builtin_memset(fixup, 0, sizeof *fixup);
    fixup->address = walk->field.address;
    fixup->symbol = fixup->type = "";
    fixup->size = walk->field.encoding == LDMARK_REL8_ ? 1 : 4;
    fixup->encoding = walk->field.encoding;
    fixup->pc_relative = 1;
    ldmark_claim_field_(walk, operand);
    if (operand->use == LDMARK_CALLS_IT_) return;
    if (operand->use != LDMARK_JUMPS_ || !ldmark_part_at_(walk->range, fixup->target)) walk->status = LDMARK_PATCHED;
}

/* Returns 0 at the end of the part, or when `walk->status` says what is wrong. */
static inline int ldmark_next_operand_(struct ldmark_walk_ *walk, struct ldmark_operand_ *operand) {
    while (walk->status == LDMARK_MOVED) {
        operand->use = LDMARK_ADDRESSES_;
        operand->is_in_data = walk->is_in_data;
        operand->reads_pc = 0;
        if (walk->has_fixup && LDMARK_CAST_(const unsigned char *, walk->next_fixup.address) < walk->at) {
            if (ldmark_take_fixup_(walk, operand)) return 1;
        } else if (walk->field.encoding) {
            ldmark_take_patch_(walk, operand);
            return walk->status == LDMARK_MOVED;
        } else if (ldmark_spans_(walk->part, walk->at)) {
            ldmark_advance_(walk);
        } else {
            break;
        }
    }
    return 0;
}

/* Whether the operand takes the address of a label in the range, which the code may then store or compare. */
static inline int ldmark_exposes_label_(const struct ldmark_range_ *range, const struct ldmark_operand_ *operand) {
    const struct ldmark_fixup *fixup = &operand->fixup;
    struct ldmark_annex_ annex;
    return operand->use == LDMARK_ADDRESSES_ && ldmark_is_own_label_(range, fixup->target) &&
           ldmark_annex_near_(range->table, fixup->address, fixup->address, &annex) && annex.kind == LDMARK_EXPOSED_ &&
           annex.address == ldmark_linked_(range->table, fixup->address);
}

/* Whether the part lies in one code section, and holds no bytes that ldmark could not account for. */
static inline int ldmark_covers_part_(const struct ldmark_table *table, const struct ldmark_span_ *part) {
    uintptr_t from = ldmark_linked_(table, part->begin), to = ldmark_linked_(table, part->end);
    struct ldmark_row_ row;
    if (from > to || !ldmark_read_(table, LDMARK_CODE_, ldmark_last_(table, LDMARK_CODE_, part->begin), &row)) return 0;
    if (to > row.address + row.second) return 0;
    return !ldmark_read_(table, LDMARK_UNCOVERED_, ldmark_below_(table, LDMARK_UNCOVERED_, to) - 1, &row) ||
           row.address + row.second <= from;
}

/* Fills in what a part's instructions say of it and of the range. `copy` must be congruent to where it will go. */
static inline enum ldmark_move_status ldmark_survey_part_(struct ldmark_range_ *range, struct ldmark_span_ *part,
                                                          const void *copy, struct ldmark_fixup *culprit) {
    const struct ldmark_table *table = range->table;
    uintptr_t from = LDMARK_BITS_(uintptr_t, part->begin), to = LDMARK_BITS_(uintptr_t, copy);
    uintptr_t furthest_target = 0; /* of the jumps within the part */
    struct ldmark_walk_ walk;
    struct ldmark_operand_ operand;
    if (!ldmark_covers_part_(table, part)) return LDMARK_NOT_COVERED;
    if ((from | to) % LDMARK_CODE_ALIGNMENT_) return LDMARK_MISALIGNED;
    if (ldmark_get_fixup(table, ldmark_seek(table, LDMARK_FIXUPS, part->end) - 1, culprit) &&
        ldmark_spans_(part, culprit->address) &&
        LDMARK_CAST_(const char *, culprit->address) + culprit->size > part->end)
        return LDMARK_FIXUP_CUT;

    part->short_exits = 0;
    for (ldmark_start_walk_(&walk, range, part); ldmark_next_operand_(&walk, &operand);) {
        const struct ldmark_fixup *fixup = &operand.fixup;
        if (ldmark_exposes_label_(range, &operand)) {
            *culprit = *fixup;
            return LDMARK_EXPOSES_LABEL;
        }
        range->is_left |= operand.use == LDMARK_JUMPS_ && !ldmark_part_at_(range, fixup->target);
        if (operand.use == LDMARK_JUMPS_ && ldmark_spans_(part, fixup->target) &&
            LDMARK_BITS_(uintptr_t, fixup->target) > furthest_target)
            furthest_target = LDMARK_BITS_(uintptr_t, fixup->target);
        range->has_pc_base |= fixup->encoding == LDMARK_REL64_ && !operand.is_in_data;
        part->short_exits += fixup->encoding == LDMARK_REL8_ && !ldmark_spans_(part, fixup->target);
    }
    if (walk.status == LDMARK_PATCHED) *culprit = operand.fixup;
    if (walk.status != LDMARK_MOVED) return walk.status;
    if (walk.has_aligned_data && (to - from) % LDMARK_DATA_ALIGNMENT_) return LDMARK_MISALIGNED;

    /* A compiler ends a function with a call only if that does not return. */
    part->falls_through = walk.last_flow == LDMARK_GOES_ON_ ||
                          (walk.last_flow == LDMARK_CALLS_OUT_ && ldmark_is_inner_(table, part->end));
    /* No-ops after the last jump are not padding if control can get there, as to an empty `case`. */
    part->falls_through |= furthest_target >= LDMARK_BITS_(uintptr_t, walk.padding) ||
                           (walk.has_computed_jump && walk.flow == LDMARK_PADS_ && ldmark_is_inner_(table, part->end));
    range->is_whole &= !ldmark_is_inner_(table, part->begin) && !ldmark_is_inner_(table, part->end);
    range->has_computed_jump |= walk.has_computed_jump;
    range->is_left |= walk.has_computed_jump || walk.has_slot_jump || part->falls_through;
    return LDMARK_MOVED;
}

/* Fills in the rest of `range`, unless no copy of it at `copy` could work. Its later parts keep their alignment. */
static inline enum ldmark_move_status ldmark_survey_(struct ldmark_range_ *range, const void *copy,
                                                     struct ldmark_fixup *culprit) {
    enum ldmark_move_status status = LDMARK_MOVED;
    if (!(ldmark_tables_in(range->table) & LDMARK_FIXUPS) || !ldmark_lists_functions_(range->table))
        return LDMARK_NO_FIXUPS;
    range->is_whole = 1;
    range->has_computed_jump = range->is_left = range->has_pc_base = 0;
    for (size_t i = 0; i < range->part_count && status == LDMARK_MOVED; i++)
        status = ldmark_survey_part_(range, &range->parts[i], i ? range->parts[i].begin : copy, culprit);
    return status;
}

static inline void ldmark_set_span_(struct ldmark_span_ *span, const void *begin, const void *end) {
    span->begin = LDMARK_CAST_(const char *, begin);
    span->end = LDMARK_CAST_(const char *, end);
}
