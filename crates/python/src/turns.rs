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
    /// That of the last attempt that held `value` and could wait.
    holder: Mutex<Option<Interrupt>>,
}

impl<T> Turns<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), holder: Mutex::new(None) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, T>> {
        let guard = self.value.try_lock().map_or_else(|| self.contend(), Ok)?;
        if let Some(interrupt) = Interrupt::current().filter(|own| !own.is_raised()) {
            *self.holder.lock() = Some(interrupt);
        }
        Ok(guard)
    }

    #[cold]
    fn contend(&self) -> Result<MutexGuard<'_, T>> {
        while !Interrupt::current().is_some_and(|own| own.is_raised()) {
            if let Some(guard) = self.value.try_lock_for(PATIENCE) {
                return Ok(guard);
            }
            let holder = self.holder.lock().take();
            if let Some(holder) = holder {
                holder.raise();
            }
        }
        Err(Error::Interrupted)
    }
}
