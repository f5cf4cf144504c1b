//! `ldmark header`: the files of `include/` as one.

const ROOT: &str = include_str!("../../include/ldmark.h");
const PARTS: [(&str, &str); 4] = [
    ("marks.h", include_str!("../../include/ldmark/marks.h")),
    ("table.h", include_str!("../../include/ldmark/table.h")),
    ("modules.h", include_str!("../../include/ldmark/modules.h")),
    ("move.h", include_str!("../../include/ldmark/move.h")),
];

pub fn text() -> String {
    PARTS
        .iter()
        .fold(ROOT.to_owned(), |whole, (name, part)| whole.replace(&format!("#include \"ldmark/{name}\"\n"), part))
}
