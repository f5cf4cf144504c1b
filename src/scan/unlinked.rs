//! The objects in a file that has not been linked: the file itself, or the members of an archive.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::format::archive::{self, MemberContents};
use crate::format::{Binary, FileKind, Mapping, is_bitcode};
use crate::inputs::Object;
use crate::map::readable;

pub fn is_unlinked(contents: &[u8]) -> bool {
    Binary::is_object(contents) || is_bitcode(contents) || archive::is_archive(contents)
}

enum MemberBytes {
    Inside(Range<usize>),
    /// A thin archive only names its members' files.
    Outside(Mapping),
}

pub struct ObjectFile<'p> {
    path: &'p Path,
    contents: Mapping,
    /// Each with its name in the archive, if the file is one.
    members: Vec<(Option<Vec<u8>>, MemberBytes)>,
}

pub struct NamedObject<'a> {
    /// As a map names it: `main.o`, or `libx.a(x.o)`.
    pub name: Vec<u8>,
    pub member: Option<&'a [u8]>,
    pub object: Object<'a>,
}

impl<'p> ObjectFile<'p> {
    pub fn open(path: &'p Path) -> Result<ObjectFile<'p>> {
        let contents = Mapping::open(path)?;
        let mut members = Vec::new();
        if archive::is_archive(&contents) {
            for member in archive::members(path, &contents) {
                let member = member.with_context(|| path.display().to_string())?;
                let bytes = match member.contents {
                    MemberContents::Inside(range) => MemberBytes::Inside(range),
                    MemberContents::Outside(path) => MemberBytes::Outside(Mapping::open(&path)?),
                };
                members.push((Some(member.name.to_vec()), bytes));
            }
        } else {
            members.push((None, MemberBytes::Inside(0..contents.len())));
        }
        Ok(ObjectFile { path, contents, members })
    }

    pub fn objects(&self) -> Result<Vec<NamedObject<'_>>> {
        let mut objects = Vec::new();
        for (member, bytes) in &self.members {
            let bytes = match bytes {
                MemberBytes::Inside(range) => &self.contents[range.clone()],
                MemberBytes::Outside(file) => &file[..],
            };
            // An archive may hold other things too, as a Rust library holds its metadata.
            if !Binary::is_known(bytes) && !is_bitcode(bytes) {
                continue;
            }
            let mut name = self.path.as_os_str().as_bytes().to_vec();
            if let Some(member) = member {
                name.extend([b"(", &member[..], b")"].concat());
            }
            let object = parse(bytes).with_context(|| readable(&name).into_owned())?;
            objects.push(NamedObject { name, member: member.as_deref(), object });
        }
        Ok(objects)
    }
}

fn parse(bytes: &[u8]) -> Result<Object<'_>> {
    ensure!(!is_bitcode(bytes), "LLVM bitcode has no machine code yet; name the linked file");
    let file = Binary::parse(bytes)?;
    ensure!(file.kind() == FileKind::Object, "not a relocatable object");
    let is_slim = file.symbols().any(|(_, symbol)| file.is_named(&symbol, b"__gnu_lto_slim"));
    ensure!(!is_slim, "an object for gcc's link-time optimisation has no machine code yet; name the linked file");
    Object::new(file)
}
