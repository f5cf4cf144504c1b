//! The map beside the program. Only a map of ours is ever removed or replaced, and nobody sees half of one.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::describe::Description;
use super::options::{Options, SidecarPath};
use super::parallel_write;
use super::report::Report;
use crate::format::{Address, FileId, Mapping};
use crate::linker::{Arguments, RemoveOnDrop};
use crate::map::{Chunks, Document, Format, binary, json, store};

pub(super) struct Sidecar {
    /// Absent if the user wants none.
    path: Option<PathBuf>,
    /// The default path would be longer than the file system allows.
    has_no_name: bool,
    format: Format,
    store: Option<PathBuf>,
    /// Maps of the program that the link is about to replace.
    old_maps: Vec<PathBuf>,
}

impl Sidecar {
    /// Before the link: refuses a path that cannot work.
    pub fn plan(options: &Options, arguments: &Arguments) -> Result<Sidecar> {
        let output = arguments.output();
        let mut old_maps = Format::ALL.map(|format| format.beside(&output)).to_vec();
        let beside = options.format.beside(&output);
        let has_no_name = matches!(options.sidecar, SidecarPath::Beside) && is_too_long(&beside);
        let path = match &options.sidecar {
            SidecarPath::None => None,
            SidecarPath::Beside if has_no_name => None,
            SidecarPath::Beside => Some(beside),
            SidecarPath::At(path) => {
                check_chosen_path(path, arguments).with_context(|| path.display().to_string())?;
                old_maps.push(behind_symbolic_link(path));
                Some(path.clone())
            }
        };
        old_maps.retain(|path| is_our_map(path));
        if let Some(store) = &options.store {
            fs::create_dir_all(store).with_context(|| format!("{}: cannot make the store", store.display()))?;
        }
        Ok(Sidecar { path, has_no_name, format: options.format, store: options.store.clone(), old_maps })
    }

    pub fn warn_if_nameless(&self, report: &mut Report) {
        if self.has_no_name {
            let suffix = self.format.suffix();
            report.warn(format_args!(
                "the name is too long to take `{suffix}`, so there is no sidecar; name one with `map`"
            ));
        }
    }

    pub fn old_maps(&self) -> &[PathBuf] {
        &self.old_maps
    }

    /// Once the linker has replaced the program that they describe. They are returned open: the kernel frees a file's
    /// pages when it is closed, which is best done just as the new map needs them.
    pub fn remove_old_maps(&self) -> Result<Vec<File>> {
        let mut removed = Vec::new();
        // The link itself may have written another file there.
        for path in self.old_maps.iter().filter(|path| is_our_map(path)) {
            removed.extend(File::open(path));
            if let Err(error) = fs::remove_file(path)
                && error.kind() != ErrorKind::NotFound
            {
                bail!("{}: cannot remove the old map: {error}", path.display());
            }
        }
        Ok(removed)
    }

    /// `opened` are the files that the linker read.
    pub fn write(&self, description: &mut Description, opened: &[PathBuf]) -> Result<()> {
        if let Some(store) = &self.store {
            let path = store::path_for(store, &description.document);
            file_in_store(&path, description).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let Some(path) = &self.path else { return Ok(()) };
        self.write_to(path, description, opened).with_context(|| format!("cannot write {}", path.display()))
    }

    fn write_to(&self, path: &Path, description: &mut Description, opened: &[PathBuf]) -> Result<()> {
        // A device or a pipe cannot be replaced.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            let file = File::options().write(true).open(path)?;
            return self.format.write(&mut description.document, &mut description.chunks, &file);
        }
        if let Some(existing) = FileId::of(path) {
            ensure!(!opened.iter().any(|input| FileId::of(input) == Some(existing)), IS_IN_USE);
            ensure!(may_replace(path), IS_NOT_OURS);
        }
        replace(&behind_symbolic_link(path), self.format, description)
    }
}

fn is_too_long(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::InvalidFilename)
}

fn file_in_store(path: &Path, description: &mut Description) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    replace(path, store::FORMAT, description)
}

/// A rename is atomic, so parallel links and queries need no lock.
fn replace(path: &Path, format: Format, description: &mut Description) -> Result<()> {
    let (draft, file) = RemoveOnDrop::file_beside(path)?;
    write_map(&file, format, &mut description.document, &mut description.chunks)?;
    Ok(fs::rename(draft.path(), path)?)
}

/// Fills a new file.
pub fn write_map(file: &File, format: Format, document: &mut Document, chunks: &mut Chunks) -> Result<()> {
    if format != Format::Binary || !was_written_in_parallel(document, chunks, file)? {
        format.write(document, chunks, file)?;
    }
    Ok(())
}

fn was_written_in_parallel(document: &Document, chunks: &Chunks, file: &File) -> Result<bool> {
    let layout = binary::Layout::with_chunks(document, chunks, Address(0))?;
    Ok(layout.size() >= parallel_write::WORTH_IT && parallel_write::write(&layout, file).is_ok())
}

const IS_IN_USE: &str = "the map would overwrite a file that the link reads or writes; name another with `map`";
const IS_NOT_OURS: &str = "the map would overwrite a file that is not a map; remove it, or name another with `map`";

fn check_chosen_path(path: &Path, arguments: &Arguments) -> Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    ensure!(folder.is_dir(), "cannot write the map, as there is no folder {}", folder.display());
    ensure!(!is_too_long(path), "cannot write the map, as this name is too long");
    ensure!(!path.is_dir(), "cannot write the map, as this is a folder");
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Ok(());
    }
    let target = behind_symbolic_link(path);
    let values = arguments.items.iter().filter(|item| item.value.is_some()).map(|item| arguments.locate(item.path()));
    for named in values.chain([arguments.output()]) {
        ensure!(!is_same_place(&named, path) && !is_same_place(&named, &target), IS_IN_USE);
    }
    ensure!(may_replace(path), IS_NOT_OURS);
    Ok(())
}

/// Whether two paths, which need not exist, name one entry of one folder.
fn is_same_place(left: &Path, right: &Path) -> bool {
    left.file_name() == right.file_name()
        && FileId::of(&left.with_file_name(".")) == FileId::of(&right.with_file_name("."))
}

/// A symbolic link stays, and the file that it names is replaced.
fn behind_symbolic_link(path: &Path) -> PathBuf {
    match path.read_link() {
        Ok(target) => path.with_file_name("").join(target),
        Err(_) => path.to_owned(),
    }
}

/// `mktemp` and build systems make an empty file to be filled.
pub fn may_replace(path: &Path) -> bool {
    path.metadata().ok().is_none_or(|metadata| metadata.len() == 0) || is_our_map(path)
}

pub fn is_our_map(path: &Path) -> bool {
    let Ok(contents) = Mapping::open(path) else { return false };
    if contents.starts_with(&binary::MAGIC) || contents.starts_with(br#"{"format":"ldmark""#) {
        return true;
    }
    // The user may have run it through a formatter, which can also sort its keys.
    json::parse(&contents).is_ok()
}
