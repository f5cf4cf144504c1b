//! Rows in aligned columns.

use std::fmt::Display;
use std::io::{self, Write};

use rayon::prelude::*;

use crate::map::{Address, Document, Text, hex};
use crate::query::names::{Names, printable};
use crate::query::ordered;

/// A longer cell pushes the rest of its own row aside, so that one C++ name does not widen them all.
const WIDEST: usize = 48;
const GAP: usize = 2;
pub const ROWS_PER_TASK: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Widens the columns, and keeps no text.
    Measure,
    Print,
}

/// Takes the cells of one row after another, from left to right.
pub struct Cells {
    pass: Pass,
    widths: Vec<usize>,
    column: usize,
    page: Vec<u8>,
}

impl Cells {
    pub fn push(&mut self, value: impl Display) {
        self.add(|page| {
            let start = page.len();
            let _ = write!(page, "{value}");
            width_of(&page[start..])
        });
    }

    /// Text from a file, which may hold what a terminal would act on.
    pub fn push_text(&mut self, text: &str) {
        if text.is_empty() {
            self.skip();
        } else {
            self.add(|page| append(page, &printable(text)));
        }
    }

    /// One of a map's strings.
    #[inline]
    pub fn push_string(&mut self, map: &Document, text: Text) {
        if text == Text::default() {
            self.skip();
        } else {
            self.push_text(&map.string(text));
        }
    }

    pub fn push_name(&mut self, names: &Names, name: Text) {
        self.add(|page| append(page, &names.get(name)));
    }

    /// A cell that is empty when there is no value.
    pub fn push_optional(&mut self, value: Option<impl Display>) {
        match value {
            Some(value) => self.push(value),
            None => self.skip(),
        }
    }

    /// Prints what [`Cells::push_optional`] would, several times faster.
    pub fn push_address(&mut self, address: Option<Address>) {
        let Some(Address(number)) = address else { return self.skip() };
        let pass = self.pass;
        self.add(|page| {
            if pass == Pass::Print {
                hex::append(page, number);
            }
            hex::width(number)
        });
    }

    /// A cell of the words that apply, which must be [`printable`].
    pub fn push_words<const N: usize>(&mut self, words: [(bool, &str); N]) {
        self.add(|page| {
            let mut width = 0;
            for (_, word) in words.iter().filter(|(applies, _)| *applies) {
                if width > 0 {
                    width += append(page, " ");
                }
                width += append(page, word);
            }
            width.min(WIDEST)
        });
    }

    fn new(pass: Pass, widths: Vec<usize>) -> Cells {
        Cells { pass, widths, column: 0, page: Vec::new() }
    }

    #[inline]
    fn skip(&mut self) {
        self.add(|_| 0);
    }

    /// `write` returns the width of its text, and is not called where that would make no difference.
    #[inline(always)]
    fn add(&mut self, write: impl FnOnce(&mut Vec<u8>) -> usize) {
        let Some(width) = self.widths.get_mut(self.column) else { return };
        self.column += 1;
        match self.pass {
            Pass::Measure if *width < WIDEST => {
                *width = write(&mut self.page).max(*width);
                self.page.clear();
            }
            Pass::Print if *width > 0 => {
                let padding = width.saturating_sub(write(&mut self.page));
                self.page.resize(self.page.len() + padding + GAP, b' ');
            }
            Pass::Measure | Pass::Print => {}
        }
    }

    fn end_row(&mut self) {
        self.column = 0;
        if self.pass == Pass::Print {
            let kept = self.page.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1);
            self.page.truncate(kept);
            self.page.push(b'\n');
        }
    }

    fn add_rows<T>(&mut self, items: &[T], fill: impl Fn(&T, &mut Cells)) {
        for item in items {
            fill(item, self);
            self.end_row();
        }
    }
}

/// Returns the text's width.
fn append(page: &mut Vec<u8>, text: &str) -> usize {
    page.extend_from_slice(text.as_bytes());
    width_of(text.as_bytes())
}

/// Or [`WIDEST`], if that is less.
#[inline(always)]
fn width_of(cell: &[u8]) -> usize {
    let most = cell.len().min(WIDEST);
    if cell[..most].is_ascii() { most } else { String::from_utf8_lossy(cell).chars().take(WIDEST).count() }
}

/// Leaves out the columns that are empty in every row. Fills each row twice rather than hold a million of them.
pub fn write<T: Sync>(
    out: &mut impl Write,
    headings: &[&str],
    items: &[T],
    fill: impl Fn(&T, &mut Cells) + Sync,
) -> io::Result<()> {
    write_by(ROWS_PER_TASK, out, headings, items, fill)
}

/// The same, for rows so long that fewer should be in memory at once.
pub fn write_by<T: Sync>(
    rows_per_task: usize,
    out: &mut impl Write,
    headings: &[&str],
    items: &[T],
    fill: impl Fn(&T, &mut Cells) + Sync,
) -> io::Result<()> {
    let tasks: Vec<&[T]> = items.chunks(rows_per_task).collect();
    let measured: Vec<Cells> = tasks
        .par_iter()
        .fold(
            || Cells::new(Pass::Measure, vec![0; headings.len()]),
            |mut cells, items| {
                cells.add_rows(items, &fill);
                cells
            },
        )
        .collect();
    let mut widths = Vec::new();
    for (column, heading) in headings.iter().enumerate() {
        let widest = measured.iter().map(|cells| cells.widths[column]).max().unwrap_or(0);
        widths.push(if widest == 0 { 0 } else { widest.max(width_of(heading.as_bytes())) });
    }
    if widths.iter().all(|width| *width == 0) {
        return Ok(());
    }
    let mut top = Cells::new(Pass::Print, widths.clone());
    headings.iter().for_each(|heading| top.push(heading));
    top.end_row();
    out.write_all(&top.page)?;
    ordered::for_each(
        &tasks,
        || Cells::new(Pass::Print, widths.clone()),
        |cells, items| {
            cells.add_rows(items, &fill);
            let next = Vec::with_capacity(cells.page.capacity());
            std::mem::replace(&mut cells.page, next)
        },
        |_, page| out.write_all(&page),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_empty_ones_are_left_out() {
        let long = "x".repeat(60);
        let rows = [(0, "é", "a"), (0x10, long.as_str(), "b"), (u64::MAX, "", "")];
        let mut out = Vec::new();
        write(&mut out, &["AT", "NONE", "NAME", "LAST"], &rows, |(address, name, last), cells| {
            cells.push_address(Some(Address(*address)));
            cells.push_address(None);
            cells.push_text(name);
            cells.push(last);
        })
        .unwrap();
        let line = |at: &str, name: &str, last: &str| format!("{at:18}  {name:48}  {last}\n");
        let expected = [line("AT", "NAME", "LAST"), line("0x0", "é", "a"), line("0x10", &long, "b")].concat();
        assert_eq!(String::from_utf8(out).unwrap(), expected + "0xffffffffffffffff\n");
    }
}
