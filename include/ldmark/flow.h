/* ---- Private: one instruction ----
 *
 * The fixups do not show whether an instruction runs on into the next, whether it jumps to a computed address, or
 * whether it has been patched. So it is decoded, as far as that takes.
 */

/* The encodings of fixups. */
enum {
    LDMARK_ABSOLUTE_ = 1, LDMARK_REL8_, LDMARK_REL32_, LDMARK_REL64_,
    LDMARK_BRANCH26_, LDMARK_IMM19_, LDMARK_BRANCH14_, LDMARK_ADR21_, LDMARK_PAGE21_, LDMARK_LOW_,
    LDMARK_TABLE_ENTRY_ = 24, LDMARK_BRANCH9_, LDMARK_UNKNOWN_ = 27
};

/* Whether decoding finds each operand that has this encoding. */
static inline int ldmark_is_decoded_(unsigned encoding) {
    if (encoding == LDMARK_REL64_) return 0;
    return (encoding >= LDMARK_REL8_ && encoding <= LDMARK_PAGE21_) || encoding == LDMARK_BRANCH9_;
}

/* What an instruction does with an address. */
enum ldmark_use_ { LDMARK_ADDRESSES_, LDMARK_JUMPS_, LDMARK_CALLS_IT_ };

/* A PC-relative operand. */
struct ldmark_field_ {
    const unsigned char *address;
    unsigned encoding; /* 0 if there is none */
    enum ldmark_use_ use;
    uintptr_t target;
};

/* The signed number in `width` bits from bit `shift` of `word`. */
static inline uintptr_t ldmark_signed_(uintptr_t word, int shift, int width) {
    uintptr_t sign = LDMARK_CAST_(uintptr_t, 1) << (width - 1);
    return ((word >> shift & (sign + sign - 1)) ^ sign) - sign;
}

enum ldmark_flow_ {
    LDMARK_GOES_ON_,
    LDMARK_PADS_,
    LDMARK_CALLS_OUT_,
    LDMARK_STOPS_,         /* a return, a direct jump or a trap */
    LDMARK_JUMPS_BY_SLOT_, /* a jump through one word of memory */
    LDMARK_COMPUTES_,      /* a jump through a register or a table */
    LDMARK_UNDECODED_
};

#ifdef __x86_64__

/* A vector instruction faults on a constant that is not aligned. */
enum { LDMARK_CODE_ALIGNMENT_ = 1, LDMARK_DATA_ALIGNMENT_ = 16 };

/* Whether the field holds a whole address as a plain number. */
static inline int ldmark_is_plain_address_(const struct ldmark_fixup *fixup, int is_in_data) {
    (void)is_in_data;
    return fixup->encoding == LDMARK_ABSOLUTE_ && (fixup->size == 4 || fixup->size == 8);
}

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
        if (extension == 4) return opcode[1] == 0x25 ? LDMARK_JUMPS_BY_SLOT_ : LDMARK_COMPUTES_;
        return LDMARK_GOES_ON_;
    default: return LDMARK_GOES_ON_;
    }
}

static inline void ldmark_find_field_(unsigned map, const unsigned char *opcode, const unsigned char *end,
                                      struct ldmark_field_ *field) {
    char form = ldmark_operands_(map, *opcode);
    int has_modrm = form == 'm' || form == 'M' || form == 'Z' || form == 't';
    int is_short = map == 0 && (*opcode >> 4 == 7 || *opcode >> 2 == 0xe0 >> 2 || *opcode == 0xeb);
    int is_xbegin = map == 0 && *opcode == 0xc7 && opcode[1] == 0xf8;
    int is_in_memory = has_modrm && (opcode[1] & 0xc7) == 5;
    if (!is_short && form != '4' && !is_xbegin && !is_in_memory) return;
    field->address = opcode + 1 + has_modrm;
    field->encoding = is_short ? LDMARK_REL8_ : LDMARK_REL32_;
    field->use = is_in_memory ? LDMARK_ADDRESSES_ : map == 0 && *opcode == 0xe8 ? LDMARK_CALLS_IT_ : LDMARK_JUMPS_;
    field->target = LDMARK_BITS_(uintptr_t, end) + (is_short ? ldmark_signed_(*field->address, 0, 8)
                                                             : ldmark_signed_(ldmark_u32_(field->address, 0), 0, 32));
}

