//! Cutting short another thread's wait for an item.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fmt, io, thread};

use crossbeam_channel::{Receiver, RecvTimeoutError, TryRecvError, select};
use parking_lot::Mutex;

use crate::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

type Waker = Arc<dyn Fn() + Send + Sync>;

/// A signal, raised once, that ends the waits of the code running under it.
///
/// It belongs to the thread and not to a stream, so it also reaches a wait inside a closure.
/// [`Prefetch`](crate::Prefetch) runs its source under one, and raises it when it is dropped or
/// loaded. Raise one yourself to stop a consumer:
///
/// ```
/// use stepwell_streams::{Error, Interrupt, Stream, from_fn};
///
/// // A source that blocks asks to be woken, then looks at the flag before each wait.
/// let mut idle = from_fn(|| {
///     let interrupt = Interrupt::current().expect("runs under `scope`");
///     let thread = std::thread::current();
///     let _watch = interrupt.on_raise(move || thread.unpark());
///     while !interrupt.is_raised() {
///         std::thread::park();
///     }
///     Err::<u32, _>(Error::Interrupted)
/// });
///
/// let stop = Interrupt::new();
/// std::thread::scope(|threads| {
///     threads.spawn(|| stop.raise());
///     assert!(matches!(stop.scope(|| idle.next()), Err(Error::Interrupted)));
/// });
/// ```
#[derive(Clone, Default)]
pub struct Interrupt(Arc<Shared>);

#[derive(Default)]
struct Shared {
    raised: AtomicBool,
    wakers: Mutex<Vec<Waker>>,
}

impl Interrupt {
    /// One that has not been raised. Its clones are the same signal.
    pub fn new() -> Self {
        Self::default()
    }

    /// The one that this thread runs under, if any. Code that is about to block asks for it.
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Runs `work` on this thread with `self` as the [current](Self::current) interrupt.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Interrupt>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _outer = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Ends the waits under this interrupt, now and from now on.
    pub fn raise(&self) {
        self.0.raised.store(true, Ordering::SeqCst);
        let wakers = std::mem::take(&mut *self.0.wakers.lock());
        wakers.iter().for_each(|wake| wake());
    }

    /// Whether it has been raised.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.raised.load(Ordering::SeqCst)
    }

    /// Has a later [`raise`](Self::raise) call `wake`, for as long as the result is kept.
    ///
    /// An earlier one does not call it, so look at [`is_raised`](Self::is_raised) afterwards. `wake`
    /// runs on the raising thread with no lock of the interrupt held. It may therefore take the mutex
    /// that the waiter holds while it calls this, as it must before it notifies a condition variable.
    pub fn on_raise(&self, wake: impl Fn() + Send + Sync + 'static) -> InterruptWatch {
        let waker: Waker = Arc::new(wake);
        self.0.wakers.lock().push(waker.clone());
        InterruptWatch { interrupt: self.clone(), waker }
    }
}

impl fmt::Debug for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interrupt").field("raised", &self.is_raised()).finish()
    }
}

/// Keeps a request of [`Interrupt::on_raise`] standing until it is dropped.
#[must_use = "the request ends when this is dropped"]
pub struct InterruptWatch {
    interrupt: Interrupt,
    waker: Waker,
}

impl Drop for InterruptWatch {
    fn drop(&mut self) {
        self.interrupt.0.wakers.lock().retain(|waker| !Arc::ptr_eq(waker, &self.waker));
    }
}

impl fmt::Debug for InterruptWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("InterruptWatch").field(&self.interrupt).finish()
    }
}

/// Runs `work`, and ends any wait in it with [`Error::Timeout`] once `limit` has passed.
///
/// It reaches every wait that answers an [`Interrupt`]: for an item, for a save, or for another
/// writer's directory. The caller's own interrupt still counts. Each call starts a thread.
///
/// ```
/// use std::time::Duration;
/// use stepwell_streams::{Error, Stream, from_fn, with_timeout};
///
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let mut numbers = from_fn(move || receiver.recv()).prefetch(1);
/// let late = with_timeout(Duration::from_millis(10), || numbers.next());
/// assert!(matches!(late, Err(Error::Timeout(_))));
///
/// sender.send(3).unwrap();
/// assert_eq!(numbers.next()?, 3);
/// # drop(sender);
/// # Ok::<(), Error>(())
/// ```
pub fn with_timeout<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (outer, inner) = (Interrupt::current().unwrap_or_default(), Interrupt::new());
    let forwarded = inner.clone();
    let _watch = outer.on_raise(move || forwarded.raise());
    if outer.is_raised() {
        inner.raise();
    }
    let result = thread::scope(|threads| {
        let (_working, ended) = crossbeam_channel::bounded::<()>(0);
        let inner = &inner;
        let alarm = thread::Builder::new().name("stepwell-timeout".into());
        let alarm = alarm.spawn_scoped(threads, move || {
            if ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                inner.raise();
            }
        });
        alarm.map_err(Error::other)?;
        inner.scope(work)
    });
    match result {
        Err(Error::Interrupted) if inner.is_raised() && !outer.is_raised() => {
            let message = format!("timed out after waiting for {limit:?}");
            Err(Error::Timeout(io::Error::new(io::ErrorKind::TimedOut, message).into()))
        }
        result => result,
    }
}

/// Fails if the current interrupt is raised: for long work, between its pieces.
pub(crate) fn check() -> Result<()> {
    let is_raised = CURRENT.with_borrow(|own| own.as_ref().is_some_and(Interrupt::is_raised));
    if is_raised { Err(Error::Interrupted) } else { Ok(()) }
}

/// Waits for a message unless the current interrupt is raised. `None` once the senders are gone.
pub(crate) fn receive<T>(channel: &Receiver<T>) -> Result<Option<T>> {
    let Some(interrupt) = Interrupt::current() else { return Ok(channel.recv().ok()) };
    match channel.try_recv() {
        Err(TryRecvError::Empty) => {}
        ready => return Ok(ready.ok()),
    }
    let (wake, woken) = crossbeam_channel::bounded(1);
    let _watch = interrupt.on_raise(move || _ = wake.try_send(()));
    if interrupt.is_raised() {
        return Err(Error::Interrupted);
    }
    select! {
        recv(channel) -> message => Ok(message.ok()),
        recv(woken) -> _ => Err(Error::Interrupted),
    }
}
