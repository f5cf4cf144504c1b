//! Rows in aligned columns.

use std::io::{self, Write};

use crate::query::names::printable;

/// A longer cell pushes the rest of its own row aside, so that one C++ name does not widen them all.
const WIDEST: usize = 48;

/// Leaves out the columns that are empty in every row. Reads the rows twice rather than hold a million of them.
pub fn write<const N: usize>(
    out: &mut impl Write,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]> + Clone,
) -> io::Result<()> {
    let mut widths = [0; N];
    for row in rows.clone() {
        for ((width, heading), cell) in widths.iter_mut().zip(headings).zip(&row).filter(|(_, cell)| !cell.is_empty()) {
            *width = printable(cell).chars().take(WIDEST).count().max(heading.len()).max(*width);
        }
    }
    if widths == [0; N] {
        return Ok(());
    }
    let mut line = String::new();
    for row in std::iter::once(headings.map(String::from)).chain(rows) {
        line.clear();
        for (cell, width) in row.iter().zip(widths).filter(|(_, width)| *width > 0) {
            let cell = printable(cell);
            line.push_str(&cell);
            line.extend(std::iter::repeat_n(' ', 2 + width.saturating_sub(cell.chars().count())));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

/// A cell that is empty when there is no value.
pub fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A cell of the words that apply.
pub fn words<const N: usize>(words: [(bool, &str); N]) -> String {
    words.iter().filter(|word| word.0).map(|word| word.1).collect::<Vec<_>>().join(" ")
}