/* Moves `*at` past one instruction, and fills in `field` if it has one. */
static inline enum ldmark_flow_ ldmark_step_(const unsigned char **at, struct ldmark_field_ *field) {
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
    ldmark_find_field_(map, opcode, *at, field);
    return ldmark_flow_of_(map, opcode);
}

#else

enum { LDMARK_CODE_ALIGNMENT_ = 4, LDMARK_DATA_ALIGNMENT_ = 4 };

static inline int ldmark_is_plain_address_(const struct ldmark_fixup *fixup, int is_in_data) {
    return fixup->encoding == LDMARK_ABSOLUTE_ && is_in_data && (fixup->size == 4 || fixup->size == 8);
}

/* What the adr or adrp at `instruction` gives. */
static inline uintptr_t ldmark_computed_address_(const void *instruction) {
    uintptr_t word = ldmark_u32_(instruction, 0), place = LDMARK_BITS_(uintptr_t, instruction);
    uintptr_t distance = ldmark_signed_(word, 5, 19) << 2 | (word >> 29 & 3);
    return word >> 31 ? ((place >> 12) + distance) << 12 : place + distance;
}

static inline void ldmark_find_field_(const unsigned char *instruction, struct ldmark_field_ *field) {
    static const struct {
        uint32_t mask, value;
        unsigned char encoding, use, shift, width;
    } forms[] = {
        {0xfc000000, 0x14000000, LDMARK_BRANCH26_, LDMARK_JUMPS_, 0, 26},    /* b */
        {0xfc000000, 0x94000000, LDMARK_BRANCH26_, LDMARK_CALLS_IT_, 0, 26}, /* bl */
        {0xff000000, 0x54000000, LDMARK_IMM19_, LDMARK_JUMPS_, 5, 19},       /* b.cond */
        {0x7e000000, 0x34000000, LDMARK_IMM19_, LDMARK_JUMPS_, 5, 19},       /* cbz */
        {0x7e000000, 0x36000000, LDMARK_BRANCH14_, LDMARK_JUMPS_, 5, 14},    /* tbz */
        {0x7e000000, 0x74000000, LDMARK_BRANCH9_, LDMARK_JUMPS_, 5, 9},      /* compare and branch */
        {0x3b000000, 0x18000000, LDMARK_IMM19_, LDMARK_ADDRESSES_, 5, 19},   /* ldr */
        {0x9f000000, 0x10000000, LDMARK_ADR21_, LDMARK_ADDRESSES_, 0, 0},
        {0x9f000000, 0x90000000, LDMARK_PAGE21_, LDMARK_ADDRESSES_, 0, 0},
    };
    uint32_t word = ldmark_u32_(instruction, 0);
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        if ((word & forms[i].mask) != forms[i].value) continue;
        field->address = instruction;
        field->encoding = forms[i].encoding;
        field->use = LDMARK_CAST_(enum ldmark_use_, forms[i].use);
        field->target = LDMARK_BITS_(uintptr_t, instruction);
        if (forms[i].width) field->target += ldmark_signed_(word, forms[i].shift, forms[i].width) << 2;
        else field->target = ldmark_computed_address_(instruction);
    }
}

static inline enum ldmark_flow_ ldmark_step_(const unsigned char **at, struct ldmark_field_ *field) {
    uint32_t word = ldmark_u32_(*at, 0), operation = word >> 21 & 7;
    ldmark_find_field_(*at, field);
    *at += 4;
    if (word == 0xd503201f || word == 0) return LDMARK_PADS_;
    if (word >> 26 == 0x05) return LDMARK_STOPS_;                                   /* b */
    if (word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000) return LDMARK_STOPS_; /* udf, brk */
    if (word >> 26 == 0x25) return LDMARK_CALLS_OUT_;
    if (word >> 25 != 0x6b) return LDMARK_GOES_ON_;
    return operation == 0 ? LDMARK_COMPUTES_ : operation == 1 ? LDMARK_CALLS_OUT_ : LDMARK_STOPS_; /* br, blr, ret */
}

#endif
