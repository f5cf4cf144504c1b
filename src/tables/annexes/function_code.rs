//! The instructions and the fixups of one function of a linked file.

use std::ops::Range;

use crate::arch::{self, Code, Decoder, Instruction, InstructionSet};
use crate::format::{Address, Image};
use crate::map::{Document, Fixup, Function};

/// The instructions between the pieces of data in `range`.
pub fn instructions_in(map: &Document, image: &Image, range: &Range<Address>) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    let Some(decoder) = arch::of(&image.file).decoder() else { return instructions };
    let is_thumb = map.function_at(range.start).is_some_and(|function| function.has(Function::THUMB));
    let set = if is_thumb { InstructionSet::Alternate } else { InstructionSet::Main };
    let code = Code::new(image.bytes_from(range.start).unwrap_or_default(), range.start).in_set(set);
    let mut start = range.start;
    let later = &map.data[map.data.partition_point(|data| data.address < range.start)..];
    for data in later.iter().take_while(|data| data.address < range.end) {
        decoder.decode(code.slice(&(start..data.address)), &mut instructions);
        start = range.end.min(data.address + data.size);
    }
    decoder.decode(code.slice(&(start..range.end)), &mut instructions);
    instructions
}

/// One function, with all its parts.
pub struct FunctionCode<'f> {
    pub map: &'f Document<'f>,
    image: &'f Image<'f>,
    pub decoder: &'f dyn Decoder,
    pub entry: Address,
    /// These two are sorted.
    pub instructions: Vec<Instruction>,
    pub fixups: Vec<&'f Fixup>,
}

impl<'f> FunctionCode<'f> {
    /// The first of the `parts` starts with the entry. `None` for a CPU that ldmark cannot decode.
    pub fn new(map: &'f Document, image: &'f Image, mut parts: Vec<Range<Address>>) -> Option<FunctionCode<'f>> {
        let entry = parts.first()?.start;
        parts.sort_by_key(|part| part.start);
        Some(FunctionCode {
            map,
            image,
            decoder: arch::of(&image.file).decoder()?,
            entry,
            instructions: parts.iter().flat_map(|part| instructions_in(map, image, part)).collect(),
            fixups: parts.iter().flat_map(|part| map.fixups_in(part.clone())).collect(),
        })
    }

    pub fn index_over(&self, address: Address) -> Option<usize> {
        let index = self.instructions.partition_point(|instruction| instruction.end() <= address);
        (self.instructions.get(index)?.address <= address).then_some(index)
    }

    pub fn code_of(&self, index: usize) -> Code<'f> {
        let instruction = &self.instructions[index];
        Code::new(self.image.bytes_from(instruction.address).unwrap_or_default(), instruction.address).of(instruction)
    }
}
