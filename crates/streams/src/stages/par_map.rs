//! A function applied on several threads, with the results in order.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::prefetch::GRACE;
use crate::error::catch_panic;
use crate::interrupt::receive;
use crate::{BoxStream, Error, Interrupt, Prefetch, Result, State, Stream};

/// More is a mistake, and starting them would use up the system's memory maps.
const MAX_THREADS: usize = 1 << 13;

/// The stream that [`Stream::par_map`] makes.
///
/// It is a [`Prefetch`] whose thread hands each item to a pool, and behaves as one in its state, its
/// errors, and when it is dropped or loaded. A panic in the function takes that item's place.
pub struct ParMap<T: Send + 'static> {
    /// The ticket whose wait was interrupted, and the state from before it.
    awaited: Option<(State, Ticket<T>)>,
    tickets: Prefetch<BoxStream<Ticket<T>>>,
    /// Dropped last: its threads end once `tickets` has let go of their queue.
    pool: Pool,
}

/// The claim to one result. Dropping it calls the job off.
struct Ticket<T> {
    result: Receiver<Result<T>>,
    unwanted: Interrupt,
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        self.unwanted.raise();
    }
}

type Work = Arc<dyn Fn() + Send + Sync>;

struct Pool {
    size: usize,
    threads: Vec<JoinHandle<()>>,
    /// The loop that each thread runs, and a sender for each to hold until it ends.
    work: Option<(Work, Sender<Infallible>)>,
    all_ended: Receiver<Infallible>,
}

impl Pool {
    fn start(&mut self) -> Result<()> {
        if self.size == 0 {
            return Err(Error::invalid("par_map", "at least 1 thread", 0));
        }
        if self.size > MAX_THREADS {
            return Err(Error::invalid(
                "par_map",
                format!("at most {MAX_THREADS} threads"),
                self.size,
            ));
        }
        while self.threads.len() < self.size
            && let Some((work, alive)) = self.work.clone()
        {
            let thread = thread::Builder::new().name("stepwell-map".into()).spawn(move || {
                work();
                drop(alive);
            });
            self.threads.push(thread.map_err(Error::other)?);
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.work = None;
        if self.all_ended.recv_timeout(GRACE) == Err(RecvTimeoutError::Disconnected) {
            self.threads.drain(..).for_each(|thread| _ = thread.join());
        }
    }
}

impl<T: Send + 'static> ParMap<T> {
    pub(crate) fn new<S, F>(source: S, threads: usize, function: F) -> Self
    where
        S: Stream<Item: Send> + Send + 'static,
        F: Fn(S::Item) -> T + Send + Sync + 'static,
    {
        // The prefetch bounds the number of jobs.
        let (submit, jobs) = crossbeam_channel::unbounded();
        let tickets = source.map(move |item| {
            let ((answer, result), unwanted) = (crossbeam_channel::bounded(1), Interrupt::new());
            _ = submit.send((item, answer, unwanted.clone()));
            Ticket { result, unwanted }
        });
        let work = move || {
            for (item, answer, unwanted) in &jobs {
                if !unwanted.is_raised() {
                    _ = answer.send(unwanted.scope(|| catch_panic(|| Ok(function(item)))));
                }
            }
        };
        let (alive, all_ended) = crossbeam_channel::bounded(0);
        let pool = Pool {
            size: threads,
            threads: Vec::new(),
            work: Some((Arc::new(work), alive)),
            all_ended,
        };
        Self { awaited: None, tickets: tickets.boxed().prefetch(threads.saturating_mul(2)), pool }
    }
}

impl<T: Send + 'static> Stream for ParMap<T> {
    type Item = T;

    fn next(&mut self) -> Result<T> {
        self.pool.start()?;
        let (_, ticket) = match &mut self.awaited {
            Some(awaited) => awaited,
            none => none.insert((self.tickets.save()?, self.tickets.next()?)),
        };
        let result = receive(&ticket.result)?;
        self.awaited = None;
        result.unwrap_or_else(|| Err(Error::other("a thread of `par_map` ended without a result")))
    }

    fn save(&self) -> Result<State> {
        self.awaited.as_ref().map_or_else(|| self.tickets.save(), |(before, _)| Ok(before.clone()))
    }

    fn load(&mut self, state: &State) -> Result<()> {
        self.tickets.load(state)?;
        self.awaited = None;
        Ok(())
    }
}

impl<T: Send + 'static> fmt::Debug for ParMap<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParMap").field("threads", &self.pool.size).finish_non_exhaustive()
    }
}
