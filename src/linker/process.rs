//! Child processes and temporary files, neither of which may outlive ldmark, however it ends.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};

struct Leftovers {
    child: Option<u32>,
    paths: Vec<PathBuf>,
}

static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers { child: None, paths: Vec::new() });

/// Holding the lock keeps the signal thread from cleaning up halfway through a step.
fn leftovers() -> MutexGuard<'static, Leftovers> {
    static WATCH: Once = Once::new();
    WATCH.call_once(watch_signals);
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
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
        if let Some(child) = leftovers.child {
            // SAFETY: the child is not reaped while it is registered, so its id is still its own.
            unsafe { libc::kill(child as libc::pid_t, signal) };
            wait_without_reaping(child);
        }
        die(signal, &leftovers)
    });
}

fn wait_without_reaping(child: u32) {
    // SAFETY: a zeroed `siginfo_t` is valid, and it outlives the call.
    let wait = || unsafe { libc::waitid(libc::P_PID, child, &mut std::mem::zeroed(), libc::WEXITED | libc::WNOWAIT) };
    while wait() != 0 && std::io::Error::last_os_error().kind() == std::io::ErrorKind::Interrupted {}
}

fn die(signal: i32, leftovers: &Leftovers) -> ! {
    leftovers.paths.iter().for_each(|path| remove(path));
    // SAFETY: plain system calls with valid arguments. The core limit keeps a crashed linker's dump from being
    // replaced.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}

/// Ends this process the way that a child ended.
pub fn end_like(status: ExitStatus) -> ! {
    match status.signal() {
        Some(signal) => die(signal, &leftovers()),
        None => {
            let _ = std::io::stdout().flush();
            // SAFETY: nothing is left to do. `exit` would have the allocator tidy memory that is about to go anyway.
            unsafe { libc::_exit(status.code().unwrap_or(1)) }
        }
    }
}

fn remove(path: &Path) {
    let _ = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
}

/// A child that has not been reaped.
#[derive(Clone, Copy)]
pub struct Running(u32);

impl Running {
    pub fn has_ended(self) -> bool {
        // SAFETY: a zeroed `siginfo_t` is valid, and its process id stays 0 unless the child has ended.
        unsafe {
            let mut state: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.0, &mut state, libc::WEXITED | libc::WNOWAIT | libc::WNOHANG) != 0
                || state.si_pid() != 0
        }
    }
}

/// Runs `command`, and `meanwhile` while it runs.
pub fn run_beside<T>(command: &mut Command, meanwhile: impl FnOnce(Running) -> T) -> Result<(ExitStatus, T)> {
    // SAFETY: `prctl` is safe between fork and exec. It ends the child if we are killed outright.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    let mut child = {
        let mut leftovers = leftovers();
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        leftovers.child = Some(child.id());
        child
    };
    let result = meanwhile(Running(child.id()));
    wait_without_reaping(child.id());
    leftovers().child = None;
    Ok((child.wait()?, result))
}

/// Does optional work on a thread that gives way to the linker. It keeps a tenth of a busy core, since we wait for it.
pub fn in_idle_time(work: impl FnOnce() + Send) {
    let politely = || {
        // SAFETY: the call takes no pointers. On Linux it changes this thread alone.
        unsafe { libc::nice(10) };
        work();
    };
    std::thread::scope(|scope| _ = std::thread::Builder::new().spawn_scoped(scope, politely));
}

/// A file or folder that is removed when this is dropped, or when a signal ends the process.
pub struct Doomed(PathBuf);

impl Doomed {
    pub fn new(path: &Path) -> Doomed {
        leftovers().paths.push(path.to_owned());
        Doomed(path.to_owned())
    }

    /// An empty file beside `neighbour`, which can later be renamed over it.
    pub fn beside(neighbour: &Path) -> std::io::Result<(Doomed, std::fs::File)> {
        Doomed::named_in(neighbour.parent().unwrap_or(neighbour), ".ldmark-", 8)
    }

    /// An empty file in `folder` whose name is `prefix` and `random` more bytes.
    pub fn named_in(folder: &Path, prefix: &str, random: usize) -> std::io::Result<(Doomed, std::fs::File)> {
        let mut leftovers = leftovers();
        let create = |path: &Path| std::fs::File::create_new(path);
        let made = tempfile::Builder::new().prefix(prefix).rand_bytes(random).make_in(folder, create)?;
        let (file, path) = made.keep().map_err(|failure| failure.error)?;
        let path = folder.join(path.file_name().unwrap_or_default());
        leftovers.paths.push(path.clone());
        Ok((Doomed(path), file))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn spare(self) {
        leftovers().paths.retain(|path| *path != self.0);
    }
}

impl Drop for Doomed {
    fn drop(&mut self) {
        let mut leftovers = leftovers();
        if let Some(position) = leftovers.paths.iter().position(|path| *path == self.0) {
            remove(&leftovers.paths.remove(position));
        }
    }
}

fn can_create_in(folder: &Path) -> bool {
    // SAFETY: the string ends in a zero, and outlives the call.
    let is_allowed = |path: CString| unsafe { libc::access(path.as_ptr(), libc::W_OK | libc::X_OK) == 0 };
    folder.is_dir() && CString::new(folder.as_os_str().as_bytes()).is_ok_and(is_allowed)
}

/// A private folder, made on first use.
#[derive(Default)]
pub struct Scratch {
    root: OnceCell<Doomed>,
    made: Cell<u32>,
    promised: RefCell<Vec<Doomed>>,
}

impl Scratch {
    pub fn is_unused(&self) -> bool {
        self.root.get().is_none() && self.promised.borrow().is_empty()
    }

    /// A path in the folder that nothing has yet.
    pub fn new_path(&self, suffix: &str) -> Result<PathBuf> {
        let root = match self.root.get() {
            Some(root) => root,
            None => {
                let mut leftovers = leftovers();
                // Like gcc, fall back when TMPDIR is no good.
                let made = tempfile::tempdir().or_else(|error| tempfile::tempdir_in("/tmp").map_err(|_| error));
                let folder = made.context("cannot make a temporary folder")?.keep();
                leftovers.paths.push(folder.clone());
                self.root.get_or_init(|| Doomed(folder))
            }
        };
        Ok(root.path().join(format!("{}{suffix}", self.made.replace(self.made.get() + 1))))
    }

    pub fn new_folder(&self) -> Result<PathBuf> {
        let folder = self.new_path("")?;
        std::fs::create_dir(&folder).with_context(|| folder.display().to_string())?;
        Ok(folder)
    }

    /// A secret name for a folder that a child may make. Making and removing one would slow every small link.
    pub fn promise_folder(&self) -> Result<PathBuf> {
        let parent = [std::env::temp_dir(), "/tmp".into()].into_iter().find(|folder| can_create_in(folder));
        let parent = parent.context("cannot make a temporary folder")?;
        // The standard hasher's keys come from the kernel.
        let folder = parent.join(format!(".ldmark-{:016x}", RandomState::new().hash_one(0)));
        self.promised.borrow_mut().push(Doomed::new(&folder));
        Ok(folder)
    }

    pub fn new_file(&self, suffix: &str, contents: &[u8]) -> Result<PathBuf> {
        let file = self.new_path(suffix)?;
        std::fs::write(&file, contents).with_context(|| file.display().to_string())?;
        Ok(file)
    }
}
