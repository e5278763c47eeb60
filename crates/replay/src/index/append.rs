//! New steps, and the items and episodes that they complete.

use super::{Index, LaneId, LaneRange, Places};
use crate::id::{ItemId, Location};

/// The next step of each of some lanes.
#[derive(Clone, Copy)]
pub(crate) struct NewSteps<'a> {
    pub lanes: LaneRange,
    /// Where an episode's first observation has a row, that is the one before its first step's.
    pub locations: &'a [Location],
    /// Those that start an episode. Only the first step may thereby cut one off.
    pub starts: Places,
    /// Those that end an episode.
    pub ends: Places,
    pub priorities: Option<&'a [f64]>,
}

impl Index {
    /// The most steps that are appended, or evicted, at once.
    ///
    /// An append evicts only after the last of them. That leaves the same steps only where each is an item, and
    /// none is kept for the sake of later ones. A longer window, for one, could be completed although its first
    /// step should already have gone.
    #[inline(always)]
    pub(crate) fn most_steps_at_once(&self) -> usize {
        let keeps_history = self.eviction.rows_needed_before_anchor().is_some_and(|rows| rows > 0);
        if self.windowing.every_step_is_an_item() && !keeps_history { Places::LIMIT } else { 1 }
    }

    /// Records steps, whose rewards `reward_of` gives by their place, and evicts what no longer fits.
    #[inline(always)]
    pub(crate) fn append(&mut self, steps: NewSteps<'_>, reward_of: impl Fn(usize) -> f64) {
        match *steps.locations {
            // A copy for one step, in which the loops fall away.
            [location] => {
                let lanes = LaneRange::one(steps.lanes.first());
                self.append_in_passes(
                    NewSteps { lanes, locations: &[location], ..steps },
                    reward_of,
                );
            }
            _ => self.append_several(steps, reward_of),
        }
    }

    #[inline(never)]
    fn append_several(&mut self, steps: NewSteps<'_>, reward_of: impl Fn(usize) -> f64) {
        self.append_in_passes(steps, reward_of);
    }

    /// Each part of the index takes all the steps in one short loop.
    #[inline(always)]
    fn append_in_passes(&mut self, steps: NewSteps<'_>, reward_of: impl Fn(usize) -> f64) {
        let NewSteps { lanes, priorities, .. } = steps;
        let priority_of = |place: usize| priorities.map(|priorities| priorities[place]);
        if steps.starts.has_first() {
            self.cut_off_episode(lanes.first());
        }
        let slots = &mut self.slots[..lanes.len()];
        self.timeline.push_steps(lanes, steps.locations, steps.starts, slots);
        self.eviction.add_steps(lanes);
        self.episodes.count_steps(lanes, reward_of);
        if self.windowing.every_step_is_an_item()
            && !self.windowing.is_online()
            && self.masses.is_none()
        {
            self.items.insert(slots, priorities);
            self.eviction.add_items(lanes);
        } else {
            (0..lanes.len())
                .for_each(|place| self.complete_window(lanes.at(place), priority_of(place)));
        }
        for place in steps.ends {
            self.end_episode(lanes.at(place), priority_of(place));
        }
        self.enforce_capacity(lanes);
    }

    pub(super) fn room_for_slots() -> Box<[ItemId]> {
        [ItemId::from_index(0); Places::LIMIT].into()
    }

    /// Counts the lane's newest step toward its next window, and makes that an item if it is whole.
    #[inline]
    fn complete_window(&mut self, lane: LaneId, priority: Option<f64>) {
        let row = self.timeline.rows(lane).end - 1;
        if let Some(masses) = &mut self.masses {
            masses.set_priority(&self.timeline, self.timeline.slot(lane, row), priority);
        }
        if let Some(anchor) = self.next_windows.count_step(&self.timeline, lane, row) {
            self.insert_item(lane, anchor, priority);
        }
    }

    /// Ends the lane's episode, if it is in one, although no flag said so.
    #[inline(never)]
    pub(crate) fn cut_off_episode(&mut self, lane: LaneId) {
        if self.episodes.is_in_episode(lane) {
            self.timeline.cut_off(lane);
            self.end_episode(lane, None);
            self.enforce_capacity(LaneRange::one(lane));
        }
    }

    #[inline(never)]
    fn end_episode(&mut self, lane: LaneId, priority: Option<f64>) {
        if let Some(anchor) = self.next_windows.end_episode(lane) {
            self.insert_item(lane, anchor, priority);
        }
        self.episodes.finish(lane, self.timeline.writer_of(lane));
        self.drop_unneeded_steps(lane);
    }

    /// Makes an item, with the `priority` that its writer gave unless its steps decide that.
    #[inline(always)]
    pub(super) fn insert_item(&mut self, lane: LaneId, anchor: u64, priority: Option<f64>) {
        let priority = self.priority_from_steps(lane, anchor).or(priority);
        let item = self.timeline.slot(lane, anchor).into();
        self.items.insert(&[item], priority.as_ref().map(std::slice::from_ref));
        self.eviction.add_items(LaneRange::one(lane));
        if self.windowing.is_online() {
            self.online.offer(&self.timeline, &self.items, lane, anchor);
        }
    }

    #[inline(always)]
    pub(super) fn priority_from_steps(&self, lane: LaneId, anchor: u64) -> Option<f64> {
        self.masses.as_ref().map(|masses| masses.item_priority(&self.timeline, lane, anchor))
    }
}
