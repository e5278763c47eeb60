//! Resolving step ids, to change priorities and stored columns.

use std::ops::Range;
use std::sync::Arc;

use super::Core;
use crate::error::{Error, Result};
use crate::id::{Location, Run, StepId};
use crate::mem;
use crate::store::{Segments, UnsavedPiece};
use crate::sync::{Deadline, UpdatePermit};

/// The rows that an update may overwrite. No batch is read while this lives.
pub(crate) struct Overwrite<'a> {
    targets: Vec<Target>,
    gone: usize,
    _permit: Option<UpdatePermit<'a>>,
}

/// Consecutive ids that are consecutive rows of one chunk.
struct Target {
    ids: Range<usize>,
    run: Run,
    segments: Segments,
}

impl Core {
    /// Sets priorities, and returns how many of their steps or items are gone.
    pub(crate) fn set_priorities(
        &self,
        updates: impl Iterator<Item = (StepId, f64)> + Clone,
    ) -> Result<usize> {
        let state = &mut *self.lock();
        let gone = state.index.set_priorities(updates.clone())?;
        self.selector_panic.check()?;
        state.counters.updates += updates.count() as u64;
        state.counters.dropped_updates += gone as u64;
        Ok(gone)
    }

    /// The priority of each step or item, or NaN for padding and for what is gone.
    pub(crate) fn priorities(&self, ids: &[StepId]) -> Result<Vec<f64>> {
        let (mut priorities, mut state) = (mem::with_capacity(ids.len())?, self.lock());
        for &id in ids {
            let priority = if id.is_padding() { Some(f64::NAN) } else { state.index.priority(id) };
            self.selector_panic.check()?;
            let expected = "a prioritized replay, with an exponent above 0";
            let has_none =
                || Error::invalid("priorities", expected, "one that keeps no priorities");
            priorities.push(priority.ok_or_else(has_none)?);
        }
        Ok(priorities)
    }

    /// Waits for the batches selected so far, and finds where `groups` of the steps `ids` are stored. Saves
    /// in progress keep a copy of what is there now.
    pub(crate) fn begin_overwrite(
        &self,
        ids: &[StepId],
        groups: &[usize],
        deadline: &mut Deadline,
    ) -> Result<Overwrite<'_>> {
        self.storage.save_buffer().wait_for_room(deadline)?;
        let permit = self.update_lock.as_ref().map(|lock| lock.update(deadline)).transpose()?;
        let mut state = self.lock();
        let (timeline, mut targets) = (state.index.timeline(), Vec::<Target>::new());
        let (mut count, mut gone) = (0, 0);
        for (place, id) in ids.iter().enumerate().filter(|(_, id)| !id.is_padding()) {
            count += 1;
            let slot = timeline
                .lane_of(id.writer())
                .and_then(|lane| timeline.slot_of_step(lane, id.index()));
            let Some(Location { chunk, row }) = slot.map(|slot| timeline.location(slot)) else {
                gone += 1;
                continue;
            };
            match targets.last_mut() {
                Some(Target { ids, run, .. })
                    if (ids.end, run.chunk, run.row + run.len) == (place, chunk, row) =>
                {
                    ids.end += 1;
                    run.len += 1;
                }
                _ => {
                    let (run, segments) =
                        (Run { chunk, row, len: 1 }, state.store.segments(chunk).clone());
                    mem::push(&mut targets, Target { ids: place..place + 1, run, segments })?;
                }
            }
        }
        let mut unsaved: Vec<Arc<UnsavedPiece>> = Vec::new();
        for target in &targets {
            for &group in groups {
                unsaved.extend(state.store.before_update(self.schema(), group, target.run));
            }
        }
        state.counters.updates += count;
        state.counters.dropped_updates += gone as u64;
        drop(state);
        unsaved.iter().try_for_each(|piece| piece.preserve().map(drop))?;
        Ok(Overwrite { targets, gone, _permit: permit })
    }
}

impl Overwrite<'_> {
    /// Overwrites a group whose rows have `stride` bytes with `values`, one for each id.
    pub(crate) fn write(&self, group: usize, stride: usize, values: &[u8]) -> Result<()> {
        self.targets.iter().try_for_each(|Target { ids, run, segments }| {
            let values = &values[ids.start * stride..ids.end * stride];
            segments[group].overwrite(run.row as usize * stride, values)
        })
    }

    /// How many of the steps are no longer held.
    pub(crate) fn gone(&self) -> usize {
        self.gone
    }
}
