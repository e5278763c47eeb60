//! The one way in which calls wait: for a condition on a locked value, until a deadline or an interrupt.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use stepwell_streams::Interrupt;

use crate::error::{Error, Result};

/// How long a wait for another thread's copy lasts before it gives up. A sample with a timeout of zero
/// should not fail because that thread happens to be at work.
pub(super) const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// One call's allowance for waiting. It reads the clock only if the call does wait.
pub(crate) struct Deadline {
    time_left: Option<Duration>,
    answers_interrupts: bool,
    /// The time waited that no statistic has counted yet.
    uncounted: Duration,
}

impl Deadline {
    #[inline]
    pub(crate) fn new(timeout: Option<Duration>) -> Self {
        Self { time_left: timeout, answers_interrupts: true, uncounted: Duration::ZERO }
    }

    /// For a call that cannot fail, such as dropping a writer.
    pub(crate) fn never() -> Self {
        Self { answers_interrupts: false, ..Self::new(None) }
    }

    /// A deadline for one wait, which is this one or `least`, whichever is later.
    pub(super) fn at_least(&self, least: Duration) -> Self {
        Self { time_left: self.time_left.map(|left| left.max(least)), ..*self }
    }

    /// The time waited since this was last asked, if any.
    #[inline]
    pub(crate) fn take_waited(&mut self) -> Option<Duration> {
        (!self.uncounted.is_zero()).then(|| std::mem::take(&mut self.uncounted))
    }
}

/// A value behind a mutex, with a queue of waiting threads for each of `QUEUES` reasons to wait.
pub(crate) struct Monitor<T, const QUEUES: usize = 1> {
    value: Mutex<T>,
    queues: [Condvar; QUEUES],
}

impl<T: Send + 'static, const QUEUES: usize> Monitor<T, QUEUES> {
    pub(crate) fn new(value: T) -> Arc<Self> {
        Arc::new(Self { value: Mutex::new(value), queues: [const { Condvar::new() }; QUEUES] })
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    /// Has the threads in one queue look again. It costs one load if there are none.
    #[inline]
    pub(crate) fn wake(&self, queue: usize) {
        self.queues[queue].notify_all();
    }

    pub(crate) fn wake_all(&self) {
        (0..QUEUES).for_each(|queue| self.wake(queue));
    }

    /// Waits in `queue` until `is_ready`. An error means that it is not.
    #[inline(always)]
    pub(crate) fn wait(
        self: &Arc<Self>,
        guard: &mut MutexGuard<'_, T>,
        queue: usize,
        deadline: &mut Deadline,
        waiting_for: &'static str,
        is_ready: impl Fn(&T) -> bool,
    ) -> Result<()> {
        if is_ready(guard) {
            return Ok(());
        }
        self.sleep(guard, queue, deadline, waiting_for, &is_ready)
    }

    /// Waits for what another thread is copying. Only if that takes long does `deadline` apply, or an interrupt.
    pub(crate) fn wait_for_copy(
        self: &Arc<Self>,
        guard: &mut MutexGuard<'_, T>,
        deadline: &mut Deadline,
        waiting_for: &'static str,
        is_ready: impl Fn(&T) -> bool,
    ) -> Result<()> {
        let mut patience = Deadline { time_left: Some(LEAST_PATIENCE), ..Deadline::never() };
        self.wait(guard, 0, &mut patience, waiting_for, &is_ready)
            .or_else(|_| self.wait(guard, 0, deadline, waiting_for, &is_ready))
    }

    #[cold]
    fn sleep(
        self: &Arc<Self>,
        guard: &mut MutexGuard<'_, T>,
        queue: usize,
        deadline: &mut Deadline,
        waiting_for: &'static str,
        is_ready: &dyn Fn(&T) -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        let end = deadline.time_left.and_then(|left| start.checked_add(left));
        let interrupt = Interrupt::current().filter(|_| deadline.answers_interrupts);
        let monitor = self.clone();
        let wake = move || {
            // Once this has the mutex, the waiting thread has seen the interrupt or is in its queue.
            drop(monitor.lock());
            monitor.wake(queue);
        };
        let _watch = interrupt.as_ref().map(|interrupt| interrupt.on_raise(wake));
        let result = loop {
            if interrupt.as_ref().is_some_and(Interrupt::is_raised) {
                break Err(Error::Interrupted);
            }
            match end {
                Some(end) if Instant::now() >= end => break Err(Error::Timeout { waiting_for }),
                Some(end) => _ = self.queues[queue].wait_until(guard, end),
                None => self.queues[queue].wait(guard),
            }
            if is_ready(guard) {
                break Ok(());
            }
        };
        let waited = start.elapsed();
        deadline.time_left = deadline.time_left.map(|left| left.saturating_sub(waited));
        deadline.uncounted += waited;
        result
    }
}
