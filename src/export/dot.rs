//! Functions as graphs of their blocks, for Graphviz. A block shows its marks and calls, and its share of a profile.

use std::io::{self, Write};
use std::ops::Range;

use crate::map::{Address, Block, Call, Document, Function, Mark};
use crate::query::names::{Names, printable};
use crate::query::profile::Samples;
use crate::query::{counted, position};

/// The colours of Graphviz's scheme from yellow to red on which black text can be read.
const SHADES: u64 = 7;

pub fn write(
    out: &mut impl Write,
    map: &Document,
    functions: &[&Function],
    marks: &[&Mark],
    samples: Option<&Samples>,
) -> io::Result<()> {
    let extents: Vec<_> = functions.iter().map(|function| function.address..function.address + function.size).collect();
    let blocks: Vec<&Block> = extents.iter().flat_map(|extent| map.blocks_in(extent.clone())).collect();
    let hottest = blocks.iter().filter_map(|block| Some(samples?.within(extent_of(block)))).max().unwrap_or(0);
    let marks = &marks[..marks.partition_point(|mark| mark.is_live())];
    let drawing = Drawing { map, names: Names::new(map, true), marks, samples, hottest };

    writeln!(out, "digraph blocks {{\n  fontname=monospace\n  node [shape=box, fontname=monospace, fontsize=10]")?;
    for (function, extent) in functions.iter().zip(&extents) {
        writeln!(out, "  subgraph cluster_{} {{", function.address)?;
        writeln!(out, "    label=\"{}\"", inert(&drawing.names.get(function.name)))?;
        for block in map.blocks_in(extent.clone()) {
            drawing.write_block(out, block)?;
        }
        writeln!(out, "  }}")?;
    }
    // An edge inside a cluster would pull its other end in.
    for block in blocks {
        drawing.write_edges(out, block, &extents)?;
    }
    writeln!(out, "}}")
}

fn extent_of(block: &Block) -> Range<Address> {
    block.address..block.address + block.size.into()
}

struct Drawing<'a> {
    map: &'a Document<'a>,
    names: Names<'a>,
    /// Live, and sorted by address.
    marks: &'a [&'a Mark],
    samples: Option<&'a Samples>,
    /// The most samples in any block that is drawn.
    hottest: u64,
}

impl Drawing<'_> {
    fn write_block(&self, out: &mut impl Write, block: &Block) -> io::Result<()> {
        let extent = extent_of(block);
        let mut events = Vec::new();
        let later = &self.marks[self.marks.partition_point(|mark| mark.address < extent.start)..];
        for mark in later.iter().take_while(|mark| mark.address < extent.end) {
            events.push((mark.address, format!("mark {}", self.map.string(mark.name))));
        }
        let has_marks = !events.is_empty();
        for call in self.map.calls_in(extent.clone()) {
            events.push((call.address, self.describe(call)));
        }
        events.sort_by_key(|(address, _)| *address);

        let size = counted(block.size as usize, "byte");
        let mut lines = vec![block.address.to_string(), format!("{size}, {}", counted(block.fixups as usize, "fixup"))];
        let mut style = String::new();
        if let Some(samples) = self.samples {
            let count = samples.within(extent);
            if count > 0 {
                let share = 100.0 * count as f64 / samples.total as f64;
                lines.push(format!("{}, {share:.1}%", counted(count as usize, "sample")));
                style = format!(", style=filled, fillcolor=\"/ylorrd9/{}\"", (SHADES * count).div_ceil(self.hottest));
            }
        } else if has_marks {
            style = ", style=filled, fillcolor=lightyellow".into();
        }
        lines.extend(events.iter().map(|(_, text)| inert(text)));
        writeln!(out, "    \"{}\" [label=\"{}\\l\"{style}]", block.address, lines.join("\\l"))
    }

    fn describe(&self, call: &Call) -> String {
        let verb = if call.has(Call::TAIL) { "tail call" } else { "call" };
        let callee = self.names.get(call.callee);
        format!("{verb} {}", if callee.is_empty() { "(unnamed)" } else { &callee })
    }

    fn write_edges(&self, out: &mut impl Write, block: &Block, drawn: &[Range<Address>]) -> io::Result<()> {
        for &successor in self.map.successors_of(block) {
            let nearest = drawn[..drawn.partition_point(|extent| extent.start <= successor)].last();
            if nearest.is_none_or(|extent| extent.end <= successor) {
                let name = position(self.map, &self.names, successor).unwrap_or_else(|| successor.to_string());
                writeln!(out, "  \"{successor}\" [shape=ellipse, label=\"{}\"]", inert(&name))?;
            }
            let style = if successor == extent_of(block).end { " [style=dashed]" } else { "" };
            writeln!(out, "  \"{}\" -> \"{successor}\"{style}", block.address)?;
        }
        Ok(())
    }
}

/// Text for the inside of a quoted label, short enough to keep a box readable.
fn inert(text: &str) -> String {
    const LONGEST: usize = 80;
    let mut text = printable(text).into_owned();
    if let Some((end, _)) = text.char_indices().nth(LONGEST) {
        text.replace_range(end.., "...");
    }
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
