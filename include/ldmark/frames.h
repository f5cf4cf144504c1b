/* ---- Private: unwind information for a copy ----
 *
 * A function's entry in .eh_frame (an FDE) and the common part that it refers to (a CIE) hold 32-bit distances, which
 * may not reach from the copy. So both are written again with whole addresses. The table of landing pads counts from
 * the function's start, and serves the copy as it is.
 */

/* Memory that is filled from its start. What does not fit is counted, but not written. */
struct ldmark_room_ {
    char *start;
    size_t size, used;
};

static inline char *ldmark_put_(struct ldmark_room_ *room, const void *bytes, size_t size) {
    char *place = room->start + room->used;
    room->used += size;
    if (room->used <= room->size) __builtin_memcpy(place, bytes, size);
    return place;
}

static inline char *ldmark_put_number_(struct ldmark_room_ *room, uint64_t number, size_t size) {
    return ldmark_put_(room, &number, size);
}

static inline void ldmark_align_(struct ldmark_room_ *room, size_t alignment) {
    while ((LDMARK_BITS_(uintptr_t, room->start) + room->used) % alignment) ldmark_put_number_(room, 0, 1);
}

/* Pads the room until what comes next is aligned as `original` is, up to 16 bytes. */
static inline void ldmark_align_as_(struct ldmark_room_ *room, const void *original) {
    uintptr_t distance = LDMARK_BITS_(uintptr_t, room->start) - LDMARK_BITS_(uintptr_t, original);
    while ((distance + room->used) % 16) ldmark_put_number_(room, 0, 1);
}

#if LDMARK_HAS_LOADER_

/* These are the unwinder's, in libgcc or libunwind. No header declares them. */
struct ldmark_frame_bases_ {
    const void *text, *data, *function;
};
extern const unsigned char *ldmark_find_frame_(const void *, struct ldmark_frame_bases_ *) __asm__("_Unwind_Find_FDE")
    __attribute__((__visibility__("default")));
extern void ldmark_register_frames_(void *) __asm__("__register_frame") __attribute__((__visibility__("default")));
extern void ldmark_deregister_frames_(void *) __asm__("__deregister_frame") __attribute__((__visibility__("default")));

enum { LDMARK_WHOLE_ADDRESS_ = 0, LDMARK_FROM_PC_ = 0x10, LDMARK_INDIRECT_ = 0x80, LDMARK_OMITTED_ = 0xff };

/* Reads a pointer, and moves `*at` past it. Returns 0 for an encoding that compilers do not use. */
static inline int ldmark_read_pointer_(const unsigned char **at, unsigned encoding, uintptr_t *pointer) {
    const unsigned char *field = *at;
    switch (encoding & 0x6f) {
    case 0x00: case 0x04: case 0x0c: *pointer = ldmark_word_(field, 0); *at += 8; break;
    case 0x03: *pointer = ldmark_u32_(field, 0); *at += 4; break;
    case 0x0b: *pointer = LDMARK_CAST_(uintptr_t, LDMARK_CAST_(int32_t, ldmark_u32_(field, 0))); *at += 4; break;
    default: return 0;
    }
    if (*pointer && (encoding & LDMARK_FROM_PC_)) *pointer += LDMARK_BITS_(uintptr_t, field);
    return 1;
}

/* Copies the instructions that end an entry, pads it, and fills in its length. */
static inline void ldmark_end_entry_(struct ldmark_room_ *room, char *copy, const unsigned char *entry,
                                     const unsigned char *instructions) {
    uint32_t length;
    ldmark_put_(room, instructions, LDMARK_CAST_(size_t, entry + 4 + ldmark_u32_(entry, 0) - instructions));
    ldmark_align_(room, 8);
    length = LDMARK_CAST_(uint32_t, room->start + room->used - copy - 4);
    if (room->used <= room->size) __builtin_memcpy(copy, &length, 4);
}

/* How an FDE's pointers are encoded. */
struct ldmark_encodings_ {
    unsigned code, landing_pads;
};

