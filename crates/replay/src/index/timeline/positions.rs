//! Steps by position: one lane's after another, oldest first, in the order of their writers.

use std::ops::Range;

use super::lane::Lane;
use super::{LaneId, Span, Timeline};
use crate::error::Result;
use crate::id::{PAGE_ROWS, Slot, StepId};
use crate::mem;

impl Timeline {
    /// The lane and the row at each of `positions`, which are all below [`Self::len`].
    pub(crate) fn steps_at_positions(
        &self,
        positions: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = (LaneId, u64)> {
        let (mut lanes, mut passed) = (self.lanes(), 0);
        // The lanes so far, each with the position after its last step.
        let mut ends: Vec<(usize, LaneId)> = Vec::new();
        let mut previous: Option<(usize, LaneId, u64)> = None;
        positions.map(move |position| {
            while passed <= position {
                let lane = lanes.next().expect("the position is that of a step");
                passed += self.steps_in(lane);
                ends.push((passed, lane));
            }
            let (end, lane) = ends[ends.partition_point(|&(end, _)| end <= position)];
            let row = match previous {
                Some((before, same, row)) if (before + 1, same) == (position, lane) => {
                    self.next_step(lane, row)
                }
                _ => self.step_from_end(lane, (end - position) as u64),
            };
            previous = Some((position, lane, row));
            (lane, row)
        })
    }

    /// The rows of the lane's held steps, one range for each episode.
    pub(crate) fn episodes(&self, lane: LaneId) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = self.rows(lane);
        let from = move |row| (row < end).then(|| row..row + self.steps_from(lane, row, end - row));
        std::iter::successors(from(start), move |episode| from(episode.end + self.reset_rows))
    }

    /// The slot of a step of this replay, if it is held.
    pub(crate) fn slot_of_id(&self, id: StepId) -> Option<Slot> {
        self.slot_of_step(self.lane_of(id.writer())?, id.index())
    }

    /// The row of the step that is the first of the lane's newest `count`.
    fn step_from_end(&self, id: LaneId, count: u64) -> u64 {
        let (lane, end) = (&self.lanes[id], self.newest[id].end);
        if self.reset_rows == 0 {
            return end - count;
        }
        let steps_before = end - lane.reset_rows_added - count;
        let page = self.page_of_step(lane, steps_before);
        // Each reset row up to the step moves it on by one place.
        let mut place = steps_before - self.pages.steps_added_before(page);
        let mut resets = self.episode_starts.word(page as usize);
        while u64::from(resets.trailing_zeros()) <= place {
            (resets, place) = (resets & (resets - 1), place + 1);
        }
        self.lane_and_row(Slot::new(page, place)).1
    }

    /// The page of the held step that came after `steps_before` others.
    ///
    /// A page has at most 64 steps, so the step is at least so many pages from either end of the lane.
    /// The longer the episodes, the fewer pages that leaves to search.
    fn page_of_step(&self, lane: &Lane, steps_before: u64) -> u32 {
        let start_of = |place: usize| self.pages.steps_added_before(lane.pages[place]);
        let last = lane.pages.len() - 1;
        let mut low = ((steps_before - start_of(0)) / PAGE_ROWS) as usize;
        let mut high =
            last - start_of(last).saturating_sub(steps_before).div_ceil(PAGE_ROWS) as usize;
        while low < high {
            let middle = (low + high).div_ceil(2);
            (low, high) =
                if start_of(middle) <= steps_before { (middle, high) } else { (low, middle - 1) };
        }
        lane.pages[low]
    }

    /// The slots of `steps`, in as few spans as there can be.
    pub(crate) fn spans_of_steps(
        &self,
        steps: impl Iterator<Item = (LaneId, u64)>,
    ) -> Result<Vec<Span>> {
        let (mut spans, mut steps) = (Vec::new(), steps.peekable());
        while let Some((lane, first)) = steps.next() {
            let mut end = first + 1;
            while !end.is_multiple_of(PAGE_ROWS) && steps.next_if_eq(&(lane, end)).is_some() {
                end += 1;
            }
            self.push_spans(&mut spans, lane, first..end)?;
        }
        Ok(spans)
    }

    /// The steps that are held of each writer's `rows`.
    pub(crate) fn held_steps(&self, rows: &[(u64, Range<u64>)]) -> Result<Vec<Span>> {
        let mut spans = mem::with_capacity(rows.len())?;
        for (writer, wanted) in rows {
            let Some(lane) = self.lane_of(*writer) else { continue };
            let held = self.rows(lane);
            let (start, end) = (wanted.start.max(held.start), wanted.end.min(held.end));
            let Some(first) = (start..end).find(|&row| self.slot_of_step(lane, row).is_some())
            else {
                continue;
            };
            for steps in
                self.step_ranges(lane, first, end - first).take_while(|steps| steps.start < end)
            {
                self.push_spans(&mut spans, lane, steps.start..steps.end.min(end))?;
            }
        }
        Ok(spans)
    }
}
