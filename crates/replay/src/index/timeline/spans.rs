//! Planning a read: from anchors and a view to steps, and from those to runs of stored rows.
//!
//! 1. [`Timeline::steps_at`] applies a view's offsets to each anchor. What falls outside the anchor's
//!    episode becomes padding or repeats the nearest step.
//! 2. [`Timeline::frames_at`] does the same once more for a frame stack, with those steps as anchors.
//! 3. [`Timeline::runs`] looks up where the rows are.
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

use super::{LaneId, Timeline};
use crate::config::{Edge, Reach, View};
use crate::error::Result;
use crate::id::{Location, PAGE_ROWS, Run, Slot};
use crate::mem;

/// So many are asked for before the first is read, so that their cache misses overlap.
const LOCATIONS_FETCHED_AT_ONCE: usize = 256;

/// Consecutive slots of one page, or padding.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    first: Slot,
    len: u32,
    is_padding: bool,
    /// Whether it stands in for a step outside the episode.
    is_repeat: bool,
}

impl Span {
    #[inline(always)]
    pub(crate) fn of(slot: Slot) -> Self {
        Self { first: slot, len: 1, is_padding: false, is_repeat: false }
    }

    pub(crate) fn padding(len: u64) -> Self {
        Self { first: Slot::new(0, 0), len: len as u32, is_padding: true, is_repeat: false }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len as usize
    }

    /// Whether its steps are those that were asked for, and neither padding nor repeats.
    #[inline(always)]
    pub(crate) fn is_real(self) -> bool {
        !(self.is_padding || self.is_repeat)
    }

    /// Its first slot, unless it is padding.
    #[inline(always)]
    pub(crate) fn first(self) -> Option<Slot> {
        (!self.is_padding).then_some(self.first)
    }
}

/// Whether each span is one row, as with transitions. Loops over such are short, so that their cache misses overlap.
#[inline]
fn are_single_rows(spans: &[Span]) -> bool {
    spans.iter().all(|span| span.len == 1 && !span.is_padding)
}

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
            let len = (end - rows.start) as u32;
            mem::push(spans, Span { len, ..Span::of(self.slot(lane, rows.start)) })?;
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
            let Some((lane, first_row)) = anchors.first().map(|slot| self.lane_and_row(slot))
            else {
                mem::push(&mut spans, Span::padding(u64::from(anchors.len) * per_anchor))?;
                continue;
            };
            let page = anchors.first.page() as u32;
            for row in first_row..first_row + u64::from(anchors.len) {
                let reached = row as i64 + lowest.min(0)..row as i64 + highest.max(0) + 1;
                if self.is_plain_stretch(lane, page, reached) {
                    let span = |range: &Range<i64>| Span {
                        len: (range.end - range.start) as u32,
                        ..Span::of(Slot::new(page, row.wrapping_add_signed(range.start + shift)))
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
                let nearest = Span { is_repeat: true, ..Span::of(self.slot(lane, row(nearest))) };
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
        if are_single_rows(steps) {
            let before = |span: &Span| {
                Span::of(span.first.previous_in_page().unwrap_or_else(|| {
                    let (lane, row) = self.lane_and_row(span.first);
                    self.slot(lane, row - 1)
                }))
            };
            return mem::collect(steps.iter().map(before));
        }
        let mut spans = mem::with_capacity(steps.len())?;
        for &span in steps {
            match span.first().map(Slot::previous_in_page) {
                None => mem::push(&mut spans, span)?,
                Some(Some(first)) => mem::push(&mut spans, Span { first, ..span })?,
                Some(None) => {
                    let (lane, row) = self.lane_and_row(span.first);
                    self.push_spans(&mut spans, lane, row - 1..row - 1 + u64::from(span.len))?;
                }
            }
        }
        Ok(spans)
    }

    /// Where the rows of `spans` are stored.
    pub(crate) fn runs(&self, spans: &[Span]) -> Result<Vec<Run>> {
        let run_at = |Location { chunk, row }, len| Run { chunk, row, len };
        if are_single_rows(spans) {
            let mut runs = mem::with_capacity(spans.len())?;
            for spans in spans.chunks(LOCATIONS_FETCHED_AT_ONCE) {
                for span in spans {
                    self.pages
                        .listed_locations(span.first)
                        .inspect(|own| mem::prefetch(own.as_ptr()));
                }
                runs.extend(spans.iter().map(|span| run_at(self.location(span.first), 1)));
            }
            return Ok(runs);
        }
        let mut runs: Vec<Run> = mem::with_capacity(spans.len())?;
        let push = |runs: &mut Vec<Run>, location: Location, len| {
            let run = run_at(location, len);
            match runs.last_mut() {
                Some(last) if (last.chunk, last.row + last.len) == (run.chunk, run.row) => {
                    last.len += len;
                    Ok(())
                }
                _ => mem::push(runs, run),
            }
        };
        for span in spans {
            let Some(first) = span.first() else {
                mem::push(&mut runs, Run::padding(span.len))?;
                continue;
            };
            let Some(locations) = self.pages.listed_locations(first) else {
                push(&mut runs, self.location(first), span.len)?;
                continue;
            };
            for &location in &locations[..span.len()] {
                push(&mut runs, location, 1)?;
            }
        }
        Ok(runs)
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
