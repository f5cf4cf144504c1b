//! The ad-hoc signature that a linker gives an arm64 file: a hash of each page. macOS kills a program whose page does
//! not match.

use anyhow::{Result, ensure};
use object::{LittleEndian as LE, macho};
use sha2::{Digest, Sha256};

use super::headers::load_commands;
use crate::format::FileOffset;

/// The bytes that make the signature right again.
pub(in crate::format) fn seal(data: &[u8]) -> Result<Vec<(FileOffset, Vec<u8>)>> {
    let mut patches = Vec::new();
    for command in load_commands(data)?.into_iter().filter(|command| command.cmd() == macho::LC_CODE_SIGNATURE) {
        for blob in command.data::<macho::LinkeditDataCommand<LE>>()?.code_signature(LE, data)?.blobs() {
            let Some(directory) = blob?.code_directory()? else { continue };
            let header = directory.header();
            ensure!(
                header.hash_type == macho::CS_HASHTYPE_SHA256 && (1..32).contains(&header.page_size),
                "its signature is of a kind that cannot be renewed; link with -no_adhoc_codesign, and sign it afterwards"
            );
            let signed = data.get(..directory.code_limit() as usize).unwrap_or(data);
            for (number, page) in (0..).zip(signed.chunks(1 << header.page_size)) {
                let stored = directory.code_hash(number)?;
                let hash = Sha256::digest(page);
                if *stored != hash[..] {
                    patches.push((FileOffset((stored.as_ptr().addr() - data.as_ptr().addr()) as u64), hash.to_vec()));
                }
            }
        }
    }
    Ok(patches)
}
