//! Work done on every core, with the results taken in order.

use std::sync::mpsc;
use std::thread;

/// The threads run only this many jobs ahead, so a reader that pauses does not make the results pile up.
const AHEAD: usize = 16;
/// Demangling recurses deeply.
const STACK_SIZE: usize = 8 << 20;

/// Gives `take` the result of `work` on each job, until it fails. Each thread has its own state, made by `start`.
pub fn for_each<Job: Sync, State, Done: Send, Error>(
    jobs: &[Job],
    start: impl Fn() -> State + Sync,
    work: impl Fn(&mut State, &Job) -> Done + Sync,
    mut take: impl FnMut(&Job, Done) -> Result<(), Error>,
) -> Result<(), Error> {
    let threads = rayon::current_num_threads().min(jobs.len());
    thread::scope(|scope| {
        let mut receivers = Vec::new();
        for first in 0..threads {
            let (sender, receiver) = mpsc::sync_channel(AHEAD);
            let start = &start;
            let work = &work;
            // If the thread cannot start, its sender is dropped, and its share is done below.
            let _ = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, move || {
                let mut state = start();
                for job in jobs[first..].iter().step_by(threads) {
                    if sender.send(work(&mut state, job)).is_err() {
                        break;
                    }
                }
            });
            receivers.push(receiver);
        }
        let mut own_state = None;
        for (job, receiver) in jobs.iter().zip(receivers.iter().cycle()) {
            let done = receiver.recv().unwrap_or_else(|_| work(own_state.get_or_insert_with(&start), job));
            take(job, done)?;
        }
        Ok(())
    })
}
