//! Functions as graphs of their blocks, for Graphviz. A block shows its marks and calls.

use std::io::{self, Write};
use std::ops::Range;

use crate::map::{Address, Block, Call, Document, Function, Mark};
use crate::query::names::{Names, printable};
use crate::query::{counted, position};

pub fn write(out: &mut impl Write, map: &Document, functions: &[&Function], marks: &[&Mark]) -> io::Result<()> {
    let graph = Graph { map, names: Names::new(map, true), marks };
    writeln!(out, "digraph blocks {{\n  fontname=monospace\n  node [shape=box, fontname=monospace, fontsize=10]")?;
    let extents: Vec<_> = functions.iter().map(|function| function.address..function.address + function.size).collect();
    for (function, extent) in functions.iter().zip(&extents) {
        writeln!(out, "  subgraph cluster_{} {{", function.address)?;
        writeln!(out, "    label=\"{}\"", inert(&graph.names.get(function.name)))?;
        map.blocks_in(extent.clone()).iter().try_for_each(|block| graph.write_block(out, block))?;
        writeln!(out, "  }}")?;
    }
    // An edge inside a cluster would pull its other end in.
    for block in extents.iter().flat_map(|extent| map.blocks_in(extent.clone())) {
        graph.write_edges(out, block, &extents)?;
    }
    writeln!(out, "}}")
}

struct Graph<'a> {
    map: &'a Document<'a>,
    names: Names<'a>,
    marks: &'a [&'a Mark],
}

impl Graph<'_> {
    fn write_block(&self, out: &mut impl Write, block: &Block) -> io::Result<()> {
        let extent = block.address..block.address + block.size.into();
        let marks = self.marks.iter().filter(|mark| mark.is_live() && extent.contains(&mark.address));
        let mut events: Vec<_> =
            marks.map(|mark| (mark.address, format!("mark {}", self.map.string(mark.name)))).collect();
        let fill = if events.is_empty() { "" } else { ", style=filled, fillcolor=lightyellow" };
        events.extend(self.map.calls_in(extent).iter().map(|call| (call.address, self.describe(call))));
        events.sort_by_key(|event| event.0);
        let (size, fixups) = (counted(block.size as usize, "byte"), counted(block.fixups as usize, "fixup"));
        let events: String = events.iter().map(|event| format!("{}\\l", inert(&event.1))).collect();
        writeln!(out, "    \"{0}\" [label=\"{0}\\l{size}, {fixups}\\l{events}\"{fill}]", block.address)
    }

    fn describe(&self, call: &Call) -> String {
        let (verb, callee) = (if call.has(Call::TAIL) { "tail call" } else { "call" }, self.names.get(call.callee));
        format!("{verb} {}", if callee.is_empty() { "(unnamed)" } else { &callee })
    }

    fn write_edges(&self, out: &mut impl Write, block: &Block, drawn: &[Range<Address>]) -> io::Result<()> {
        for &successor in self.map.successors_of(block) {
            if !drawn.iter().any(|extent| extent.contains(&successor)) {
                let name = position(self.map, &self.names, successor).unwrap_or_else(|| successor.to_string());
                writeln!(out, "  \"{successor}\" [shape=ellipse, label=\"{}\"]", inert(&name))?;
            }
            let style = if successor == block.address + block.size.into() { " [style=dashed]" } else { "" };
            writeln!(out, "  \"{}\" -> \"{successor}\"{style}", block.address)?;
        }
        Ok(())
    }
}

/// Text for the inside of a quoted label, short enough to keep a box readable.
fn inert(text: &str) -> String {
    const LONGEST: usize = 80;
    let text = printable(text);
    let cut =
        text.char_indices().nth(LONGEST).map_or_else(|| text.to_string(), |(end, _)| format!("{}...", &text[..end]));
    cut.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
