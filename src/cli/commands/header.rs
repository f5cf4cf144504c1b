//! `ldmark header`: the files of `include/` as one.

const ROOT: &str = include_str!("../../../include/ldmark.h");
const PARTS: [(&str, &str); 14] = [
    ("marks.h", include_str!("../../../include/ldmark/marks.h")),
    ("rows.h", include_str!("../../../include/ldmark/rows.h")),
    ("table.h", include_str!("../../../include/ldmark/table.h")),
    ("functions.h", include_str!("../../../include/ldmark/functions.h")),
    ("returns.h", include_str!("../../../include/ldmark/returns.h")),
    ("open.h", include_str!("../../../include/ldmark/open.h")),
    ("modules.h", include_str!("../../../include/ldmark/modules.h")),
    ("status.h", include_str!("../../../include/ldmark/status.h")),
    ("flow.h", include_str!("../../../include/ldmark/flow.h")),
    ("range.h", include_str!("../../../include/ldmark/range.h")),
    ("move.h", include_str!("../../../include/ldmark/move.h")),
    ("frames.h", include_str!("../../../include/ldmark/frames.h")),
    ("veneers.h", include_str!("../../../include/ldmark/veneers.h")),
    ("relocate.h", include_str!("../../../include/ldmark/relocate.h")),
];

pub fn text() -> String {
    let mut text = ROOT.to_owned();
    for (name, part) in PARTS {
        text = text.replace(&format!("#include \"ldmark/{name}\"\n"), part);
    }
    text
}
