//! Running a child process, and ending as it did.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal};

use super::cleanup::{leftovers, wait_without_reaping};

/// Runs `command` to its end. A signal that ends us is passed on to it first.
pub fn run(command: &mut Command) -> Result<ExitStatus> {
    let (status, ()) = run_beside(command, |_| {})?;
    Ok(status)
}

/// A child process that has started, and may have ended.
#[derive(Clone, Copy)]
pub struct Running(Pid);

impl Running {
    /// Any number of threads may wait.
    pub fn wait(self) {
        wait_without_reaping(self.0);
    }
}

/// Like [`run`], with `meanwhile` done while the command runs.
pub fn run_beside<T>(command: &mut Command, meanwhile: impl FnOnce(Running) -> T) -> Result<(ExitStatus, T)> {
    started_as_for_a_link(command);
    let mut child = {
        let mut leftovers = leftovers();
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        leftovers.child = Some(Pid::from_child(&child));
        child
    };
    let running = Running(Pid::from_child(&child));
    let result = meanwhile(running);
    running.wait();
    leftovers().child = None;
    Ok((child.wait()?, result))
}

/// Has the child end when we do. That also decides which system calls start it, and so whether a preloaded library
/// puts another program in its place.
pub(super) fn started_as_for_a_link(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(end_with_the_parent) }
}

/// For when we are killed outright, and cannot pass the signal on.
fn end_with_the_parent() -> std::io::Result<()> {
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    Ok(())
}

/// Ends this process the way that a child ended.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        leftovers().die(signal)
    }
    let _ = std::io::stdout().flush();
    // Unlike `exit`, this does not have the allocator tidy memory that is about to go anyway.
    signal_hook::low_level::exit(status.code().unwrap_or(1))
}
