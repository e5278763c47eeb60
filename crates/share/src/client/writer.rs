//! One actor's way into another process's replay.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use stepwell_batch::{Batch, Tensor};

use super::connection::{Connection, Deadline};
use super::outbox::Outbox;
use crate::error::Result;
use crate::protocol::{LEASE, Request, RingOffer, WriterRequest};

/// Adds one actor's steps, as the replay's own [`Writer`](stepwell_replay::Writer) does.
///
/// When [`add`](Self::add) returns, the step is *published*: it will be in the replay within 3 ms, even
/// if this process is killed. Under a rate limit, and for all other calls, it is there already.
///
/// A step that does not suit the replay fails its own add. Only if the owner runs out of memory or disk
/// can a published step be lost. Then every later call fails with that cause.
pub struct Writer {
    connection: Connection,
    number: u64,
    timeout: Option<Duration>,
    /// The owner offers one with the first step, unless there is a rate limit or the steps have strings.
    outbox: Option<Outbox>,
    /// The owner will find the steps that are published before this without being told.
    lease_end: Instant,
    is_closed: bool,
}

impl Writer {
    pub(super) fn open(folder: &Path, name: Option<&str>) -> Result<Self> {
        let mut connection = Connection::open(folder)?;
        let request = Request::OpenWriter { name: name.map(str::to_owned) };
        let number = connection.call(&request, &Deadline::after(None))?;
        let lease_end = connection.asked_at();
        Ok(Self { connection, number, timeout: None, outbox: None, lease_end, is_closed: false })
    }

    /// Copies one step in. It waits for a rate limit, or for an owner that has fallen behind.
    pub fn add(&mut self, step: &Batch) -> Result<()> {
        self.add_one(step, None)
    }

    /// Like [`add`](Self::add), with a priority.
    pub fn add_with_priority(&mut self, step: &Batch, priority: f64) -> Result<()> {
        self.add_one(step, Some(priority))
    }

    /// Adds the steps along the first axis of `steps`, which must take less than 4 GiB. If it stops
    /// part of the way, the error says how many were [`added`](crate::Error::added).
    pub fn add_many(&mut self, steps: &Batch) -> Result<()> {
        self.add_steps(steps, None)
    }

    /// Like [`add_many`](Self::add_many), with a priority for each step.
    pub fn add_many_with_priorities(&mut self, steps: &Batch, priorities: &[f64]) -> Result<()> {
        self.add_steps(steps, Some(priorities))
    }

    /// Waits until all of its steps are in the replay, and so in the next checkpoint.
    pub fn flush(&mut self) -> Result<()> {
        self.call(WriterRequest::Flush, self.timeout)
    }

    /// Ends the episode in progress, if there is one.
    pub fn end_episode(&mut self) -> Result<()> {
        self.call(WriterRequest::EndEpisode, self.timeout)
    }

    /// Whether the last step, perhaps a restored one, left an episode open.
    pub fn in_episode(&mut self) -> Result<bool> {
        self.call(WriterRequest::InEpisode, self.timeout)
    }

    /// The number that the ids of its steps carry.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Makes each call give up after waiting this long. Default: never.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Flushes and ends the episode in progress. Dropping does the same, but cannot report a lost step.
    pub fn close(mut self) -> Result<()> {
        self.is_closed = true;
        self.connection.call(&Request::Close, &Deadline::after(self.timeout))
    }

    fn add_one(&mut self, step: &Batch, priority: Option<f64>) -> Result<()> {
        if !step.tensors().iter().all(Tensor::is_contiguous) {
            return self.add_one(&step.to_contiguous()?, priority);
        }
        let may_publish = |outbox: &&mut Outbox| {
            !self.connection.is_unanswered() && outbox.vouches_for(step, priority)
        };
        let Some(outbox) = self.outbox.as_mut().filter(may_publish) else {
            return self.send(step, priority);
        };
        if outbox.is_full() {
            self.flush()?;
            return self.add_one(step, priority);
        }
        outbox.publish(step, priority);
        // The clock is read last, so a step that was held up on its way is not left in the ring.
        if Instant::now() < self.lease_end {
            return Ok(());
        }
        match self.call(WriterRequest::Flush, Some(Duration::ZERO)) {
            Err(error) if error.gave_up() => Ok(()),
            flushed => flushed,
        }
    }

    /// Has the owner add the step or refuse it.
    fn send(&mut self, step: &Batch, priority: Option<f64>) -> Result<()> {
        self.outbox.iter_mut().for_each(|outbox| outbox.note_newest(None));
        let request =
            WriterRequest::Add { step: step.clone(), priority, wants_ring: self.outbox.is_none() };
        if let Some(offer) = self.call::<Option<RingOffer>>(request, self.timeout)?
            && let [file] = &self.connection.take_files()[..]
        {
            // The step is in. Without a ring, later ones are sent as it was.
            self.outbox = Outbox::open(offer, file).ok();
        }
        self.outbox.iter_mut().for_each(|outbox| outbox.note_newest(Some(step)));
        Ok(())
    }

    fn add_steps(&mut self, steps: &Batch, priorities: Option<&[f64]>) -> Result<()> {
        self.outbox.iter_mut().for_each(|outbox| outbox.note_newest(None));
        let request = |first| {
            let steps = if first == 0 { steps.clone() } else { steps.slice(0, first..)? };
            let priorities = priorities.map(|priorities| priorities[first..].to_vec());
            Ok(Request::Writer(WriterRequest::AddMany { steps, priorities }))
        };
        self.connection.add_many(request, &Deadline::after(self.timeout))
    }

    fn call<T: DeserializeOwned>(
        &mut self,
        request: WriterRequest,
        timeout: Option<Duration>,
    ) -> Result<T> {
        let reply = self.connection.call(&Request::Writer(request), &Deadline::after(timeout));
        self.lease_end = self.connection.asked_at();
        if reply.is_ok() {
            self.lease_end += LEASE;
            self.outbox.iter_mut().for_each(Outbox::emptied);
        }
        reply
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if !self.is_closed {
            self.connection.close();
        }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("number", &self.number).finish_non_exhaustive()
    }
}
