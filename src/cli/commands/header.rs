//! `ldmark header`: the files of `include/` as one.

const ROOT: &str = include_str!("../../../include/ldmark.h");
const PARTS: [(&str, &str); 8] = [
    ("marks.h", include_str!("../../../include/ldmark/marks.h")),
    ("rows.h", include_str!("../../../include/ldmark/rows.h")),
    ("table.h", include_str!("../../../include/ldmark/table.h")),
    ("modules.h", include_str!("../../../include/ldmark/modules.h")),
    ("flow.h", include_str!("../../../include/ldmark/flow.h")),
    ("move.h", include_str!("../../../include/ldmark/move.h")),
    ("frames.h", include_str!("../../../include/ldmark/frames.h")),
    ("relocate.h", include_str!("../../../include/ldmark/relocate.h")),
];

pub fn text() -> String {
    let mut text = ROOT.to_owned();
    for (name, part) in PARTS {
        text = text.replace(&format!("#include \"ldmark/{name}\"\n"), part);
    }
    text
}
