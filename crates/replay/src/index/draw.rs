//! Choosing the items of a batch, and changing the priorities that they are chosen by.

use std::ops::Range;

use stepwell_streams::Rng;

use super::online::live_item;
use super::{Index, LaneId};
use crate::error::Result;
use crate::id::{ItemId, StepId};
use crate::mem;

impl Index {
    /// Fills `chosen`, and appends the items' importance weights to `weights` if that is given.
    ///
    /// A draw for training empties the online queue first, and has the effects that sampling is set to
    /// have. The steps of the items that it removes stay until [`Self::drop_steps_of_consumed`].
    pub(crate) fn draw(
        &mut self,
        mut chosen: &mut [ItemId],
        rng: &mut Rng,
        is_training: bool,
        mut weights: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        let zeroes = self.masses.as_ref().is_some_and(|masses| masses.options().zeroes_on_sample());
        let (zeroes, consumes) =
            (is_training && zeroes, is_training && self.eviction.removes_on_sample());
        while !chosen.is_empty() {
            let online =
                is_training.then(|| self.online.pop(&self.timeline, &self.items)).flatten();
            // An effect changes what may be drawn next, so those draws go one by one.
            let count = if zeroes || consumes || online.is_some() { 1 } else { chosen.len() };
            let drawn = chosen.split_off_mut(..count).expect("that many are left");
            match online {
                Some(anchor) => drawn[0] = anchor.into(),
                None => self.items.select(self.timeline.page_count(), rng, drawn)?,
            }
            if let Some(weights) = &mut weights {
                let selector = self.items.selector();
                let weight =
                    |&item| if online.is_some() { 1.0 } else { selector.weight(item) as f32 };
                weights.extend(drawn.iter().map(weight));
            }
            if let Some(masses) = self.masses.as_mut().filter(|_| zeroes) {
                masses.zero_item(&self.timeline, &mut self.items, drawn[0].into());
            }
            if consumes {
                self.items.consume(drawn[0].into());
            }
        }
        Ok(())
    }

    pub(crate) fn online_len(&self) -> usize {
        self.online.len(&self.timeline, &self.items)
    }

    /// Drops the steps that only `consumed` items needed.
    pub(crate) fn drop_steps_of_consumed(&mut self, consumed: &[ItemId]) {
        let lanes =
            Vec::from_iter(consumed.iter().map(|&item| self.timeline.lane_and_row(item.into()).0));
        lanes.into_iter().for_each(|lane| self.drop_unneeded_steps(lane));
    }

    /// The priority of a step, or of the item that it anchors: NaN if that is gone, and `None` if none is kept.
    pub(crate) fn priority(&mut self, id: StepId) -> Option<f64> {
        let Some(masses) = &self.masses else {
            let anchor = live_item(&self.timeline, &self.items, id.writer(), id.index());
            return anchor
                .map_or(Some(f64::NAN), |anchor| self.items.selector().priority(anchor.into()));
        };
        self.timeline.slot_of_id(id).map_or(Some(f64::NAN), |slot| masses.priority(slot))
    }

    /// Sets the priorities of these steps, or of the items that they anchor, and returns how many are gone.
    pub(crate) fn set_priorities(
        &mut self,
        updates: impl Iterator<Item = (StepId, f64)>,
    ) -> Result<usize> {
        if self.masses.is_some() {
            self.set_step_priorities(updates)
        } else {
            self.set_item_priorities(updates)
        }
    }

    fn set_item_priorities(
        &mut self,
        updates: impl Iterator<Item = (StepId, f64)>,
    ) -> Result<usize> {
        let (mut live, mut gone) = (mem::with_capacity(updates.size_hint().1.unwrap_or(0))?, 0);
        for (id, priority) in updates {
            match live_item(&self.timeline, &self.items, id.writer(), id.index()) {
                Some(anchor) => live.push((anchor.into(), priority)),
                None => gone += 1,
            }
        }
        self.items.selector().set_priorities(&live);
        Ok(gone)
    }

    fn set_step_priorities(
        &mut self,
        updates: impl Iterator<Item = (StepId, f64)>,
    ) -> Result<usize> {
        let (timeline, masses) =
            (&self.timeline, self.masses.as_mut().expect("steps have priorities"));
        let mut changed: Vec<(LaneId, Range<u64>)> =
            mem::with_capacity(updates.size_hint().1.unwrap_or(0))?;
        let mut gone = 0;
        for (id, priority) in updates {
            let (lane, row) = (timeline.lane_of(id.writer()), id.index());
            let Some((lane, slot)) =
                lane.zip(lane.and_then(|lane| timeline.slot_of_step(lane, row)))
            else {
                gone += 1;
                continue;
            };
            masses.set_priority(timeline, slot, Some(priority));
            // Consecutive steps are refreshed together, so that each of their items is worked out once.
            match changed.last_mut() {
                Some((same, rows))
                    if *same == lane
                        && rows.end <= row
                        && timeline.next_step(lane, rows.end - 1) == row =>
                {
                    rows.end = row + 1;
                }
                _ => changed.push((lane, row..row + 1)),
            }
        }
        for (lane, rows) in changed {
            masses.refresh_items(timeline, &mut self.items, lane, rows);
        }
        Ok(gone)
    }
}
