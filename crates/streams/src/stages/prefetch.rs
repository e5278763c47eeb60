//! A stream run ahead on a background thread.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender};
use parking_lot::Mutex;

use crate::error::catch_panic;
use crate::interrupt::receive;
use crate::{Error, Interrupt, Result, State, Stream};

/// How long a drop or a load waits for a thread that does not heed its interrupt.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// The queue is allocated whole, so a depth that stands for "no limit" is cut to this.
const MAX_DEPTH: usize = 1 << 16;

/// A stream that runs its source on a background thread: see [`Stream::prefetch`].
///
/// It gives the source's items and errors in the source's order, and a panic as [`Error::Panic`].
/// After an error the source rests until the consumer has seen the error and asks again. The thread
/// starts at the first `next`. With a depth of 0 there is none, and the caller does the work.
///
/// Its state is the source's as of the last item handed out, whatever has been fetched since, so
/// a pipeline can gain or lose a `prefetch`, or change its depth, between a save and a load.
///
/// A drop or a load raises the thread's [`Interrupt`] and joins it. If the source is in a call that
/// does not return within a second, a drop leaves the thread to end when the call does, and a load
/// is completed by the next `next`.
///
/// ```
/// use stepwell_streams::{Stream, generate};
///
/// let mut numbers = generate(|index| index).prefetch(4);
/// assert_eq!(numbers.next()?, 0);
/// let after_zero = numbers.save()?;
/// assert_eq!(numbers.next()?, 1);
/// numbers.load(&after_zero)?;
/// assert_eq!(numbers.next()?, 1);
/// # Ok::<(), stepwell_streams::Error>(())
/// ```
pub struct Prefetch<S: Stream> {
    depth: usize,
    /// The source, while no worker has it.
    source: Option<S>,
    worker: Option<Worker<S>>,
    /// What a stopped worker had fetched. It comes before anything that the next one fetches.
    backlog: VecDeque<Fetched<S::Item>>,
    /// Once the source has run ahead: its recent states, and which is the one to save.
    history: Option<(Arc<Mutex<History>>, u64)>,
    /// A load found the worker stuck, so the source has yet to be given the state in `history`.
    load_pending: bool,
}

/// The source's state after each item that may be the last one handed out.
///
/// States do not travel with their items: nearly all are never asked for, and freeing them on the
/// thread that made them is several times faster.
struct History {
    /// How many items had been fetched at the first of `states`.
    first: u64,
    /// Never empty.
    states: VecDeque<State>,
}

impl History {
    fn starting_at(state: State) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { first: 0, states: [state].into() }))
    }

    fn forget_before(&mut self, items: u64) {
        while self.first < items {
            self.states.pop_front();
            self.first += 1;
        }
    }
}

struct Fetched<T> {
    /// The error is boxed so that a small item takes little room in the queue.
    item: Result<T, Box<Error>>,
    /// The state before this item holds batches, perhaps the item itself. The consumer lets go of it
    /// at once, so that it can write to the item without a copy.
    frees_batches: bool,
}

struct Worker<S: Stream> {
    fetched: Receiver<Fetched<S::Item>>,
    interrupt: Interrupt,
    thread: JoinHandle<Option<S>>,
}

