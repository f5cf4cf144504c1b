//! The objects and bitcode in a link's files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use object::Endianness;
use rayon::prelude::*;

use super::files::{InputFile, InputFiles};
use super::input::{Input, Linkage, Membership, Provenance};
use super::names;
use crate::format::archive::{self, MemberContents};
use crate::format::{self, Binary, FileFormat, FileId, Heading, is_bitcode};

/// An object, a bitcode file or an archive that the linker is given.
pub struct NamedFile<'f> {
    pub path: PathBuf,
    pub file: InputFile<'f>,
    pub linkage: Linkage,
    pub provenance: Provenance,
}

#[derive(Clone)]
pub struct Bitcode<'f> {
    pub data: &'f [u8],
    pub linkage: Linkage,
    /// The file that holds its bytes.
    pub(super) file: FileId,
    /// The file that the linker was given: this one, or its archive.
    pub container: FileId,
    pub path: Arc<Path>,
    pub member_name: Option<&'f [u8]>,
}

#[derive(Clone)]
pub struct Archive<'f> {
    pub path: PathBuf,
    pub file: InputFile<'f>,
}

#[derive(Clone, Default)]
pub struct Inputs<'f> {
    /// In command-line order, as far as that is known.
    pub objects: Vec<Input<'f>>,
    pub bitcode: Vec<Bitcode<'f>>,
    /// The files that hold no code, such as linker scripts.
    pub texts: Vec<&'f [u8]>,
    /// The linker read the files in the order that was predicted.
    pub is_order_confirmed: bool,
    /// The command line names a library that we could not find.
    pub lacks_a_library: bool,
    /// Why the list may be incomplete, each with the file that it is about.
    pub problems: Vec<(PathBuf, String)>,
    pub archives: Vec<Archive<'f>>,
    /// Every file that has been looked at, whether or not it gave an object.
    pub examined: HashSet<FileId>,
}

/// What an object must have in common with the output for a linker to use it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Machine {
    format: FileFormat,
    pointer_size: u8,
    endian: Endianness,
    family: format::Machine,
}

impl Machine {
    pub fn of(file: &[u8]) -> Option<Machine> {
        let Heading { format, machine, pointer_size, endian, .. } = Binary::identify(file)?;
        Some(Machine { format, pointer_size, endian, family: crate::arch::family_of(machine) })
    }
}

/// What one named file holds.
#[derive(Default)]
struct Unpacked<'f> {
    inputs: Vec<Input<'f>>,
    archives: Vec<Archive<'f>>,
    problems: Vec<(PathBuf, String)>,
}

impl<'f> Inputs<'f> {
    pub fn add(&mut self, named: &[NamedFile<'f>], files: &'f InputFiles) {
        let unpacked: Vec<Unpacked> = named.par_iter().map(|named| unpack(named, files)).collect();
        for (named, unpacked) in named.iter().zip(unpacked) {
            self.problems.extend(unpacked.problems);
            self.examined.extend(unpacked.archives.iter().map(|archive| archive.file.id));
            self.archives.extend(unpacked.archives);
            for input in unpacked.inputs {
                if input.file != named.file.id {
                    self.examined.insert(input.file);
                }
                if is_bitcode(input.data) {
                    self.bitcode.push(Bitcode {
                        data: input.data,
                        linkage: input.linkage,
                        file: input.file,
                        container: named.file.id,
                        path: input.path,
                        member_name: input.member.map(|member| member.name),
                    });
                } else {
                    self.objects.push(input);
                }
            }
        }
    }

    /// For another link, which will make them again.
    pub fn forget_generated(&mut self) {
        self.objects.retain(|input| input.provenance != Provenance::Generated);
    }

    /// Adds the objects that link-time optimisation made.
    pub fn add_generated(&mut self, paths: &[(PathBuf, Linkage)], files: &'f InputFiles) {
        let mut generated = Vec::new();
        for (path, linkage) in paths {
            // Another link may prune a shared cache at any time.
            let Ok(file) = files.open(path) else { continue };
            self.examined.insert(file.id);
            if Binary::is_object(file.data) {
                generated.push(Input {
                    name: names::after_source(file.data),
                    path: path.as_path().into(),
                    data: file.data,
                    file: file.id,
                    member: None,
                    linkage: *linkage,
                    provenance: Provenance::Generated,
                });
            }
        }
        // Their files have random names, and the map must not depend on those.
        generated.sort_by(|left, right| (&left.name, left.data).cmp(&(&right.name, right.data)));
        self.objects.extend(generated);
    }
}

fn unpack<'f>(named: &NamedFile<'f>, files: &'f InputFiles) -> Unpacked<'f> {
    let mut unpacked = Unpacked::default();
    if archive::is_archive(named.file.data) {
        unpacked.add_members(named, &named.path, named.file, files);
    } else {
        unpacked.inputs.push(Input {
            name: names::of_object(&named.path, named.file.data),
            path: named.path.as_path().into(),
            data: named.file.data,
            file: named.file.id,
            member: None,
            linkage: named.linkage,
            provenance: named.provenance,
        });
    }
    unpacked
}

impl<'f> Unpacked<'f> {
    fn add_members(&mut self, named: &NamedFile, path: &Path, archive: InputFile<'f>, files: &'f InputFiles) {
        // A thin archive names a nested one once for each of its members, and could name itself.
        if self.archives.iter().any(|known| known.file.id == archive.id) {
            return;
        }
        self.archives.push(Archive { path: path.to_owned(), file: archive });
        let shared_path = Arc::from(path);
        let archive_name = names::of_archive(path);
        for member in archive::members(path, archive.data) {
            let member = match member {
                Ok(member) => member,
                Err(error) => {
                    self.problems.push((path.to_owned(), format!("{error:#}")));
                    continue;
                }
            };
            let (file, offset) = match member.contents {
                MemberContents::Inside(range) => {
                    (InputFile { id: archive.id, data: &archive.data[range.clone()] }, Some(range.start))
                }
                MemberContents::Outside(outside) => {
                    // The linker cannot read it either, so a link that succeeds has no use for it.
                    let Ok(file) = files.open(&outside) else { continue };
                    if archive::is_archive(file.data) {
                        self.add_members(named, &outside, file, files);
                    }
                    (file, None)
                }
            };
            if Binary::is_object(file.data) || is_bitcode(file.data) {
                self.inputs.push(Input {
                    name: [&archive_name[..], b"(", member.name, b")"].concat(),
                    path: Arc::clone(&shared_path),
                    data: file.data,
                    file: file.id,
                    member: Some(Membership {
                        archive: archive.id,
                        outermost_archive: named.file.id,
                        name: member.name,
                        offset,
                        in_numbered_copy: None,
                    }),
                    linkage: named.linkage,
                    provenance: named.provenance,
                });
            }
        }
    }
}
