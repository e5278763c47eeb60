//! Planning a read: from anchors and a view to steps, and from those to runs of stored rows.
//!
//! 1. [`Timeline::steps_at`] applies a view's offsets to each anchor. What falls outside the anchor's
//!    episode becomes padding or repeats the nearest step.
//! 2. [`Timeline::frames_at`] does the same once more for a frame stack, with those steps as anchors.
//! 3. [`Timeline::push_runs`] looks up where the rows are.
//!
//! Take an episode in rows 10 to 12, an item anchored at 11, the offsets 0 to 2 with zeros at the edge,
//! and a stack of 2:
//!
//! ```text
//! steps    11      12      padding
//! frames   10 11   11 12   padding padding
//! ```

use std::borrow::Cow;
use std::ops::Range;

use super::{LaneId, Span, Timeline};
use crate::config::{Edge, Reach, View};
use crate::error::Result;
use crate::id::{Location, PAGE_ROWS, Run, Slot, StepId};
use crate::mem;

impl Timeline {
    /// Appends the slots of the lane's `rows`.
    #[inline]
    pub(crate) fn push_spans(
        &self,
        spans: &mut Vec<Span>,
        lane: LaneId,
        mut rows: Range<u64>,
    ) -> Result<()> {
        while !rows.is_empty() {
            let end = rows.end.min((rows.start / PAGE_ROWS + 1) * PAGE_ROWS);
            mem::push(spans, Span::new(self.slot(lane, rows.start), end - rows.start))?;
            rows.start = end;
        }
        Ok(())
    }

    /// The steps that `view` reads for each of `anchors`. The view lists its offsets.
    pub(crate) fn steps_at(&self, anchors: &[Span], view: &View) -> Result<Vec<Span>> {
        self.rows_at(anchors, view, 0, 0).map(Cow::into_owned)
    }

