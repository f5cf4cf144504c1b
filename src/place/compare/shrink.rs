//! Follows a linker that deletes bytes.
//!
//! Relocations cut the input into fixed runs and shrinkable ones. Input and output are walked in step, keeping
//! every output position that the bytes so far allow. The answer counts only if exactly one path gets to the end.

use std::ops::Range;

use super::masks::Masks;
use crate::arch::{Rewrite, Shrinkable, Shrinker};
use crate::place::location::Cut;

pub enum Walk {
    Unique(Vec<Cut>),
    /// The bytes fit, but in more than one way.
    Ambiguous,
    Mismatch,
}

/// One way to read the output so far.
#[derive(Clone, Copy)]
struct Path {
    /// In the output.
    position: usize,
    last_cut: Option<CutIndex>,
    is_unique: bool,
}

/// A position in the list of all paths' cuts, where each cut names the one before it on its path.
#[derive(Clone, Copy)]
struct CutIndex(usize);

struct CutTree(Vec<(Cut, Option<CutIndex>)>);

impl CutTree {
    fn add(&mut self, cut: Cut, previous: Option<CutIndex>) -> CutIndex {
        self.0.push((cut, previous));
        CutIndex(self.0.len() - 1)
    }

    /// From the last to the first.
    fn back_from(&self, last: Option<CutIndex>) -> impl Iterator<Item = Cut> {
        std::iter::successors(last, |index| self.0[index.0].1).map(|index| self.0[index.0].0)
    }

    /// Whether a path that ends with `last` kept the shrinkable at `offset` whole.
    fn kept(&self, last: Option<CutIndex>, offset: u64) -> bool {
        self.back_from(last).take_while(|cut| cut.run >= offset).all(|cut| cut.run != offset)
    }
}

/// `shrinkables` are sorted, disjoint and inside the input. `size` is the section's size in the output, if that is known.
pub fn walk(
    shrinker: &dyn Shrinker,
    shrinkables: &[Shrinkable],
    masks: &Masks,
    section: Rewrite,
    size: Option<u64>,
) -> Walk {
    let mut paths = vec![Path { position: 0, last_cut: None, is_unique: true }];
    let mut cuts = CutTree(Vec::new());
    let mut done = 0;
    for shrinkable in shrinkables {
        let start = shrinkable.offset as usize;
        let end = shrinkable.offset + shrinkable.length;
        cross_fixed_run(masks, section, done..start, &mut paths);
        let mut next: Vec<Path> = Vec::new();
        for path in paths {
            let rewrite = Rewrite {
                input: &section.input[start..end as usize],
                output: &section.output[path.position..],
                address: section.address + path.position as u64,
            };
            let is_leader_kept = shrinkable.leader.map(|leader| cuts.kept(path.last_cut, leader));
            for length in shrinker.lengths(shrinkable, rewrite, is_leader_kept).into_iter().flatten() {
                let position = path.position + length as usize;
                if let Some(same) = next.iter_mut().find(|other| other.position == position) {
                    same.is_unique = false;
                    continue;
                }
                let mut last_cut = path.last_cut;
                if length != shrinkable.length {
                    let cut = Cut {
                        run: shrinkable.offset,
                        start: shrinkable.offset + length,
                        end,
                        deleted: end - position as u64,
                    };
                    last_cut = Some(cuts.add(cut, last_cut));
                }
                next.push(Path { position, last_cut, is_unique: path.is_unique });
            }
        }
        if next.is_empty() {
            return Walk::Mismatch;
        }
        paths = next;
        done = end as usize;
    }
    cross_fixed_run(masks, section, done..section.input.len(), &mut paths);
    paths.retain(|path| size.is_none_or(|size| size == path.position as u64));
    match paths[..] {
        [] => Walk::Mismatch,
        [Path { is_unique: true, last_cut, .. }] => {
            let mut in_order: Vec<Cut> = cuts.back_from(last_cut).collect();
            in_order.reverse();
            Walk::Unique(in_order)
        }
        _ => Walk::Ambiguous,
    }
}

/// Takes each path over a run of the input that cannot shrink, and drops those that the output contradicts.
fn cross_fixed_run(masks: &Masks, section: Rewrite, run: Range<usize>, paths: &mut Vec<Path>) {
    paths.retain_mut(|path| {
        let found = section.output.get(path.position..path.position + run.len());
        path.position += run.len();
        found.is_some_and(|found| masks.first_difference(section.input, run.clone(), found).is_none())
    });
}
