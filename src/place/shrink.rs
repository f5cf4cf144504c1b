//! Follows a linker that deletes bytes.
//!
//! Relocations cut the input into fixed runs and pieces that may shrink. Input and output are walked in step, keeping
//! every output position that the bytes so far allow. The answer counts only if exactly one path gets to the end.

use super::location::Cut;
use super::proof::Pattern;
use crate::arch::{Rewrite, Shrinker};

#[derive(Clone, Copy)]
struct Path {
    /// In the output.
    position: usize,
    /// The last cut on the way here, as an index into the list of all paths' cuts.
    last_cut: Option<usize>,
    is_unique: bool,
}

pub(super) enum Walk {
    Unique(Vec<Cut>),
    /// The bytes fit, but in more than one way.
    Ambiguous,
}

/// `None` if the bytes do not fit.
pub(super) fn walk(pattern: &Pattern, shrinker: &dyn Shrinker, section: Rewrite, size: Option<u64>) -> Option<Walk> {
    let mut paths = vec![Path { position: 0, last_cut: None, is_unique: true }];
    let mut all_cuts: Vec<(Cut, Option<usize>)> = Vec::new();
    let mut at = 0;
    for (index, reloc) in pattern.relocs.iter().enumerate() {
        let Some(length) = shrinker.piece(&pattern.relocs[index..]) else { continue };
        let end = reloc.offset.checked_add(length).filter(|_| reloc.offset >= at as u64)?;
        let input = section.input.get(reloc.offset as usize..usize::try_from(end).ok()?)?;
        advance(pattern, section.output, at..reloc.offset as usize, &mut paths)?;
        let mut next: Vec<Path> = Vec::new();
        for path in paths {
            let piece = Rewrite {
                input,
                output: &section.output[path.position..],
                address: section.address + path.position as u64,
            };
            for kept in shrinker.lengths(reloc, piece).into_iter().flatten() {
                let position = path.position + kept as usize;
                if let Some(same) = next.iter_mut().find(|other| other.position == position) {
                    same.is_unique = false;
                    continue;
                }
                let last_cut = if kept == length { path.last_cut } else { Some(all_cuts.len()) };
                let cut = Cut { piece: reloc.offset, start: reloc.offset + kept, end, deleted: end - position as u64 };
                all_cuts.extend((kept != length).then_some((cut, path.last_cut)));
                next.push(Path { position, last_cut, ..path });
            }
        }
        (paths, at) = (next, end as usize);
    }
    advance(pattern, section.output, at..section.input.len(), &mut paths)?;
    paths.retain(|path| size.is_none_or(|size| size == path.position as u64));
    let [Path { is_unique: true, last_cut, .. }] = paths[..] else { return paths.first().map(|_| Walk::Ambiguous) };
    let mut cuts: Vec<Cut> =
        std::iter::successors(last_cut, |index| all_cuts[*index].1).map(|index| all_cuts[index].0).collect();
    cuts.reverse();
    Some(Walk::Unique(cuts))
}

/// Takes each path over a fixed run of the input, and drops those that the output contradicts.
fn advance(pattern: &Pattern, output: &[u8], run: std::ops::Range<usize>, paths: &mut Vec<Path>) -> Option<()> {
    paths.retain_mut(|path| {
        let found = output.get(path.position..path.position + run.len());
        path.position += run.len();
        found.is_some_and(|found| pattern.first_difference(run.clone(), found).is_none())
    });
    (!paths.is_empty()).then_some(())
}