    /// The rows that hold the frames of one key for each of `steps`.
    ///
    /// `shared` says whether the key is either half of a shared observation, and `is_before` whether it is
    /// the `k` and not the `next/k`. Both halves are one sequence of frames, with one more than there are steps.
    pub(crate) fn frames_at<'a>(
        &self,
        steps: &'a [Span],
        frames: &View,
        is_shared: bool,
        is_before: bool,
    ) -> Result<Cow<'a, [Span]>> {
        self.rows_at(steps, frames, -i64::from(is_before), u64::from(is_shared))
    }

    /// Applies `view` with its offsets moved by `shift`, to episodes that start `earlier_start` rows early.
    fn rows_at<'a>(
        &self,
        anchors: &'a [Span],
        view: &View,
        shift: i64,
        earlier_start: u64,
    ) -> Result<Cow<'a, [Span]>> {
        let Reach::Offsets(offsets) = view.reach() else {
            unreachable!("the view lists its offsets")
        };
        if let [Range { start: 0, end: 1 }] = offsets[..] {
            return if shift == 0 {
                Ok(anchors.into())
            } else {
                Ok(self.rows_before(anchors)?.into())
            };
        }
        let lowest = offsets.iter().map(|range| range.start + shift).min().unwrap_or(0);
        let highest = offsets.iter().map(|range| range.end - 1 + shift).max().unwrap_or(0);
        let per_anchor = view.len().unwrap_or(0) as u64;
        self.prefetch_episodes_of(anchors);
        let mut spans = mem::with_capacity(anchors.len() * (offsets.len() + 1))?;
        for anchors in anchors {
            let Some(first) = anchors.first() else {
                mem::push(&mut spans, Span::padding(anchors.len() as u64 * per_anchor))?;
                continue;
            };
            let ((lane, first_row), page) = (self.lane_and_row(first), first.page() as u32);
            for row in first_row..first_row + anchors.len() as u64 {
                let reached = row as i64 + lowest.min(0)..row as i64 + highest.max(0) + 1;
                if self.is_plain_stretch(lane, page, reached) {
                    let span = |range: &Range<i64>| {
                        let first = Slot::new(page, row.wrapping_add_signed(range.start + shift));
                        Span::new(first, (range.end - range.start) as u64)
                    };
                    offsets.iter().try_for_each(|range| mem::push(&mut spans, span(range)))?;
                    continue;
                }
                if view.edge() == Edge::Cross {
                    let mut ranges = self.step_ranges(lane, row, per_anchor);
                    ranges.try_for_each(|rows| self.push_spans(&mut spans, lane, rows))?;
                    continue;
                }
                let before = self.steps_before(lane, row, (-lowest).max(0) as u64) + earlier_start;
                let after = self.steps_from(lane, row, highest.max(0) as u64 + 1);
                let episode = -(before as i64)..after as i64;
                for range in offsets {
                    let range = range.start + shift..range.end + shift;
                    self.push_offsets(&mut spans, (lane, row), range, &episode, view.edge())?;
                }
            }
        }
        Ok(spans.into())
    }

    /// Whether the lane's `rows`, one of which is in `page`, are all held steps in that page, and none starts an
    /// episode. That is so for most short views, whose slots then need no search.
    #[inline(always)]
    fn is_plain_stretch(&self, lane: LaneId, page: u32, rows: Range<i64>) -> bool {
        let (held, first, last) = (self.rows(lane), rows.start as u64, rows.end as u64 - 1);
        held.contains(&first)
            && last < held.end
            && first / PAGE_ROWS == last / PAGE_ROWS
            && self.episode_starts.word(page as usize) >> (first % PAGE_ROWS)
                << (PAGE_ROWS - 1 - (last - first))
                == 0
    }

    /// Asks for what it takes to find each anchor's episode, in a loop so short that the cache misses overlap.
    fn prefetch_episodes_of(&self, anchors: &[Span]) {
        for slot in anchors.iter().filter_map(|span| span.first()) {
            self.episode_starts.prefetch(slot.page());
            let (lane, row) = self.lane_and_row(slot);
            self.lanes[lane].prefetch_slot(row);
        }
    }

    /// Appends the rows at `offsets` from an anchor, whose `episode` has the offsets given.
    #[inline]
    fn push_offsets(
        &self,
        spans: &mut Vec<Span>,
        (lane, anchor): (LaneId, u64),
        offsets: Range<i64>,
        episode: &Range<i64>,
        edge: Edge,
    ) -> Result<()> {
        let row = |offset| anchor.wrapping_add_signed(offset);
        let fill = |spans: &mut Vec<Span>, count: i64, nearest: i64| match edge {
            _ if count == 0 => Ok(()),
            Edge::Repeat => {
                let nearest = Span::repeat_of(self.slot(lane, row(nearest)));
                (0..count).try_for_each(|_| mem::push(spans, nearest))
            }
            _ => mem::push(spans, Span::padding(count as u64)),
        };
        let [start, end] =
            [episode.start, episode.end].map(|at| at.clamp(offsets.start, offsets.end));
        fill(spans, start - offsets.start, episode.start)?;
        if start < end {
            self.push_spans(spans, lane, row(start)..row(end))?;
        }
        fill(spans, offsets.end - end, episode.end - 1)
    }

    /// The row before each of `steps`, which is always held where observations are shared.
    fn rows_before(&self, steps: &[Span]) -> Result<Vec<Span>> {
        if let Some(slots) = Span::single_slots(steps) {
            return mem::collect(slots.map(|slot| Span::of(self.slot_before(slot))));
        }
        let mut spans = mem::with_capacity(steps.len())?;
        for &span in steps {
            let len = span.len() as u64;
            match span.first().map(|first| (first, first.previous_in_page())) {
                None => mem::push(&mut spans, span)?,
                Some((_, Some(before))) => mem::push(&mut spans, Span::new(before, len))?,
                Some((first, None)) => {
                    let (lane, row) = self.lane_and_row(first);
                    self.push_spans(&mut spans, lane, row - 1..row - 1 + len)?;
                }
            }
        }
        Ok(spans)
    }

    #[inline(always)]
    fn slot_before(&self, slot: Slot) -> Slot {
        slot.previous_in_page().unwrap_or_else(|| self.pages.last_slot_before(slot))
    }

    /// Appends where the rows of `spans` are stored. The runs that are there already stay as they are.
    pub(crate) fn push_runs(&self, runs: &mut Vec<Run>, spans: &[Span]) -> Result<()> {
        let run_at = |Location { chunk, row }, len| Run { chunk, row, len };
        if let Some(slots) = Span::single_slots(spans) {
            return self.pages.push_locations(runs, slots, |location| run_at(location, 1));
        }
        if self.pages.are_mostly_listed() {
            let firsts = spans.iter().filter_map(|span| span.first());
            firsts.for_each(|slot| self.pages.prefetch_location(slot));
        }
        let earlier = runs.len();
        let push = |runs: &mut Vec<Run>, location: Location, len| {
            let run = run_at(location, len);
            match runs[earlier..].last_mut() {
                Some(last) if (last.chunk, last.row + last.len) == (run.chunk, run.row) => {
                    last.len += len;
                    Ok(())
                }
                _ => mem::push(runs, run),
            }
        };
        for span in spans {
            let Some(first) = span.first() else {
                mem::push(runs, Run::padding(span.len() as u32))?;
                continue;
            };
            let Some(locations) = self.pages.listed_locations(first) else {
                push(runs, self.location(first), span.len() as u32)?;
                continue;
            };
            for &location in &locations[..span.len()] {
                push(runs, location, 1)?;
            }
        }
        Ok(())
    }

    /// Appends the id of the first step of each of `spans`, in the replay with this `identity`. Padding has zeros.
    pub(crate) fn push_first_ids(
        &self,
        ids: &mut Vec<[u64; 2]>,
        spans: &[Span],
        identity: u32,
    ) -> Result<()> {
        let id_of = |slot| {
            let (lane, row) = self.lane_and_row(slot);
            StepId::new(identity, self.writer_of(lane), row).into()
        };
        match Span::single_slots(spans) {
            Some(slots) => mem::extend(ids, slots.map(id_of)),
            None => mem::extend(ids, spans.iter().map(|span| span.first().map_or([0; 2], id_of))),
        }
    }

    /// The places among `steps` after which an episode ended although no flag says so.
    pub(crate) fn cut_offs_among(&self, steps: &[Span]) -> Vec<usize> {
        let (mut places, mut passed) = (Vec::new(), 0);
        for span in steps.iter().take_while(|_| !self.cut_offs.is_unused()) {
            if let Some(first) = span.first() {
                let bits = self.cut_offs.word(first.page()) >> first.place_in_page();
                let cut_offs = (0..span.len()).take_while(|&at| bits >> at != 0);
                places.extend(cut_offs.filter(|&at| bits >> at & 1 == 1).map(|at| passed + at));
            }
            passed += span.len();
        }
        places
    }
}
