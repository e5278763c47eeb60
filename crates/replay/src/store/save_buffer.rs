//! The memory that only saves in progress still hold: rows that were evicted or overwritten meanwhile.

use std::sync::Arc;

use crate::error::Result;
use crate::sync::{Deadline, Monitor};

/// Clones are the same buffer.
#[derive(Clone)]
pub(crate) struct SaveBuffer(Arc<Monitor<Level>>);

struct Level {
    bytes: usize,
    limit: usize,
    /// The saves that have taken their snapshot and not started. Nobody waits for those: they may never.
    drafts: usize,
}

/// Lifts the limit for as long as it lives.
struct Draft(SaveBuffer);

impl Drop for Draft {
    fn drop(&mut self) {
        self.0.0.lock().drafts -= 1;
    }
}

impl SaveBuffer {
    pub(super) fn new(limit: usize) -> Self {
        Self(Monitor::new(Level { bytes: 0, limit, drafts: 0 }))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Waits until the saves hold no more than the limit.
    pub(crate) fn wait_for_room(&self, deadline: &mut Deadline) -> Result<()> {
        let has_room = |level: &Level| level.bytes <= level.limit || level.drafts > 0;
        self.0.wait(&mut self.0.lock(), 0, deadline, "a save to catch up", has_room)
    }

    /// Lets nobody start to wait until the result is dropped.
    pub(crate) fn suspend_limit(&self) -> impl Send + Sync + use<> {
        self.0.lock().drafts += 1;
        Draft(self.clone())
    }

    /// Ends all waits, now and from now on.
    pub(crate) fn lift_limit(&self) {
        self.0.lock().limit = usize::MAX;
        self.0.wake_all();
    }

    pub(super) fn add(&self, bytes: usize) {
        self.0.lock().bytes += bytes;
    }

    pub(super) fn remove(&self, bytes: usize) {
        self.0.lock().bytes -= bytes;
        self.0.wake_all();
    }
}
