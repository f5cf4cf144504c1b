//! What must not outlive ldmark when a signal ends it: the child process, temporary files, and an unfinished output.
//!
//! A signal belongs to the whole process, so this is one global list. A thread waits for the signal, and takes the
//! list's lock before it acts, which keeps it from interrupting a step that holds the lock.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

use super::stamp::FileStamp;

pub(super) struct Leftovers {
    /// Not yet reaped, so that its id is still its own.
    pub child: Option<Pid>,
    pub temporary_paths: Vec<PathBuf>,
    output: Option<WatchedOutput>,
}

static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers { child: None, temporary_paths: Vec::new(), output: None });

pub(super) fn leftovers() -> MutexGuard<'static, Leftovers> {
    static WATCH: Once = Once::new();
    WATCH.call_once(watch_signals);
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `steps` whole or not at all, whatever signal comes. They must make no temporary file, and drop none.
pub fn without_interruption<T>(steps: impl FnOnce() -> T) -> T {
    let _lock = leftovers();
    steps()
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: a zeroed `sigaction` is valid, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn watch_signals() {
    // A signal that `nohup` ignores stays ignored. Catching SIGXFSZ turns a file-size limit into a write error.
    let watched = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ].into_iter().filter(|signal| !is_ignored(*signal));
    let Ok(mut signals) = signal_hook::iterator::Signals::new(watched) else { return };
    let _ = std::thread::Builder::new().spawn(move || {
        let Some(signal) = signals.forever().find(|signal| *signal != SIGXFSZ) else { return };
        let leftovers = leftovers();
        if let Some(child) = leftovers.child
            && let Some(signal) = Signal::from_named_raw(signal)
        {
            let _ = rustix::process::kill_process(child, signal);
            wait_without_reaping(child);
        }
        leftovers.die(signal)
    });
}

pub(super) fn wait_without_reaping(child: Pid) {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(child), options));
}

/// Ends the child, and removes what a signal would. This is called from inside the allocator, perhaps by a thread that
/// holds the list's lock, so it does not wait for that.
pub fn abandon_link() {
    let Ok(leftovers) = LEFTOVERS.try_lock() else { return };
    if let Some(child) = leftovers.child {
        let _ = rustix::process::kill_process(child, Signal::TERM);
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(child), WaitIdOptions::EXITED));
    }
    leftovers.remove_files();
}

impl Leftovers {
    fn remove_files(&self) {
        if let Some(output) = &self.output {
            output.remove_if_written();
        }
        for path in &self.temporary_paths {
            remove(path);
        }
    }

    pub fn die(&self, signal: i32) -> ! {
        self.remove_files();
        // Our own core dump would replace that of a crashed linker.
        let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        // SAFETY: the calls take no pointers.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        std::process::exit(128 + signal)
    }
}

pub(super) fn remove(file_or_folder: &Path) {
    if std::fs::remove_file(file_or_folder).is_err() {
        let _ = std::fs::remove_dir_all(file_or_folder);
    }
}

#[derive(Clone)]
struct WatchedOutput {
    path: PathBuf,
    before_the_link: Option<FileStamp>,
    old_maps: Vec<PathBuf>,
}

impl WatchedOutput {
    fn has_changed(&self) -> bool {
        FileStamp::of(&self.path) != self.before_the_link
    }

    fn remove_if_written(&self) {
        if self.has_changed() {
            for path in self.old_maps.iter().chain([&self.path]) {
                let _ = std::fs::remove_file(path);
            }
        }
    }
}

/// The output of a link that is under way. A program without its map must not pass for finished, so if the linker has
/// written it, it is removed when this is dropped or a signal arrives. An old program that the linker has not touched
/// stays, with its maps.
pub struct UnfinishedOutput(WatchedOutput);

impl UnfinishedOutput {
    pub fn watch(path: &Path, old_maps: Vec<PathBuf>) -> UnfinishedOutput {
        let output = WatchedOutput { path: path.to_owned(), before_the_link: FileStamp::of(path), old_maps };
        leftovers().output = Some(output.clone());
        UnfinishedOutput(output)
    }

    /// Whether the linker has written or removed it.
    pub fn has_changed(&self) -> bool {
        self.0.has_changed()
    }

    pub fn keep(self) {
        leftovers().output = None;
    }
}

impl Drop for UnfinishedOutput {
    fn drop(&mut self) {
        if let Some(output) = leftovers().output.take() {
            output.remove_if_written();
        }
    }
}
