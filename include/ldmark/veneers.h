/* ---- Private: reaching what is too far from a copy ---- */

enum { LDMARK_LONGEST_JUMP_ = 16 };

static inline const char *ldmark_add_address_(struct ldmark_room_ *room, uintptr_t address) {
    ldmark_align_(room, 8);
    return ldmark_put_number_(room, address, 8);
}

#ifdef __x86_64__

/* Adds a jump to `target`, and returns its address. */
static inline const char *ldmark_add_jump_(const struct ldmark_table *table, struct ldmark_room_ *room,
                                           const void *target) {
    const char *jump = ldmark_put_(room, "\x3e\xff\x25\0\0\0\0", 7); /* notrack jmp *0(%rip) */
    (void)table;
    ldmark_put_number_(room, LDMARK_BITS_(uintptr_t, target), 8);
    return jump;
}

/* Whether the field, which has `before` bytes before it, is surely that of a 64-bit lea. The only other instruction
 * with that opcode is vpermb, whose EVEX prefix can end in what looks like a REX. No linker makes that by relaxing. */
static inline int ldmark_is_lea_(const struct ldmark_fixup *fixup, const char *field, long before) {
    int may_be_vpermb = before >= 6 && field[-6] == 0x62 && (field[-5] & 7) == 2 && (field[-4] & 3) == 1;
    return before >= 3 && field[-2] == '\x8d' && (field[-3] & 0xf8) == 0x48 && (fixup->relaxed || !may_be_vpermb);
}

/* Lets an operand that is too far from its data take an address from the room instead. */
static inline enum ldmark_move_status ldmark_reach_data_(struct ldmark_room_ *room, const struct ldmark_fixup *fixup,
                                                         char *field) {
    uintptr_t address = LDMARK_BITS_(uintptr_t, fixup->target);
    long before = field - room->start;
    if (ldmark_is_lea_(fixup, field, before)) field[-2] = '\x8b'; /* mov */
    /* Any other lea wants the address too, and not a copy of what is there. */
    else if (before < 2 || field[-2] == '\x8d') return LDMARK_OUT_OF_REACH;
    /* What a linker relaxes into a read of memory is a thread-local offset in the GOT. */
    else if (fixup->via_got || fixup->relaxed) address = ldmark_word_(fixup->target, 0);
    else return LDMARK_OUT_OF_REACH;
    return ldmark_redirect_(fixup, field, ldmark_add_address_(room, address));
}

#else

/* Adds a jump to `target`, and returns its address; or null. A long jump takes x16, which is free only on the way into
 * a function. `ret` does what `br` does, but the target need not be a landing place for branch protection. */
static inline const char *ldmark_add_jump_(const struct ldmark_table *table, struct ldmark_room_ *room,
                                           const void *target) {
    uint64_t word = 0x14000000; /* b . */
    const char *jump;
    uintptr_t distance;
    ldmark_align_(room, 4);
    jump = room->start + room->used;
    distance = LDMARK_BITS_(uintptr_t, target) - LDMARK_BITS_(uintptr_t, jump);
    if (ldmark_aim_(&word, LDMARK_BRANCH26_, distance, 0) == LDMARK_MOVED)
        return ldmark_put_number_(room, word, 4);
    if (ldmark_is_label_(table, target)) return LDMARK_NULL_;
    ldmark_put_number_(room, 0x58000050, 4); /* ldr x16, . + 8 */
#ifdef __ARM_FEATURE_BTI_DEFAULT
    ldmark_put_number_(room, 0xd65f0200, 4); /* ret x16 */
#else
    ldmark_put_number_(room, 0xd61f0200, 4); /* br x16 */
#endif
    ldmark_put_number_(room, LDMARK_BITS_(uintptr_t, target), 8);
    return jump;
}

/* Turns an adr or an adrp into a load of `value` from the room. */
static inline enum ldmark_move_status ldmark_load_instead_(struct ldmark_room_ *room, char *field, uintptr_t value) {
    uint64_t word = 0x58000000 | (ldmark_u32_(field, 0) & 31); /* ldr xN, . */
    uintptr_t slot = LDMARK_BITS_(uintptr_t, ldmark_add_address_(room, value));
    enum ldmark_move_status status = ldmark_aim_(&word, LDMARK_IMM19_, slot, LDMARK_BITS_(uintptr_t, field));
    __builtin_memcpy(field, &word, 4);
    return status;
}

static inline enum ldmark_move_status ldmark_reach_data_(struct ldmark_room_ *room, const struct ldmark_fixup *fixup,
                                                         char *field) {
    if (fixup->encoding != LDMARK_PAGE21_ && fixup->encoding != LDMARK_ADR21_) return LDMARK_OUT_OF_REACH;
    return ldmark_load_instead_(room, field, ldmark_computed_address_(fixup->address));
}

#endif
