//! Rows in aligned columns.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use rayon::prelude::*;

use crate::query::names::printable;
use crate::query::ordered;

/// A longer cell pushes the rest of its own row aside, so that one C++ name does not widen them all.
const WIDEST: usize = 48;
pub const ROWS_PER_TASK: usize = 2048;

/// The cells of one row.
#[derive(Default)]
pub struct Cells {
    text: String,
    ends: Vec<usize>,
}

impl Cells {
    pub fn push(&mut self, value: impl Display) {
        let _ = write!(self.text, "{value}");
        self.ends.push(self.text.len());
    }

    /// Text from a file, which may hold what a terminal would act on.
    pub fn push_text(&mut self, text: &str) {
        self.text.push_str(&printable(text));
        self.ends.push(self.text.len());
    }

    /// A cell that is empty when there is no value.
    pub fn push_optional(&mut self, value: Option<impl Display>) {
        match value {
            Some(value) => self.push(value),
            None => self.ends.push(self.text.len()),
        }
    }

    /// A cell of the words that apply.
    pub fn push_words<const N: usize>(&mut self, words: [(bool, &str); N]) {
        let start = self.text.len();
        for (applies, word) in words {
            if applies {
                self.text.push_str(if self.text.len() > start { " " } else { "" });
                self.text.push_str(&printable(word));
            }
        }
        self.ends.push(self.text.len());
    }

    fn clear(&mut self) {
        self.text.clear();
        self.ends.clear();
    }

    /// Each cell with its width, or [`WIDEST`] if that is less.
    fn iter(&self) -> impl Iterator<Item = (&str, usize)> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| {
            let cell = &self.text[*start..*end];
            let is_ascii = cell.as_bytes()[..cell.len().min(WIDEST)].is_ascii();
            (cell, if is_ascii { cell.len().min(WIDEST) } else { cell.chars().take(WIDEST).count() })
        })
    }

    fn write(&self, widths: &[usize], page: &mut String) {
        for ((cell, own_width), width) in self.iter().zip(widths).filter(|(_, width)| **width > 0) {
            page.push_str(cell);
            page.extend(std::iter::repeat_n(' ', 2 + width.saturating_sub(own_width)));
        }
        page.truncate(page.trim_end_matches(' ').len());
        page.push('\n');
    }
}

/// Leaves out the columns that are empty in every row. Fills each row twice rather than hold a million of them.
pub fn write<T: Sync>(
    out: &mut impl Write,
    headings: &[&str],
    items: &[T],
    fill: impl Fn(&T, &mut Cells) + Sync,
) -> io::Result<()> {
    let tasks: Vec<&[T]> = items.chunks(ROWS_PER_TASK).collect();
    let widths_by_task: Vec<_> = tasks.par_iter().map(|items| widths_of(items, headings.len(), &fill)).collect();
    let mut widths = Vec::new();
    let mut cells = Cells::default();
    for (column, heading) in headings.iter().enumerate() {
        let widest = widths_by_task.iter().map(|widths| widths[column]).max().unwrap_or(0);
        widths.push(if widest == 0 { 0 } else { widest.max(heading.len()) });
        cells.push(heading);
    }
    if widths.iter().all(|width| *width == 0) {
        return Ok(());
    }
    let mut heading = String::new();
    cells.write(&widths, &mut heading);
    out.write_all(heading.as_bytes())?;
    ordered::for_each(
        &tasks,
        Cells::default,
        |cells, items| {
            let mut page = String::new();
            for item in *items {
                cells.clear();
                fill(item, cells);
                cells.write(&widths, &mut page);
            }
            page
        },
        |_, page| out.write_all(page.as_bytes()),
    )
}

fn widths_of<T>(items: &[T], columns: usize, fill: impl Fn(&T, &mut Cells)) -> Vec<usize> {
    let mut widths = vec![0; columns];
    let mut cells = Cells::default();
    for item in items {
        cells.clear();
        fill(item, &mut cells);
        for (width, (_, own_width)) in widths.iter_mut().zip(cells.iter()) {
            *width = own_width.max(*width);
        }
    }
    widths
}
