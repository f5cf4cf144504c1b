//! Joins the sections' records into whole tables.

use rayon::prelude::*;

use super::chunk::Chunk;
use super::texts::UsedTexts;
use super::{Analysis, Linked};
use crate::arch;
use crate::elf::Address;
use crate::map::{Coverage, Document, Pieces, Span, Strings, Text};
use crate::place::GapKind;

fn take<T>(chunks: &mut [Chunk], table: fn(&mut Chunk) -> &mut Vec<T>) -> Vec<Vec<T>> {
    chunks.iter_mut().map(|chunk| std::mem::take(table(chunk))).filter(|piece| !piece.is_empty()).collect()
}

/// The pieces, in address order. They are in it already, unless sections share addresses, or an initializer array lies
/// inside a stretch.
fn in_order<T: Send + Clone>(pieces: Vec<Vec<T>>, address: fn(&T) -> Address) -> Vec<Vec<T>> {
    if pieces.is_sorted_by(|before, after| before.last().map(address) <= after.first().map(address)) {
        pieces
    } else {
        vec![sorted(pieces.concat(), address)]
    }
}

fn sorted<T: Send>(mut records: Vec<T>, address: fn(&T) -> Address) -> Vec<T> {
    if !records.is_sorted_by_key(address) {
        records.par_sort_by_key(address);
    }
    records
}

pub(super) fn assemble(linked: Linked, mut chunks: Vec<Chunk>, used: &UsedTexts, strings: &mut Strings) -> Analysis {
    let shared = used.store(linked, strings);
    let (mut document, mut successors, mut numbering) = (Document::default(), 0, Vec::with_capacity(chunks.len()));
    for chunk in &chunks {
        let own: Vec<Text> = chunk.own_strings().map(|string| strings.intern(string)).collect();
        numbering.push((own, successors));
        successors += chunk.successors.len() as u32;
        let Coverage { code, data, padding, .. } = &mut document.coverage;
        (*code, *data, *padding) =
            (*code + chunk.coverage.code, *data + chunk.coverage.data, *padding + chunk.coverage.padding);
    }
    chunks.par_iter_mut().zip(numbering).for_each(|(chunk, (own, first))| chunk.settle(&shared, &own, first));
    document.sections = take(&mut chunks, |chunk| &mut chunk.sections).concat().into();
    document.functions =
        sorted(take(&mut chunks, |chunk| &mut chunk.functions).concat(), |function| function.address).into();
    let pieces = Pieces {
        calls: in_order(take(&mut chunks, |chunk| &mut chunk.calls), |call| call.address),
        blocks: in_order(take(&mut chunks, |chunk| &mut chunk.blocks), |block| block.address),
        successors: take(&mut chunks, |chunk| &mut chunk.successors),
        fixups: in_order(take(&mut chunks, |chunk| &mut chunk.fixups), |fixup| fixup.address),
    };
    let mut data = take(&mut chunks, |chunk| &mut chunk.data).concat();
    for gap in &linked.placement.gaps {
        match gap.kind {
            GapKind::Padding => document.coverage.padding += gap.size(),
            GapKind::Stub => document.coverage.stubs += gap.size(),
            GapKind::Data => {
                document.coverage.data += gap.size();
                data.push(Span::new(gap.range.start, gap.size(), Text::default()));
            }
            GapKind::Ambiguous | GapKind::Unknown => {
                let reason = strings.intern("no input section is proven to be here");
                document.uncovered.to_mut().push(Span::new(gap.range.start, gap.size(), reason));
            }
        }
    }
    document.data = sorted(data, |span| span.address).into();
    document.uncovered = sorted(document.uncovered.into_owned(), |span| span.address).into();
    let selected = take(&mut chunks, |chunk| &mut chunk.marks).concat();
    // The process is about to end, which frees them faster.
    std::mem::forget(chunks);
    Analysis { document, pieces, selected, warnings: Vec::new() }
}

/// The tables of a CPU without a decoder: all of its code is uncovered.
pub(super) fn undecodable(linked: Linked, strings: &mut Strings) -> Analysis {
    let reason = strings.intern(format!("ldmark cannot decode {}", arch::name(&linked.image.elf)));
    let uncovered =
        linked.image.code_sections().map(|(_, section)| Span::new(section.address, section.size, reason)).collect();
    Analysis {
        document: Document { uncovered: sorted(uncovered, |span| span.address).into(), ..Document::default() },
        ..Analysis::default()
    }
}
