//! The input files of one link, each mapped once.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use elsa::sync::{FrozenMap, FrozenVec};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::format::{FileId, Mapping, slice_for};

const FILES_PER_TASK: usize = 64;
const NO_PANIC: &str = "nothing panics while it holds this lock";

/// Owns the bytes that inputs, marks and placements borrow.
pub struct InputFiles<'p> {
    /// What was read from the inputs that are pipes.
    piped: &'p [(PathBuf, Arc<[u8]>)],
    by_id: FrozenMap<FileId, Box<Mapping>>,
    /// Every path by which a file was asked for, in order.
    names: FrozenVec<Box<Path>>,
    /// What each of those paths led to.
    ids: Mutex<HashMap<PathBuf, FileId>>,
    /// The CPU whose part of a universal file is read.
    slice: OnceLock<Vec<u8>>,
    /// Each mapped file, as it was then.
    opened: FrozenVec<Box<(PathBuf, Revision)>>,
}

#[derive(Clone, Copy)]
pub struct InputFile<'f> {
    pub id: FileId,
    pub data: &'f [u8],
}

/// What changes when a file is written or replaced, but not when it gains or loses a hard link.
#[derive(PartialEq, Eq)]
struct Revision {
    id: FileId,
    size: u64,
    modified: (i64, i64),
}

impl Revision {
    fn of(file: &Metadata) -> Revision {
        Revision { id: FileId::from(file), size: file.size(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

impl<'p> InputFiles<'p> {
    pub fn new(piped: &'p [(PathBuf, Arc<[u8]>)]) -> InputFiles<'p> {
        survive_truncation();
        InputFiles {
            piped,
            by_id: FrozenMap::new(),
            names: FrozenVec::new(),
            ids: Mutex::default(),
            slice: OnceLock::new(),
            opened: FrozenVec::new(),
        }
    }

    /// From now on, a universal file is taken for its part that `-arch NAME` picks.
    pub fn choose_slice(&self, name: &[u8]) {
        self.slice.get_or_init(|| name.to_vec());
    }

    pub fn open(&self, path: &Path) -> Result<InputFile<'_>> {
        let file = self.open_whole(path)?;
        Ok(InputFile { data: self.slice.get().map_or(file.data, |name| slice_for(file.data, name)), ..file })
    }

    fn open_whole(&self, path: &Path) -> Result<InputFile<'_>> {
        let metadata = path.metadata().with_context(|| path.display().to_string())?;
        let id = FileId::from(&metadata);
        self.names.push(path.into());
        self.ids.lock().expect(NO_PANIC).insert(path.to_owned(), id);
        if let Some((_, data)) = self.piped.iter().find(|(pipe, _)| pipe == path) {
            return Ok(InputFile { id, data });
        }
        Ok(InputFile { id, data: self.map_once(path, &metadata)? })
    }

    fn map_once(&self, path: &Path, metadata: &Metadata) -> Result<&[u8]> {
        let id = FileId::from(metadata);
        if let Some(data) = self.by_id.get(&id) {
            return Ok(data);
        }
        let data = self.by_id.insert(id, Box::new(Mapping::open_known(path, metadata)?));
        self.opened.push(Box::new((path.to_owned(), Revision::of(metadata))));
        Ok(data)
    }

    /// Maps files from every core, for a caller that must open them in order while the linker waits. With the parallel
    /// [`InputFiles::check_unchanged`], that cuts what ldmark adds to the benchmark `windows/mingw-lld` from 16% to 13%.
    pub fn prepare(&self, paths: &[&Path]) {
        paths.par_iter().with_min_len(FILES_PER_TASK).for_each(|path| {
            let data = path.metadata().ok().and_then(|metadata| self.map_once(path, &metadata).ok());
            // Reading a byte takes the first page fault here too.
            std::hint::black_box(data.and_then(<[u8]>::first).copied());
        });
    }

    /// As [`FileId::of`], but a path that was opened is not looked up again. If it leads elsewhere by now,
    /// [`InputFiles::check_unchanged`] says so.
    pub fn id_of(&self, path: &Path) -> Option<FileId> {
        let known = self.ids.lock().expect(NO_PANIC).get(path).copied();
        known.or_else(|| FileId::of(path))
    }

    /// Every path by which a file was asked for.
    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.names.iter()
    }

    /// Fails if an input has changed since we opened it: we may then have read other bytes than the linker did.
    /// A link may overwrite one of its own inputs with its `output`.
    pub fn check_unchanged(&self, output: &Path) -> Result<()> {
        let output = FileId::of(output);
        let opened: Vec<_> = self.opened.iter().collect();
        let changed = opened.par_iter().with_min_len(FILES_PER_TASK).find_first(|(path, opened)| {
            // A file that was removed stays whole for as long as it is mapped.
            path.metadata().is_ok_and(|now| Revision::of(&now) != *opened && Some(FileId::from(&now)) != output)
        });
        if let Some((path, _)) = changed {
            bail!("{} changed during the link; link again", path.display());
        }
        ensure!(!WAS_TRUNCATED.load(Relaxed), "a file was truncated during the link; link again");
        Ok(())
    }
}

/// Set by the signal handler, which has nowhere else to report to.
static WAS_TRUNCATED: AtomicBool = AtomicBool::new(false);

/// Reading a mapped file past its new end raises SIGBUS. The handler puts a page of zeros there instead, so that the
/// work goes on to where [`InputFiles::check_unchanged`] refuses it by name.
fn survive_truncation() {
    extern "C" fn on_bus_error(_: libc::c_int, cause: *mut libc::siginfo_t, _: *mut libc::c_void) {
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
        WAS_TRUNCATED.store(true, Relaxed);
        let size = rustix::param::page_size();
        // SAFETY: the kernel passes a valid cause. The page that is replaced has lost its contents already.
        unsafe {
            let page = (*cause).si_addr().map_addr(|address| address & !(size - 1));
            let is_past_the_end = (*cause).si_code == libc::BUS_ADRERR;
            if !is_past_the_end
                || mmap_anonymous(page, size, ProtFlags::READ, MapFlags::PRIVATE | MapFlags::FIXED).is_err()
            {
                libc::signal(libc::SIGBUS, libc::SIG_DFL);
                libc::raise(libc::SIGBUS);
            }
        }
    }
    // SAFETY: a zeroed `sigaction` is valid, and the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}
