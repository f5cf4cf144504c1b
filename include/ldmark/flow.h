/* ---- Private: how control leaves a range of code ----
 *
 * The fixups show every direct jump. They do not show whether the last instruction runs on into the next, or whether
 * there is a jump to a computed address. So the instructions are walked, with no more decoding than that takes.
 */

enum ldmark_flow_ {
    LDMARK_GOES_ON_,
    LDMARK_PADS_,
    LDMARK_CALLS_OUT_,
    LDMARK_STOPS_,    /* a return, a direct jump or a trap */
    LDMARK_COMPUTES_, /* a jump through a register or a table */
    LDMARK_UNDECODED_
};

#ifdef __x86_64__

enum { LDMARK_CODE_ALIGNMENT_ = 1 };

/* What follows each opcode: a ModRM byte (m), and then 1 byte (M) or 2 or 4 (Z); 1, 2, 3, 4 or 8 bytes; 2 or 4 (z); 2,
 * 4 or 8 (v); `test`, which has a constant where its neighbours have none (t); nothing (.). A prefix is p. */
static inline char ldmark_operands_(unsigned map, unsigned opcode) {
    static const char forms[2][257] = {
        "mmmm1z??mmmm1z??" "mmmm1z??mmmm1z??" "mmmm1zp?mmmm1zp?" "mmmm1zp?mmmm1zp?"
        "pppppppppppppppp" "................" "???mppppzZ1M...." "1111111111111111"
        "MZ?Mmmmmmmmmmmmm" "..........?....." "8888....1z......" "11111111vvvvvvvv"
        "MM2.??MZ3.2..1?." "mmmm???.mmmmmmmm" "1111111144?1...." "p.pp..tt......mm",
        "mmmm?.....?.?m.M" "mmmmmmmmmmmmmmmm" "mmmm????mmmmmmmm" "......?.????????"
        "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "MMMMmmm.mmmmmmmm"
        "4444444444444444" "mmmmmmmmmmmmmmmm" "...mMm??...mMmmm" "mmmmmmmmmmMmmmmm"
        "mmMmMMMm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm",
    };
    if (map < 2) return forms[map][opcode];
    if (map == 3) return 'M';
    return map == 2 || map == 5 || map == 6 ? 'm' : '?';
}

/* The length of a ModRM byte with its index byte and its displacement. */
static inline size_t ldmark_modrm_size_(const unsigned char *modrm) {
    unsigned mode = modrm[0] >> 6, has_index = (modrm[0] & 7) == 4;
    if (mode == 3) return 1;
    if (mode == 1) return 2 + has_index;
    return 1 + has_index + (mode == 2 || (modrm[has_index] & 7) == 5 ? 4 : 0);
}

static inline enum ldmark_flow_ ldmark_flow_of_(unsigned map, const unsigned char *opcode) {
    unsigned extension;
    if (map == 1 && *opcode == 0x1f) return LDMARK_PADS_;
    if (map == 1 && (*opcode == 0x0b || *opcode == 0xb9 || *opcode == 0xff)) return LDMARK_STOPS_;
    if (map != 0) return LDMARK_GOES_ON_;
    switch (*opcode) {
    case 0x90: case 0xcc: return LDMARK_PADS_;
    case 0xc2: case 0xc3: case 0xca: case 0xcb: case 0xcf: case 0xe9: case 0xeb: case 0xf4: return LDMARK_STOPS_;
    case 0xe8: return LDMARK_CALLS_OUT_;
    case 0xff:
        extension = opcode[1] >> 3 & 7;
        if (extension == 2) return LDMARK_CALLS_OUT_;
        if (extension == 4) return opcode[1] == 0x25 ? LDMARK_STOPS_ : LDMARK_COMPUTES_;
        return LDMARK_GOES_ON_;
    default: return LDMARK_GOES_ON_;
    }
}

