//! Steps by position or by index, whatever the replay's items are.

use std::ops::Range;
use std::sync::Arc;

use stepwell_batch::{Batch, Slice, Tensor};

use super::gather::{Memory, gather};
use crate::config::Stacks;
use crate::core::Plan;
use crate::error::{Error, Result};
use crate::id::StepId;
use crate::index::{Span, Timeline};
use crate::mem;
use crate::ops::reading::Reading;
use crate::ops::shared::Shared;
use crate::sync::Deadline;

/// Which steps to read.
pub(crate) enum Steps<'a> {
    At(&'a [isize]),
    In(Slice),
    /// Those that are held of each writer's indices.
    OfWriters(&'a [(u64, Range<u64>)]),
    WithIds(&'a [StepId]),
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Previous,
    Next,
}

/// Steps whose chunks are held on to until they are read.
pub(crate) struct HeldSteps {
    shared: Arc<Shared>,
    /// `None` if the replay had no spec.
    read: Option<(Arc<Reading>, Plan)>,
}

impl Steps<'_> {
    fn find(&self, timeline: &Timeline) -> Result<Vec<Span>> {
        match self {
            Self::At(positions) => timeline.spans_of_steps(
                timeline.steps_at_positions(from_start(positions, timeline.len())?.into_iter()),
            ),
            Self::In(slice) => {
                timeline.spans_of_steps(timeline.steps_at_positions(slice.indices(timeline.len())?))
            }
            Self::OfWriters(rows) => timeline.held_steps(rows),
            Self::WithIds(ids) => {
                let mut spans = mem::with_capacity(ids.len())?;
                for (place, &id) in ids.iter().enumerate() {
                    spans.push(match timeline.slot_of_id(id) {
                        _ if id.is_padding() => Span::padding(1),
                        Some(slot) => Span::of(slot),
                        None => {
                            let got = format_args!("one that is gone at index {place}");
                            return Err(Error::invalid("ids", "steps that are still held", got));
                        }
                    });
                }
                Ok(spans)
            }
        }
    }
}

/// Each of `positions` among `len` steps, with the negative ones counted from the end.
fn from_start(positions: &[isize], len: usize) -> Result<Vec<usize>> {
    let mut resolved = mem::with_capacity(positions.len())?;
    for &position in positions {
        let from_start =
            if position < 0 { len.checked_add_signed(position) } else { Some(position as usize) };
        let outside =
            || Error::invalid("position", format_args!("that of one of {len} steps"), position);
        resolved.push(from_start.filter(|&place| place < len).ok_or_else(outside)?);
    }
    Ok(resolved)
}

impl Shared {
    /// Holds on to `steps`, and keeps updates out until they are read.
    pub(crate) fn hold_steps(
        self: &Arc<Self>,
        steps: Steps<'_>,
        keys: Option<&[String]>,
        stacks: &Stacks,
    ) -> Result<HeldSteps> {
        stacks.validate()?;
        let Some(reading) = self.reading_of_steps(keys, stacks)? else {
            steps.find(&Timeline::default())?;
            return Ok(HeldSteps { shared: self.clone(), read: None });
        };
        let permit = self.core().read_permit(&Deadline::new(None))?;
        let mut plans = self
            .core()
            .resolve(reading.lookup(), |index| Ok(vec![(steps.find(index.timeline())?, ())]))?;
        let read = plans.pop().map(|(plan, ())| (reading, plan.with(Vec::new(), permit)));
        Ok(HeldSteps { shared: self.clone(), read })
    }

    /// The steps with `ids`, along the leading axes of those.
    pub(crate) fn steps_with_ids(
        self: &Arc<Self>,
        ids: &Tensor,
        keys: Option<&[String]>,
        stacks: &Stacks,
    ) -> Result<Batch> {
        let steps = self.hold_steps(Steps::WithIds(&self.own_ids(ids)?), keys, stacks)?.read()?;
        let leading = &ids.shape()[..ids.rank() - 1];
        Ok(steps.map(|_, tensor| tensor.reshape(&[leading, &tensor.shape()[1..]].concat()))?)
    }

    pub(crate) fn holds(&self, ids: &Tensor) -> Result<Vec<bool>> {
        let ids = self.own_ids(ids)?;
        self.core().ask(|index| {
            let is_held =
                |&id: &StepId| !id.is_padding() && index.timeline().slot_of_id(id).is_some();
            mem::collect(ids.iter().map(is_held))
        })
    }

    /// The positions of each episode's held steps.
    pub(crate) fn positions_of_episodes(&self) -> Vec<Range<usize>> {
        self.core().ask(|index| {
            let (timeline, mut passed) = (index.timeline(), 0);
            let episodes = timeline.lanes().flat_map(|lane| timeline.episodes(lane));
            let positions = episodes.map(|rows| {
                let start = passed;
                passed += (rows.end - rows.start) as usize;
                start..passed
            });
            positions.collect()
        })
    }

    /// Each writer that has steps, with the range of their indices.
    pub(crate) fn rows_of_writers(&self) -> Vec<(u64, Range<u64>)> {
        self.core().ask(|index| {
            let timeline = index.timeline();
            let lanes = timeline.lanes().filter(|&lane| timeline.steps_in(lane) > 0);
            lanes.map(|lane| (timeline.writer_of(lane), timeline.rows(lane))).collect()
        })
    }

    /// For each position, that of the step beside it in its episode, or its own if there is none.
    pub(crate) fn neighbours(
        &self,
        positions: &[isize],
        direction: Direction,
    ) -> Result<Vec<isize>> {
        self.core().ask(|index| {
            let timeline = index.timeline();
            let positions = from_start(positions, timeline.len())?;
            let steps = timeline.steps_at_positions(positions.iter().copied());
            let neighbour = |(&position, (lane, row))| match direction {
                Direction::Previous => {
                    position as isize - timeline.steps_before(lane, row, 1) as isize
                }
                Direction::Next => {
                    position as isize + timeline.steps_from(lane, row, 2) as isize - 1
                }
            };
            Ok(positions.iter().zip(steps).map(neighbour).collect())
        })
    }

    /// The position of each writer's newest step, where its episode is still going on.
    pub(crate) fn unfinished_positions(&self) -> Vec<isize> {
        self.core().ask(|index| {
            let (timeline, mut passed) = (index.timeline(), 0);
            let newest = timeline.lanes().filter_map(|lane| {
                passed += timeline.steps_in(lane) as isize;
                (timeline.steps_in(lane) > 0 && index.is_in_episode(lane)).then_some(passed - 1)
            });
            newest.collect()
        })
    }
}

impl HeldSteps {
    pub(crate) fn len(&self) -> usize {
        self.read.as_ref().map_or(0, |(_, plan)| plan.anchors())
    }

    /// Lets updates go on until the steps are read.
    pub(crate) fn allowing_updates(mut self) -> Self {
        self.read.iter_mut().for_each(|(_, plan)| drop(plan.take_permit()));
        self
    }

    pub(crate) fn read(self) -> Result<Batch> {
        let Some((reading, mut plan)) = self.read else { return Ok(Batch::new()) };
        gather(&self.shared, &reading, &mut plan, Memory::Pool { threads: 1 })?.with_new_rewards()
    }
}
