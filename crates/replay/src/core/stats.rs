//! What a replay reports about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Core;
use crate::format;
use crate::index::Episode;

/// What a replay holds, and its counts since it was first built. A checkpoint restores them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Items that can be sampled.
    pub items: usize,
    /// Steps held.
    pub steps: usize,
    /// Their size as raw data, strings at an estimate. [`Replay::usage`](crate::Replay::usage) has what they really take.
    pub bytes: usize,
    /// Steps added.
    pub inserts: u64,
    /// Items that those steps completed.
    pub item_inserts: u64,
    /// Items sampled for training.
    pub samples: u64,
    /// The real steps in those items.
    pub sampled_steps: u64,
    /// Steps or items for which a value or a priority came, dropped ones included.
    pub updates: u64,
    /// Those that had been evicted by then.
    pub dropped_updates: u64,
    /// Time that adds have waited, summed over threads.
    pub add_wait: Duration,
    /// Time that samples have waited for items or for the rate limit, summed over threads.
    pub sample_wait: Duration,
}

impl Stats {
    /// Steps sampled for each step added. NaN before the first.
    pub fn replay_ratio(&self) -> f64 {
        self.sampled_steps as f64 / self.inserts as f64
    }
}

/// The bytes that a replay takes now. Batches that the user holds, or that are being gathered, are extra.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Chunks in memory, with the unfilled part of open ones.
    pub chunks: usize,
    /// A bound on the indexes and priorities.
    pub index: usize,
    /// Unused blocks kept for the next chunks and batches.
    pub pooled: usize,
    /// Evicted or overwritten steps that a save has yet to write.
    pub saving: usize,
    /// Spilled chunks.
    pub disk: usize,
}

impl Usage {
    /// All but `disk`: what a byte budget limits.
    pub fn memory(&self) -> usize {
        self.chunks + self.index + self.pooled + self.saving
    }
}

/// The counts of [`Stats`] that the index does not keep.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters {
    pub(super) inserts: u64,
    pub(super) samples: u64,
    pub(super) sampled_steps: u64,
    pub(super) updates: u64,
    pub(super) dropped_updates: u64,
    /// Batches drawn without a sampler.
    pub(super) draws: u64,
    pub(super) add_wait: Duration,
    pub(super) sample_wait: Duration,
}

impl From<Counters> for format::Counters {
    fn from(counters: Counters) -> Self {
        let Counters { inserts, samples, sampled_steps, updates, dropped_updates, draws, .. } =
            counters;
        let Counters { add_wait, sample_wait, .. } = counters;
        Self {
            inserts,
            samples,
            sampled_steps,
            updates,
            dropped_updates,
            draws,
            add_wait,
            sample_wait,
        }
    }
}

impl From<format::Counters> for Counters {
    fn from(saved: format::Counters) -> Self {
        let format::Counters { inserts, samples, sampled_steps, updates, dropped_updates, .. } =
            saved;
        let format::Counters { draws, add_wait, sample_wait, .. } = saved;
        Self {
            inserts,
            samples,
            sampled_steps,
            updates,
            dropped_updates,
            draws,
            add_wait,
            sample_wait,
        }
    }
}

impl Core {
    pub(crate) fn stats(&self) -> Stats {
        let state = self.lock();
        let (steps, counters) = (state.index.timeline().len(), state.counters);
        Stats {
            items: state.index.len(),
            steps,
            bytes: self.schema.get().map_or(0, |schema| steps * schema.row_bytes()),
            inserts: counters.inserts,
            item_inserts: state.index.items_inserted(),
            samples: counters.samples,
            sampled_steps: counters.sampled_steps,
            updates: counters.updates,
            dropped_updates: counters.dropped_updates,
            add_wait: counters.add_wait,
            sample_wait: counters.sample_wait,
        }
    }

    /// What it takes, with `idle_batch_bytes` more in pools.
    pub(crate) fn usage(&self, idle_batch_bytes: usize) -> Usage {
        let state = self.lock();
        Usage {
            chunks: state.store.memory_bytes(),
            index: self.schema.get().map_or(0, |schema| {
                state.bookkeeping_bytes(schema, 0) + state.index.spare_order_bytes()
            }),
            pooled: self.storage.pool().idle_bytes() + idle_batch_bytes,
            saving: self.storage.save_buffer().bytes(),
            disk: state.store.memory_and_disk_bytes().saturating_sub(state.store.memory_bytes()),
        }
    }

    pub(crate) fn has_rate_limit(&self) -> bool {
        self.lock().limiter.is_some()
    }

    /// What the rows of each group take as they are kept.
    pub(crate) fn bytes_of_groups(&self) -> Vec<u64> {
        let (Some(schema), state) = (self.schema.get(), self.lock()) else { return Vec::new() };
        (0..schema.groups().len()).map(|group| state.store.bytes_of_group(schema, group)).collect()
    }

    /// Whether a writer of this name is open, or waits to be resumed.
    pub(crate) fn has_writer(&self, name: &str) -> bool {
        self.lock().named_writers.contains_key(name)
    }

    pub(crate) fn take_finished_episodes(&self) -> Vec<Episode> {
        self.lock().index.take_finished_episodes()
    }
}
