//! An array of the compact form. A record there is a template, which has a rule in place of its address, and a few
//! numbers in a stream of bits. The stream can be entered at every 64th record.
//!
//! ```text
//! u32 count of templates, the order of each column's code | templates | (u64 address, u32 bit) for each group | bits
//! ```

use crate::fields::Fields;

pub(crate) const GROUP_LENGTH: usize = 64;
const GROUP_ENTRY_SIZE: usize = 12;
const HEADER_SIZE: usize = 16;
const SPELLED_OUT: u8 = 1;

/// The kinds of number.
#[derive(Clone, Copy)]
enum Column {
    Template,
    Gap,
    Size,
    Target,
    Successor,
}

#[derive(Clone, Copy)]
pub(crate) struct PackedArray<'a> {
    pub start: Fields<'a>,
    pub count: usize,
    pub record_size: usize,
    /// Whether a record has a size after its address, rather than a target.
    pub has_sizes: bool,
    /// For the array of blocks, the array whose templates are the rules of successors.
    pub successors: Option<Fields<'a>>,
}

impl<'a> PackedArray<'a> {
    pub fn group_count(self) -> usize {
        self.count.div_ceil(GROUP_LENGTH)
    }

    /// The link-time address of a group's first record.
    pub fn group_address(self, group: usize) -> usize {
        self.group_entry(group).u64(0) as usize
    }

    pub fn enter(self, group: usize) -> Stream<'a> {
        Stream {
            array: self,
            bits: self.group_entry(self.group_count()).0,
            position: self.group_entry(group).u32(8) as usize,
            template: Fields(&[]),
            address: 0,
            end: self.group_address(group),
            last_target: self.group_address(group),
            successors_left: 0,
        }
    }

    /// A stream that has just read this record.
    pub fn at(self, index: usize) -> Stream<'a> {
        let mut stream = self.enter(index / GROUP_LENGTH);
        for _ in 0..=index % GROUP_LENGTH {
            stream.next_record();
        }
        stream
    }

    fn template(self, index: usize) -> Fields<'a> {
        self.start.skip(HEADER_SIZE + index * self.record_size)
    }

    fn group_entry(self, group: usize) -> Fields<'a> {
        self.template(self.start.u32(0) as usize).skip(group * GROUP_ENTRY_SIZE)
    }
}

/// Its addresses are link-time ones.
pub(crate) struct Stream<'a> {
    array: PackedArray<'a>,
    bits: &'a [u8],
    position: usize,
    /// These three are of the record that was read last. Only a block's or a function's end differs from its address.
    pub template: Fields<'a>,
    pub address: usize,
    pub end: usize,
    last_target: usize,
    successors_left: u32,
}

impl<'a> Stream<'a> {
    pub fn next_record(&mut self) {
        while self.successors_left > 0 {
            self.next_successor();
        }
        let index = self.number(Column::Template) as usize;
        self.template = self.array.template(index);
        self.address = self.end.wrapping_add(self.number(Column::Gap) as usize);
        self.end = self.address;
        if !self.array.has_sizes {
            return self.pass_target(self.template);
        }
        self.end = self.address.wrapping_add(self.number(Column::Size) as usize);
        let has_id = self.template.u8(6) != 0;
        if has_id {
            self.number(Column::Size);
        }
        if self.array.successors.is_some() {
            self.successors_left = self.template.u32(28);
        }
    }

    /// Reads a successor of the last block, and returns its rule.
    pub fn next_successor(&mut self) -> Fields<'a> {
        let index = self.number(Column::Successor) as usize;
        let rule = self.array.successors.unwrap_or(Fields(&[])).skip(HEADER_SIZE + 8 * index);
        self.pass_target(rule);
        self.successors_left = self.successors_left.saturating_sub(1);
        rule
    }

    /// The target of the record or the successor that was read last.
    ///
    /// # Safety
    ///
    /// The table must be that of a loaded module with this bias, since a rule may read the code.
    pub unsafe fn target(&self, rule: Fields, load_bias: usize) -> usize {
        if rule.u8(0) == SPELLED_OUT {
            return self.last_target;
        }
        let offset = rule.u8(1) as i8;
        let shift = u32::from(rule.u8(2));
        let bits = u32::from(rule.u8(3));
        let scale = rule.u8(4);
        let base = self.end.wrapping_add_signed((rule.u8(5) as i8).into());
        if bits == 0 {
            return base;
        }
        let code = self.end.wrapping_add(load_bias).wrapping_add_signed(offset.into()) as *const u8;
        let mut word = [0; 4];
        for (index, byte) in word.iter_mut().enumerate().take((shift + bits).div_ceil(8) as usize) {
            // SAFETY: ldmark read these very bytes of the module's code when it made the rule.
            *byte = unsafe { code.add(index).read_volatile() };
        }
        let field = (i32::from_le_bytes(word) << (32 - shift - bits)) >> (32 - bits);
        base.wrapping_add_signed((field as isize) << scale)
    }

    fn pass_target(&mut self, rule: Fields) {
        if rule.u8(0) == SPELLED_OUT {
            // 0, 1, 2, 3 stand for 0, -1, 1, -2.
            let folded = self.number(Column::Target);
            let distance = if folded & 1 == 0 { folded >> 1 } else { !(folded >> 1) };
            self.last_target = self.last_target.wrapping_add(distance as usize);
        }
    }

    fn number(&mut self, column: Column) -> u64 {
        let mut width = u32::from(self.array.start.u8(4 + column as usize));
        let mut zeros = 0;
        while self.bit() == 0 {
            zeros += 1;
        }
        let mut number = 0;
        if zeros > 0 {
            number = 1;
            width += zeros - 1;
        }
        for _ in 0..width {
            number = (number << 1) | self.bit();
        }
        number
    }

    /// Past the end it gives ones, which end any number.
    fn bit(&mut self) -> u64 {
        let byte = self.bits.get(self.position / 8).unwrap_or(&u8::MAX);
        let bit = (byte >> (self.position % 8)) & 1;
        self.position += 1;
        bit.into()
    }
}