/* Returns the copy, or null. */
static inline char *ldmark_copy_cie_(struct ldmark_room_ *room, const unsigned char *cie,
                                     struct ldmark_encodings_ *encodings) {
    const unsigned char *letters = cie + 9, *at = letters;
    size_t data_size = 0;
    uintptr_t personality;
    char *copy;
    if (cie[8] != 1 || *letters != 'z') return LDMARK_NULL_;
    for (; *at; at++) data_size += *at == 'P' ? 9 : *at == 'L' || *at == 'R';
    /* After the letters come two alignments, the return address's register, and the size of the letters' data. */
    if ((at[1] | at[2] | at[4]) & 0x80) return LDMARK_NULL_;
    copy = ldmark_put_(room, cie, LDMARK_CAST_(size_t, at + 4 - cie));
    ldmark_put_number_(room, data_size, 1);
    at += 5;
    encodings->code = LDMARK_WHOLE_ADDRESS_;
    encodings->landing_pads = LDMARK_OMITTED_;
    for (letters++; *letters; letters++) {
        unsigned encoding = *at;
        if (*letters == 'S' || *letters == 'B' || *letters == 'G') continue;
        at++;
        ldmark_put_number_(room, *letters == 'P' ? encoding & LDMARK_INDIRECT_ : 0, 1);
        if (*letters == 'R') encodings->code = encoding;
        else if (*letters == 'L') encodings->landing_pads = encoding;
        else if (*letters != 'P' || !ldmark_read_pointer_(&at, encoding, &personality)) return LDMARK_NULL_;
        else ldmark_put_number_(room, personality, 8);
    }
    ldmark_end_entry_(room, copy, cie, at);
    return copy;
}

/* Copies the FDE of the function at `pc`, after its CIE. Returns the FDE's copy, or null. */
static inline char *ldmark_copy_frame_(const struct ldmark_span_ *part, struct ldmark_room_ *room, const char *pc) {
    struct ldmark_frame_bases_ bases;
    struct ldmark_encodings_ encodings;
    const unsigned char *fde = ldmark_find_frame_(pc, &bases), *at;
    uintptr_t start, size, landing_pads = 0;
    char *cie, *copy;
    if (!fde || bases.function != pc) return LDMARK_NULL_;
    cie = ldmark_copy_cie_(room, fde + 4 - ldmark_u32_(fde, 4), &encodings);
    at = fde + 8;
    if (!cie || !ldmark_read_pointer_(&at, encodings.code, &start)) return LDMARK_NULL_;
    if (!ldmark_read_pointer_(&at, encodings.code & 15, &size) || pc + size > part->end) return LDMARK_NULL_;
    at++; /* the size of what the letters add */
    if (encodings.landing_pads != LDMARK_OMITTED_) {
        if (!ldmark_read_pointer_(&at, encodings.landing_pads, &landing_pads)) return LDMARK_NULL_;
        /* Landing pads that count from another address than the function's are those of the original. */
        if (landing_pads && *LDMARK_BITS_(const unsigned char *, landing_pads) != LDMARK_OMITTED_) return LDMARK_NULL_;
    }

    copy = ldmark_put_number_(room, 0, 4);
    ldmark_put_number_(room, LDMARK_CAST_(uint64_t, copy + 4 - cie), 4);
    ldmark_put_number_(room, LDMARK_BITS_(uintptr_t, ldmark_copy_of_(part, pc)), 8);
    ldmark_put_number_(room, size, 8);
    ldmark_put_number_(room, encodings.landing_pads == LDMARK_OMITTED_ ? 0 : 8, 1);
    if (encodings.landing_pads != LDMARK_OMITTED_) ldmark_put_number_(room, landing_pads, 8);
    ldmark_end_entry_(room, copy, fde, at);
    return copy;
}

/* Returns what to register with the unwinder; or null, unless every function of the range could be described. */
static inline char *ldmark_copy_frames_(const struct ldmark_range_ *range, struct ldmark_room_ *room) {
    const struct ldmark_table *table = range->table;
    size_t used = room->used;
    struct ldmark_row_ function;
    char *first = LDMARK_NULL_, *copy;
    if (!range->is_whole) return LDMARK_NULL_;
    ldmark_align_(room, 8);
    for (const struct ldmark_span_ *part = range->parts; part < range->parts + range->part_count; part++) {
        size_t index = ldmark_below_(table, LDMARK_FUNCTIONS_, ldmark_linked_(table, part->begin));
        for (const char *last = LDMARK_NULL_; ldmark_read_(table, LDMARK_FUNCTIONS_, index, &function); index++) {
            const char *pc = LDMARK_CAST_(const char *, ldmark_loaded_(table, function.address));
            if (pc >= part->end) break;
            if (pc == last || !function.second) continue; /* a folded function, or an empty one */
            last = pc;
            copy = ldmark_copy_frame_(part, room, pc);
            if (!copy) {
                room->used = used;
                return LDMARK_NULL_;
            }
            if (!first) first = copy;
        }
    }
    ldmark_put_number_(room, 0, 4);
    return first;
}

#else

static inline char *ldmark_copy_frames_(const struct ldmark_range_ *range, struct ldmark_room_ *room) {
    (void)range, (void)room;
    return LDMARK_NULL_;
}
static inline void ldmark_register_frames_(void *frames) { (void)frames; }
static inline void ldmark_deregister_frames_(void *frames) { (void)frames; }

#endif /* LDMARK_HAS_LOADER_ */
