//! Making items: deciding, step by step, where a writer's windows are anchored.
//!
//! Each lane counts the steps of its next window. When that has its full length it becomes an item, and
//! the next one starts a stride later. If windows stay within episodes, the count starts again with each
//! episode. If they are padded, an episode whose last steps no window has covered makes a short one.
//!
//! With a length of 3, a stride of 2 and padding, an episode of 6 steps goes like this:
//!
//! ```text
//! step      0   1   2        3   4        5   end
//! counted   1   2   3 -> 1   2   3 -> 1   2   0
//! item              at 0         at 2         at 4, with two steps
//! ```

use super::timeline::{LaneId, PerLane, Timeline};
use crate::config::Windowing;
use crate::format;

pub(super) struct NextWindows {
    windowing: Windowing,
    of_lanes: PerLane<NextWindow>,
}

#[derive(Clone, Copy, Default)]
struct NextWindow {
    /// The row of its first step, if `steps` is positive.
    anchor: u64,
    /// Its steps so far. If negative, the steps still to skip before it starts.
    steps: i64,
    /// How many of those an earlier window covers.
    covered_steps: i64,
}

impl NextWindows {
    pub(super) fn new(windowing: Windowing) -> Self {
        Self { windowing, of_lanes: PerLane::default() }
    }

    pub(super) fn open_lane(&mut self, lane: LaneId) {
        self.of_lanes.set(lane, NextWindow::default());
    }

    pub(super) fn close_lane(&mut self, lane: LaneId) {
        self.of_lanes[lane].steps = 0;
    }

    /// The anchor of the lane's window in progress, if it has one.
    #[inline(always)]
    pub(super) fn anchor(&self, lane: LaneId) -> Option<u64> {
        let window = &self.of_lanes[lane];
        (window.steps > 0).then_some(window.anchor)
    }

    /// Counts the lane's step at `row`, and returns the anchor of the window that it completes.
    #[inline(always)]
    pub(super) fn count_step(
        &mut self,
        timeline: &Timeline,
        lane: LaneId,
        row: u64,
    ) -> Option<u64> {
        if self.windowing.every_step_is_an_item() {
            return Some(row);
        }
        let window = &mut self.of_lanes[lane];
        window.steps += 1;
        if window.steps == 1 {
            window.anchor = row;
        }
        if window.steps != self.windowing.length() as i64 {
            return None;
        }
        window.covered_steps = window.steps;
        let anchor = window.anchor;
        self.move_on(timeline, lane);
        Some(anchor)
    }

    /// Gives up the window in progress if it starts at the lane's oldest step, which is about to be evicted.
    #[inline(always)]
    pub(super) fn before_evicting(&mut self, timeline: &Timeline, lane: LaneId) {
        if !self.windowing.every_step_is_an_item()
            && self.anchor(lane) == Some(timeline.rows(lane).start)
        {
            self.move_on(timeline, lane);
        }
    }

    /// Moves the lane's next window on by one stride.
    fn move_on(&mut self, timeline: &Timeline, lane: LaneId) {
        let (window, stride) = (&mut self.of_lanes[lane], self.windowing.stride());
        window.steps -= stride as i64;
        window.covered_steps = (window.covered_steps - stride as i64).max(0);
        if window.steps > 0 {
            window.anchor = (0..stride).fold(window.anchor, |row, _| timeline.next_step(lane, row));
        }
    }

    /// Takes note of an episode's end, and returns the anchor of the short window that this completes.
    pub(super) fn end_episode(&mut self, lane: LaneId) -> Option<u64> {
        if self.windowing.crosses_episodes() {
            return None;
        }
        let window = &mut self.of_lanes[lane];
        let has_uncovered_steps = window.steps > window.covered_steps;
        (window.steps, window.covered_steps) = (0, 0);
        (self.windowing.is_padded() && has_uncovered_steps).then_some(window.anchor)
    }

    pub(super) fn save_lane(&self, lane: LaneId, saved: &mut format::Lane) {
        let NextWindow { anchor, steps, covered_steps } = self.of_lanes[lane];
        (saved.window_anchor, saved.window_steps, saved.window_covered_steps) =
            (anchor, steps, covered_steps);
    }

    /// Takes up a lane's saved window. False unless the lane holds its steps, and all those of the
    /// `newest` item.
    pub(super) fn restore_lane(
        &mut self,
        timeline: &Timeline,
        lane: LaneId,
        saved: &format::Lane,
        newest: Option<u64>,
    ) -> bool {
        let (anchor, steps, covered_steps) =
            (saved.window_anchor, saved.window_steps, saved.window_covered_steps);
        self.of_lanes.set(lane, NextWindow { anchor, steps, covered_steps });

        let (windowing, end) = (self.windowing, timeline.rows(lane).end);
        let steps_from = |row| match windowing.crosses_episodes() {
            true => timeline.step_ranges(lane, row, end).map(|steps| steps.count() as u64).sum(),
            false => timeline.steps_from(lane, row, end),
        };
        let is_in_progress = || {
            timeline.slot_of_step(lane, anchor).is_some()
                && newest.is_none_or(|newest| newest < anchor)
                && steps_from(anchor) == steps as u64
                && (windowing.crosses_episodes()
                    || (saved.episode_steps > 0 && anchor + steps as u64 == end))
        };
        newest.is_none_or(|newest| steps_from(newest) >= windowing.fewest_steps())
            && (-(windowing.stride() as i64)..windowing.length() as i64).contains(&steps)
            && (0..=windowing.length() as i64).contains(&covered_steps)
            && (steps <= 0 || is_in_progress())
    }
}
