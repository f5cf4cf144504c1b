/* ---- Moving code ----
 *
 * A copy of some code runs only once each PC-relative operand that leaves it is aimed at its old target again. Many of
 * those have no relocation, since the assembler resolved them. The fixups table (--ldmark-emit=fixups) lists them all.
 */

enum ldmark_move_status {
    LDMARK_MOVED,
    LDMARK_NO_FIXUPS,
    LDMARK_NOT_COVERED,
    LDMARK_MISALIGNED,
    /* These four are about one fixup. */
    LDMARK_FIXUP_CUT,
    LDMARK_UNKNOWN_ENCODING,
    LDMARK_OUT_OF_REACH,
    LDMARK_REENTERED,
    /* These are not. */
    LDMARK_FALLS_THROUGH,
    LDMARK_NO_ROOM,
    LDMARK_TOO_MANY_PARTS,
    /* These are about one fixup again. */
    LDMARK_PATCHED,
    LDMARK_EXPOSES_LABEL
};

static inline const char *ldmark_move_message(enum ldmark_move_status status) {
    static const char messages[][64] = {
        "moved",
        "there is no fixups table; link with --ldmark-emit=fixups",
        "the table does not cover all of the range",
        "the copy is not aligned for its instructions or their data",
        "the range ends inside a fixup",
        "a PC-relative fixup has an unknown encoding",
        "a fixup's target is out of reach of the copy",
        "control could pass from the copy back into the original",
        "the range does not end in a jump or a return",
        "the room is too small",
        "the function has too many parts or jump tables",
        "the code was patched in a way that the table cannot explain",
        "the code takes a label's address, which would differ in a copy",
    };
    return messages[status];
}
