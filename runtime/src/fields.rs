//! Numbers in the table's bytes.

/// The bytes from a record's start. Fields are little-endian on every CPU, and read as zero past the table's end.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub fn skip(self, offset: usize) -> Self {
        Fields(self.0.get(offset..).unwrap_or_default())
    }

    pub fn u8(self, offset: usize) -> u8 {
        u8::from_le_bytes(self.bytes(offset))
    }

    pub fn u16(self, offset: usize) -> u16 {
        u16::from_le_bytes(self.bytes(offset))
    }

    pub fn u32(self, offset: usize) -> u32 {
        u32::from_le_bytes(self.bytes(offset))
    }

    pub fn u64(self, offset: usize) -> u64 {
        u64::from_le_bytes(self.bytes(offset))
    }

    fn bytes<const SIZE: usize>(self, offset: usize) -> [u8; SIZE] {
        self.skip(offset).0.first_chunk().copied().unwrap_or([0; SIZE])
    }
}
