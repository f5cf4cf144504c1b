//! The checksum of a PE file. Windows checks it for drivers and for some system libraries.

use object::pe;

use crate::format::FileOffset;

/// The bytes that make the checksum right again. lld writes none, which is a zero, and that stays.
pub(in crate::format) fn seal(data: &[u8]) -> Vec<(FileOffset, Vec<u8>)> {
    let Ok(dos) = pe::ImageDosHeader::parse(data) else { return Vec::new() };
    let field =
        dos.nt_headers_offset() as usize + std::mem::offset_of!(pe::ImageNtHeaders64, optional_header.check_sum);
    if data.get(field..field + 4).is_none_or(|stored| stored == [0; 4]) {
        return Vec::new();
    }
    // The file's 16-bit words are added with the carry wrapped around, leaving out the field itself.
    let mut sum = 0;
    for word in data[..field].chunks(2).chain(data[field + 4..].chunks(2)) {
        sum += u32::from(word[0]) | u32::from(word.get(1).copied().unwrap_or(0)) << 8;
        sum = (sum & 0xffff) + (sum >> 16);
    }
    vec![(FileOffset(field as u64), sum.wrapping_add(data.len() as u32).to_le_bytes().to_vec())]
}