impl<S: Stream> Prefetch<S> {
    /// Interrupts the worker and takes the source back. False if it is still stuck after the grace.
    fn stop(&mut self) -> bool {
        let Some(worker) = &self.worker else { return true };
        worker.interrupt.raise();
        let deadline = Instant::now() + GRACE;
        loop {
            match worker.fetched.recv_deadline(deadline) {
                Ok(fetched) => self.backlog.push_back(fetched),
                Err(RecvTimeoutError::Timeout) => return false,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.join();
        true
    }

    fn join(&mut self) {
        self.source = self.worker.take().and_then(|worker| worker.thread.join().ok()?);
    }

    fn source(&mut self) -> Result<&mut S> {
        self.source.as_mut().ok_or_else(source_lost)
    }

    fn load_source(&mut self, state: &State) -> Result<()> {
        self.source()?.load(state)?;
        self.backlog.clear();
        self.history = None;
        self.load_pending = false;
        Ok(())
    }
}

impl<S: Stream<Item: Send> + Send + 'static> Prefetch<S> {
    pub(crate) fn new(source: S, depth: usize) -> Self {
        let (depth, backlog) = (depth.min(MAX_DEPTH), VecDeque::new());
        Self {
            depth,
            source: Some(source),
            worker: None,
            backlog,
            history: None,
            load_pending: false,
        }
    }

    fn start(&mut self) -> Result<()> {
        let history = History::starting_at(self.source()?.save()?);
        let (sender, fetched) = crossbeam_channel::bounded(self.depth);
        let (interrupt, depth) = (Interrupt::new(), self.depth as u64);
        let (own_interrupt, own_history) = (interrupt.clone(), history.clone());
        // The source follows once there is a thread, so that it is not lost if there can be none.
        let (give, given) = crossbeam_channel::bounded(1);
        let work = move || {
            let source = given.recv().ok()?;
            Some(
                own_interrupt.scope(|| fetch(source, depth, &sender, &own_history, &own_interrupt)),
            )
        };
        let thread = thread::Builder::new().name("stepwell-prefetch".into()).spawn(work);
        self.worker = Some(Worker { fetched, interrupt, thread: thread.map_err(Error::other)? });
        self.history = Some((history, 0));
        _ = give.send(self.source.take().ok_or_else(source_lost)?);
        Ok(())
    }

    fn next_fetched(&mut self) -> Result<Fetched<S::Item>> {
        loop {
            match &self.worker {
                Some(worker) => match receive(&worker.fetched)? {
                    Some(_) if self.load_pending => {}
                    Some(fetched) => return Ok(fetched),
                    None => self.join(),
                },
                None if self.load_pending => self.load_source(&self.save()?)?,
                None => match self.backlog.pop_front() {
                    Some(fetched) => return Ok(fetched),
                    None => self.start()?,
                },
            }
        }
    }
}

/// The worker's loop: fetches until the first error, or until it is told to stop.
fn fetch<S: Stream>(
    mut source: S,
    depth: u64,
    sender: &Sender<Fetched<S::Item>>,
    history: &Mutex<History>,
    interrupt: &Interrupt,
) -> S {
    let mut room = Select::new();
    room.send(sender);
    for number in 1u64.. {
        // Waiting before the fetch, and not with an item in hand, keeps to the depth.
        while sender.is_full() && !interrupt.is_raised() {
            room.ready();
        }
        if interrupt.is_raised() {
            break;
        }
        let mut item = catch_panic(|| source.next());
        // A source reports the interruption in its own words, and that is not for the consumer.
        if item.is_err() && interrupt.is_raised() {
            break;
        }
        if matches!(item, Err(Error::Panic { .. })) {
            // Nothing more is asked of a source that has panicked, not even its state.
            _ = sender.send(Fetched { item: item.map_err(Box::new), frees_batches: false });
            break;
        }
        let state = catch_panic(|| source.save());

        let mut history = history.lock();
        // There was room with the interrupt down, so it was made by handing items out, and not by
        // `stop` draining the queue.
        history.forget_before(number.saturating_sub(depth));
        let before = &history.states[history.states.len() - 1];
        let frees_batches = before.holds_batches();
        let state = match state {
            Ok(state) => state,
            Err(error) => {
                item = item.and(Err(error));
                before.clone()
            }
        };
        history.states.push_back(state);
        drop(history);

        let failed = item.is_err();
        if sender.send(Fetched { item: item.map_err(Box::new), frees_batches }).is_err() || failed {
            break;
        }
    }
    source
}

fn source_lost() -> Error {
    Error::other("the prefetch thread could not run, and its source is lost")
}

impl<S: Stream<Item: Send> + Send + 'static> Stream for Prefetch<S> {
    type Item = S::Item;

    fn next(&mut self) -> Result<S::Item> {
        if self.depth == 0 {
            return self.source()?.next();
        }
        let Fetched { item, frees_batches } = self.next_fetched()?;
        if item.as_ref().is_err_and(|error| matches!(**error, Error::Panic { .. })) {
            // The worker has ended with no state for this item, so `save` must ask the source.
            if self.worker.is_some() {
                self.join();
            }
            self.history = None;
        }
        if let Some((history, handed_out)) = &mut self.history {
            *handed_out += 1;
            if frees_batches {
                history.lock().forget_before(*handed_out);
            }
        }
        item.map_err(|error| *error)
    }

    fn save(&self) -> Result<State> {
        let Some((history, handed_out)) = &self.history else {
            return self.source.as_ref().ok_or_else(source_lost)?.save();
        };
        let history = history.lock();
        Ok(history.states[(handed_out - history.first) as usize].clone())
    }

    fn load(&mut self, state: &State) -> Result<()> {
        state.check_fits(&self.save()?)?;
        if self.stop() {
            return self.load_source(state);
        }
        self.backlog.clear();
        self.history = Some((History::starting_at(state.clone()), 0));
        self.load_pending = true;
        Ok(())
    }
}

impl<S: Stream> Drop for Prefetch<S> {
    fn drop(&mut self) {
        if !self.stop() {
            tracing::warn!(
                "a prefetch was dropped while its source was blocked; its thread ends when that call returns"
            );
        }
    }
}

impl<S: Stream> fmt::Debug for Prefetch<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefetch")
            .field("depth", &self.depth)
            .field("running", &self.worker.is_some())
            .finish()
    }
}
