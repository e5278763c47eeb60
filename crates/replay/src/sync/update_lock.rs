//! Keeps updates and readers of updatable columns apart.
//!
//! It is a read-write lock whose read side can be handed to another thread. A batch takes a permit
//! before it is selected and gives it up once it is gathered, so it shows the store as of its select.
//! Readers that come during an update go before the next one, so neither side starves.

use std::sync::Arc;

use super::monitor::{Deadline, LEAST_PATIENCE, Monitor};
use crate::error::Result;

pub(crate) struct UpdateLock(Arc<Monitor<Holders>>);

#[derive(Default)]
struct Holders {
    readers: usize,
    /// Whether an update runs, or waits for the readers before it.
    has_update: bool,
    readers_after_update: usize,
    updates_ended: u64,
}

/// No update runs while this lives.
pub(crate) struct ReadPermit(Arc<Monitor<Holders>>);

/// No one has a [`ReadPermit`] while this lives.
pub(crate) struct UpdatePermit<'a>(&'a Monitor<Holders>);

impl UpdateLock {
    pub(crate) fn new() -> Self {
        Self(Monitor::new(Holders::default()))
    }

    pub(crate) fn read(&self, deadline: &Deadline) -> Result<ReadPermit> {
        let mut holders = self.0.lock();
        if holders.has_update {
            holders.readers_after_update += 1;
            let before = holders.updates_ended;
            let has_ended = |holders: &Holders| holders.updates_ended != before;
            let mut deadline = deadline.at_least(LEAST_PATIENCE);
            let waited = self.0.wait(&mut holders, 0, &mut deadline, "an update to end", has_ended);
            waited.inspect_err(|_| holders.readers_after_update -= 1)?;
        } else {
            holders.readers += 1;
        }
        Ok(ReadPermit(self.0.clone()))
    }

    pub(crate) fn update(&self, deadline: &Deadline) -> Result<UpdatePermit<'_>> {
        let mut deadline = deadline.at_least(LEAST_PATIENCE);
        let mut holders = self.0.lock();
        let is_free = |holders: &Holders| !holders.has_update;
        self.0.wait(&mut holders, 0, &mut deadline, "another update to end", is_free)?;
        holders.has_update = true;
        let permit = UpdatePermit(&self.0);
        let is_unread = |holders: &Holders| holders.readers == 0;
        let waited = self.0.wait(&mut holders, 0, &mut deadline, "earlier batches", is_unread);
        drop(holders);
        waited.map(|()| permit)
    }
}

impl Drop for ReadPermit {
    fn drop(&mut self) {
        let mut holders = self.0.lock();
        holders.readers -= 1;
        if holders.readers == 0 {
            self.0.wake_all();
        }
    }
}

impl Drop for UpdatePermit<'_> {
    fn drop(&mut self) {
        let holders = &mut *self.0.lock();
        holders.readers += std::mem::take(&mut holders.readers_after_update);
        holders.has_update = false;
        holders.updates_ended += 1;
        self.0.wake_all();
    }
}
