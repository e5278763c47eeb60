//! Copying in the steps of another replay, in the order in which that got them.
//!
//! 1. Under the other's lock, divide its steps into *stretches*, each of one writer, episode and chunk, and hold
//!    on to their rows. A long stretch is a *block* of its own, which is read in place. Short ones, such as a
//!    vector writer's, are read together.
//! 2. Add block after block. Each writer of the other gets one here, which stays open for as long as it may have
//!    been there. So what a capacity evicts is what it would have evicted had the steps come here at first.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use stepwell_streams::Interrupt;

use super::add::{Adder, Input};
use super::read::{Memory, gather};
use super::reading::Reading;
use super::shared::Shared;
use crate::config::Stacks;
use crate::error::{Error, Result, require};
use crate::index::{Index, LaneId, Span, Timeline};
use crate::mem;

/// About how many bytes are read and added at a time.
const BLOCK_BYTES: usize = 4 << 20;
/// A stretch is long if it has this share of a block.
const LONG_STRETCHES_IN_BLOCK: usize = 64;

struct Stretch {
    writer: u64,
    steps: usize,
    ends_episode: bool,
}

/// A writer of the other replay that has steps.
struct SourceWriter {
    number: u64,
    /// Writers that have the same one were never open at the same time.
    quota: u32,
    steps: usize,
}

/// The writers here that stand for those of the other replay.
struct Copies<'a> {
    target: &'a Arc<Shared>,
    /// In the order of their numbers.
    unopened: VecDeque<SourceWriter>,
    /// By the number of the source's writer, each with the steps that are still to come.
    open: BTreeMap<u64, (Adder, usize)>,
    latest_with_quota: BTreeMap<u32, u64>,
}

impl Shared {
    pub(crate) fn append(self: &Arc<Self>, other: &Arc<Self>) -> Result<()> {
        require(!Arc::ptr_eq(self, other), "append", "another replay", "this one")?;
        let Some(schema) = other.schema() else { return Ok(()) };
        let keys = Some(schema.spec().keys().paths());
        let reading = Reading::of_steps(schema, other.core().settings(), keys, &Stacks::default())?;
        let (open, latest_with_quota, unopened) = Default::default();
        let mut copies = Copies { target: self, unopened, open, latest_with_quota };
        let plans = other.core().resolve(reading.lookup(), |index| {
            copies.unopened = source_writers(index);
            blocks(index, BLOCK_BYTES.div_ceil(schema.row_bytes()))
        })?;

        for (mut plan, stretches) in plans {
            if self.core().is_closed() {
                return Err(Error::Closed);
            } else if Interrupt::current().is_some_and(|interrupt| interrupt.is_raised()) {
                return Err(Error::Interrupted);
            }
            let steps = gather(other, &reading, &mut plan, Memory::StoreWherePossible)?
                .with_new_rewards()?;
            drop(plan);
            let mut start = 0;
            for stretch in stretches {
                let adder = copies.adder_for(&stretch)?;
                adder.add_steps(Input::new(&steps.slice(0, start..start + stretch.steps)?))?;
                if stretch.ends_episode {
                    adder.end_episodes(&[true])?;
                }
                start += stretch.steps;
            }
        }
        Ok(())
    }
}

impl Copies<'_> {
    /// Opens the stretch's writer, after all that have a lower number.
    fn adder_for(&mut self, stretch: &Stretch) -> Result<&mut Adder> {
        while self.unopened.front().is_some_and(|next| next.number <= stretch.writer) {
            let SourceWriter { number, quota, steps } =
                self.unopened.pop_front().expect("there is one");
            if let Some(earlier) = self.latest_with_quota.insert(quota, number)
                && matches!(self.open.get(&earlier), Some((_, 0)))
            {
                self.open.remove(&earlier);
            }
            self.open.insert(number, (Adder::for_copies(self.target)?, steps));
        }
        let (adder, steps_to_come) =
            self.open.get_mut(&stretch.writer).expect("it has steps to come");
        *steps_to_come -= stretch.steps;
        Ok(adder)
    }
}

fn source_writers(index: &Index) -> VecDeque<SourceWriter> {
    let timeline = index.timeline();
    let describe = |lane| SourceWriter {
        number: timeline.writer_of(lane),
        quota: index.quota_of(lane),
        steps: timeline.steps_in(lane),
    };
    timeline.lanes().map(describe).filter(|writer| writer.steps > 0).collect()
}

/// All steps, in blocks of about `block_steps`.
fn blocks(index: &Index, block_steps: usize) -> Result<Vec<(Vec<Span>, Vec<Stretch>)>> {
    let (timeline, mut blocks) = (index.timeline(), Vec::<(Vec<Span>, Vec<Stretch>)>::new());
    let (mut arrivals, mut room) = (index.steps_by_arrival().peekable(), 0);
    while let Some((lane, first)) = arrivals.next() {
        let mut end = first + 1;
        let goes_on = |end: u64| {
            end - first < block_steps as u64 && is_in_stretch(timeline, lane, first, end)
        };
        while arrivals.next_if(|&next| next == (lane, end) && goes_on(end)).is_some() {
            end += 1;
        }
        let steps = (end - first) as usize;
        let is_long = steps >= block_steps / LONG_STRETCHES_IN_BLOCK;
        if is_long || steps > room {
            mem::push(&mut blocks, Default::default())?;
            room = if is_long { steps } else { block_steps };
        }
        room -= steps;
        let (spans, stretches) = blocks.last_mut().expect("there was room in it");
        timeline.push_spans(spans, lane, first..end)?;
        let ends_episode = timeline.steps_from(lane, end - 1, 2) == 1;
        mem::push(stretches, Stretch { writer: timeline.writer_of(lane), steps, ends_episode })?;
    }
    Ok(blocks)
}

/// Whether the lane's step at `row` can join the stretch that goes from `first` up to it.
fn is_in_stretch(timeline: &Timeline, lane: LaneId, first: u64, row: u64) -> bool {
    let [first_location, location] =
        [first, row].map(|row| timeline.location(timeline.slot(lane, row)));
    // A chunk's first step may have its observation in the chunk before, and so goes alone.
    first_location.row > 0
        && first_location.chunk == location.chunk
        && timeline.steps_before(lane, row, 1) == 1
}
