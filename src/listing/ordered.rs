//! Work done on every core, with the results taken in order.

use std::sync::mpsc;
use std::thread;

/// Gives `take` the result of `work` on each job, until it fails. Each thread has its own state, made by `start`.
///
/// The threads run only a little ahead, so a reader that pauses does not make the results pile up.
pub fn for_each<Job: Sync, State, Done: Send, Error>(
    jobs: &[Job],
    start: impl Fn() -> State + Sync,
    work: impl Fn(&mut State, &Job) -> Done + Sync,
    mut take: impl FnMut(Done) -> Result<(), Error>,
) -> Result<(), Error> {
    const AHEAD: usize = 16;
    /// Demangling recurses deeply.
    const STACK: usize = 8 << 20;
    let (threads, start, work) = (rayon::current_num_threads().min(jobs.len()), &start, &work);
    thread::scope(|scope| {
        let spawn = |first: usize| {
            let (sender, receiver) = mpsc::sync_channel(AHEAD);
            let worker = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, move || {
                let mut state = start();
                jobs[first..].iter().step_by(threads).all(|job| sender.send(work(&mut state, job)).is_ok())
            });
            worker.ok().map(|_| receiver)
        };
        let receivers: Vec<_> = (0..threads).map(spawn).collect();
        let mut own_state = None;
        // The share of a thread that could not start is done here.
        jobs.iter().zip(receivers.iter().cycle()).try_for_each(|(job, receiver)| {
            let done = receiver.as_ref().and_then(|receiver| receiver.recv().ok());
            take(done.unwrap_or_else(|| work(own_state.get_or_insert_with(start), job)))
        })
    })
}