/* Moves `*at` past one instruction. */
static inline enum ldmark_flow_ ldmark_step_(const unsigned char **at) {
    const unsigned char *opcode = *at, *operands;
    size_t word = 4;
    unsigned map = 0, is_wide = 0, has_short_address = 0;
    for (; ldmark_operands_(0, *opcode) == 'p'; opcode++) {
        if (*opcode == 0x66) word = 2;
        if (*opcode == 0x67) has_short_address = 1;
        is_wide = (*opcode & 0xf8) == 0x48;
    }
    switch (*opcode) {
    case 0x0f: map = opcode[1] == 0x38 ? 2 : opcode[1] == 0x3a ? 3 : 1; opcode += map == 1 ? 1 : 2; break;
    case 0xc5: map = 1; opcode += 2; break;                                     /* VEX */
    case 0xc4: map = opcode[1] & 31; opcode += 3; break;                        /* VEX */
    case 0x62: map = opcode[1] & 7; opcode += 4; break;                         /* EVEX */
    case 0xd5: map = opcode[1] >> 7; is_wide = opcode[1] & 8; opcode += 2; break; /* REX2 */
    case 0x8f: if (opcode[1] & 0x38) return LDMARK_UNDECODED_; break;           /* XOP */
    default: break;
    }
    if (is_wide) word = 4;
    operands = opcode + 1;
    switch (ldmark_operands_(map, *opcode)) {
    case '.': *at = operands; break;
    case '1': case '2': case '3': case '4': *at = operands + (ldmark_operands_(map, *opcode) - '0'); break;
    case '8': *at = operands + (has_short_address ? 4 : 8); break;
    case 'z': *at = operands + word; break;
    case 'v': *at = operands + (is_wide ? 8 : word); break;
    case 'm': *at = operands + ldmark_modrm_size_(operands); break;
    case 'M': *at = operands + ldmark_modrm_size_(operands) + 1; break;
    case 'Z': *at = operands + ldmark_modrm_size_(operands) + word; break;
    case 't': *at = operands + ldmark_modrm_size_(operands) + (*operands & 0x30 ? 0 : *opcode & 1 ? word : 1); break;
    default: return LDMARK_UNDECODED_;
    }
    return ldmark_flow_of_(map, opcode);
}

#else

enum { LDMARK_CODE_ALIGNMENT_ = 4 };

static inline enum ldmark_flow_ ldmark_step_(const unsigned char **at) {
    uint32_t word = ldmark_u32_(*at, 0), operation = word >> 21 & 7;
    *at += 4;
    if (word == 0xd503201f || word == 0) return LDMARK_PADS_;
    if (word >> 26 == 0x05) return LDMARK_STOPS_;                                   /* b */
    if (word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000) return LDMARK_STOPS_; /* udf, brk */
    if (word >> 26 == 0x25) return LDMARK_CALLS_OUT_;
    if (word >> 25 != 0x6b) return LDMARK_GOES_ON_;
    return operation == 0 ? LDMARK_COMPUTES_ : operation == 1 ? LDMARK_CALLS_OUT_ : LDMARK_STOPS_; /* br, blr, ret */
}

#endif

/* A range of code, at run time. */
struct ldmark_range_ {
    const struct ldmark_table *table;
    const char *begin, *end;
    int is_whole; /* it cuts no function */
    int has_computed_jump, falls_through;
};

static inline int ldmark_is_in_(const struct ldmark_range_ *range, const void *address) {
    uintptr_t offset = LDMARK_BITS_(uintptr_t, address) - LDMARK_BITS_(uintptr_t, range->begin);
    return offset < LDMARK_CAST_(uintptr_t, range->end - range->begin);
}

/* Whether `pc` is in a function, and not at its start. */
static inline int ldmark_is_label_(const struct ldmark_table *table, const void *pc) {
    struct ldmark_row_ function;
    return ldmark_holding_(table, LDMARK_FUNCTIONS_, pc, &function) && function.address != ldmark_linked_(table, pc);
}

/* Fills in the rest of a range. Returns 0 if it does not consist of whole instructions and data. */
static inline int ldmark_walk_(struct ldmark_range_ *range) {
    const struct ldmark_table *table = range->table;
    const unsigned char *at = LDMARK_BITS_(const unsigned char *, range->begin);
    const unsigned char *end = LDMARK_BITS_(const unsigned char *, range->end);
    enum ldmark_flow_ flow, last = LDMARK_GOES_ON_;
    struct ldmark_row_ data;
    range->has_computed_jump = 0;
    while (at < end) {
        if (ldmark_holding_(table, LDMARK_DATA_, at, &data)) {
            at = LDMARK_CAST_(const unsigned char *, ldmark_loaded_(table, data.address + data.second));
            continue;
        }
        flow = ldmark_step_(&at);
        if (flow == LDMARK_UNDECODED_ || at > end) return 0;
        if (flow == LDMARK_COMPUTES_) range->has_computed_jump = 1;
        if (flow != LDMARK_PADS_) last = flow;
    }
    range->is_whole = !ldmark_is_label_(table, range->begin) && !ldmark_is_label_(table, range->end);
    /* A compiler ends a function with a call only if that does not return. */
    range->falls_through = last == LDMARK_GOES_ON_ || (last == LDMARK_CALLS_OUT_ && ldmark_is_label_(table, end));
    return 1;
}
