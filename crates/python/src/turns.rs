//! A mutex whose holder may be waiting, and then makes way.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use stepwell::streams::{Error, Interrupt, Result};

/// How long a thread waits for its turn before it interrupts the holder.
const PATIENCE: Duration = Duration::from_millis(10);

/// Shares a stream, a writer or a directory among the attempts of [`call`](crate::wait::call).
///
/// A learner that waits for steps holds its stream. If the thread that adds them could not save that
/// stream meanwhile, neither would ever go on. So it ends the learner's attempt and takes its turn,
/// and the learner's next attempt goes on waiting.
pub(crate) struct Turns<T> {
    value: Mutex<T>,
    /// Held while waiting for `value`, so that a holder who has made way cannot take it straight back.
    next_in_line: Mutex<()>,
    /// That of the last attempt that held `value` and could wait.
    holder: Mutex<Option<Interrupt>>,
}

impl<T> Turns<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), next_in_line: Mutex::new(()), holder: Mutex::new(None) }
    }

    /// `None` if another thread has it or is waiting for it. Whoever gets it this way must not wait.
    #[inline]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        if self.next_in_line.is_locked() { None } else { self.value.try_lock() }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, T>> {
        let guard = self.try_lock().map_or_else(|| self.contend(), Ok)?;
        if let Some(interrupt) = Interrupt::current().filter(|own| !own.is_raised()) {
            *self.holder.lock() = Some(interrupt);
        }
        Ok(guard)
    }

    #[cold]
    fn contend(&self) -> Result<MutexGuard<'_, T>> {
        let _place = lock_until_interrupted(&self.next_in_line, || ())?;
        lock_until_interrupted(&self.value, || {
            let holder = self.holder.lock().take();
            if let Some(holder) = holder {
                holder.raise();
            }
        })
    }
}

/// Calls `out_of_patience` after each [`PATIENCE`] of waiting.
fn lock_until_interrupted<T>(
    mutex: &Mutex<T>,
    out_of_patience: impl Fn(),
) -> Result<MutexGuard<'_, T>> {
    while !Interrupt::current().is_some_and(|own| own.is_raised()) {
        match mutex.try_lock_for(PATIENCE) {
            Some(guard) => return Ok(guard),
            None => out_of_patience(),
        }
    }
    Err(Error::Interrupted)
}
