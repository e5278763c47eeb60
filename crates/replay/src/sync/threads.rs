//! Sharing work among threads.

use std::thread;

use parking_lot::Mutex;

use crate::error::Result;

/// Runs the tasks on up to `threads` threads, this one among them, until all are done or one fails.
/// Each thread takes the next task when it is free, so one that starts late, or that the system
/// refuses, holds no one up.
pub(crate) fn run_on_threads<T: FnOnce() -> Result<()>>(
    threads: usize,
    tasks: impl ExactSizeIterator<Item = T> + Send,
) -> Result<()> {
    let (count, tasks) = (threads.min(tasks.len()), Mutex::new(Some(tasks)));
    let work = || {
        let mut own = std::iter::from_fn(|| tasks.lock().as_mut()?.next());
        own.try_for_each(|task| task()).inspect_err(|_| *tasks.lock() = None)
    };
    thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..count).filter_map(spawn).collect();
        work()?;
        let mut results = helpers.into_iter().map(|helper| helper.join());
        results
            .try_for_each(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
