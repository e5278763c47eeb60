//! Opening and closing writers, and publishing their steps.

use std::ops::Range;

use super::{ADDERS, Core, Locked, SAMPLERS, State};
use crate::config::SamplesPerInsert;
use crate::error::{Error, Result, require};
use crate::index::{LaneId, LaneRange, NewSteps};
use crate::mem;
use crate::schema::Schema;
use crate::store::OpenChunk;
use crate::sync::Deadline;

/// A writer of fewer environments takes so little memory that the system is not asked for it first.
const MANY_ENVIRONMENTS: usize = 64;

pub(crate) struct OpenWriter {
    /// One for each environment.
    pub lanes: LaneRange,
    /// One for each environment, or one that they share.
    pub chunks: Vec<Option<OpenChunk>>,
}

pub(super) struct NamedWriter {
    pub(super) lanes: LaneRange,
    /// Its chunks, from a restore until the user asks for the writer.
    pub(super) unclaimed_chunks: Option<Vec<Option<OpenChunk>>>,
}

impl State {
    /// The chunks of a writer that is being restored.
    pub(super) fn unclaimed_chunks(&mut self, name: &str) -> &mut Vec<Option<OpenChunk>> {
        self.named_writers
            .get_mut(name)
            .expect("it is resumed")
            .unclaimed_chunks
            .get_or_insert_default()
    }
}

impl Core {
    /// Opens a writer with a lane for each of `environments`, or goes on with the restored one of this name.
    pub(crate) fn open_writer(
        &self,
        name: Option<&str>,
        environments: usize,
    ) -> Result<OpenWriter> {
        self.close_unresumed_lanes();
        let state = &mut *self.lock();
        if let Some((name, named)) =
            name.and_then(|name| Some((name, state.named_writers.get_mut(name)?)))
        {
            let is_unclaimed = named.unclaimed_chunks.is_some();
            require(is_unclaimed, name, "a name that no open writer has", "one that is in use")?;
            let expected = format_args!("the {} environments that were saved", named.lanes.len());
            require(named.lanes.len() == environments, name, expected, environments)?;
            let chunks = named.unclaimed_chunks.take().unwrap_or_default();
            return Ok(OpenWriter { lanes: named.lanes, chunks });
        }
        if environments >= MANY_ENVIRONMENTS {
            mem::require_headroom(environments.saturating_mul(state.index.lane_bytes()))?;
        }
        let lanes = state.index.open_lanes(environments);
        if let Some(name) = name {
            let named = NamedWriter { lanes, unclaimed_chunks: None };
            state.named_writers.insert(name.to_owned(), named);
        }
        Ok(OpenWriter { lanes, chunks: vec![None] })
    }

    /// Closes a writer whose chunks have been sealed.
    pub(crate) fn close_writer(&self, name: Option<&str>, lanes: LaneRange) {
        let mut state = self.lock();
        lanes.iter().for_each(|lane| state.index.close_lane(lane));
        if let Some(name) = name {
            state.named_writers.remove(name);
        }
        drop(state);
        self.state.wake_all();
    }

    /// Ends the episodes of `lanes`, whose environments have been reset.
    pub(crate) fn cut_off_episodes(&self, lanes: impl Iterator<Item = LaneId>) {
        let mut state = self.lock();
        for lane in lanes {
            state.index.cut_off_episode(lane);
            state.index.set_awaits_reset(lane, false);
        }
        drop(state);
        self.state.wake_all();
    }

    pub(crate) fn set_online(&self, lane: LaneId, is_online: bool) {
        self.lock().index.set_online(lane, is_online);
    }

    pub(crate) fn stop_reporting_episodes(&self, lane: LaneId) {
        self.lock().index.stop_reporting_episodes(lane);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.lock().is_closed
    }

    /// Takes the lock to publish steps. With a deadline, it first waits until steps may be added.
    #[inline(always)]
    pub(crate) fn begin_publishing<'a>(
        &'a self,
        schema: &'a Schema,
        admission: Option<&mut Deadline>,
    ) -> Result<Publishing<'a>> {
        self.selector_panic.check()?;
        let mut locked = self.lock();
        if let Some(deadline) = admission {
            let is_ready = |state: &State| state.is_closed || self.may_add(state);
            let waiting_for = "the rate limit to allow an add";
            let waited =
                self.state.wait(&mut locked.state, ADDERS, deadline, waiting_for, is_ready);
            if let Some(time) = deadline.take_waited() {
                locked.counters.add_wait += time;
            }
            waited?;
            if locked.is_closed {
                return Err(Error::Closed);
            }
        }
        Ok(Publishing { locked, schema })
    }

    /// An add never waits while a sampler lacks items, so no batch size can block both sides.
    #[inline(always)]
    fn may_add(&self, state: &State) -> bool {
        let mut awaited = state.items_awaited.iter().chain([&self.settings.choices().min_items]);
        state.limiter.as_ref().is_none_or(SamplesPerInsert::may_insert)
            || awaited.any(|&items| items > state.index.len())
    }
}

/// The lock, held to make staged steps part of the replay: first their rows, and then the steps.
pub(crate) struct Publishing<'a> {
    locked: Locked<'a>,
    schema: &'a Schema,
}

impl Publishing<'_> {
    /// Shows readers a chunk's staged rows before `end`.
    #[inline(always)]
    pub(crate) fn publish_rows(&mut self, chunk: &mut OpenChunk, end: u32) {
        chunk.publish(self.schema, &mut self.locked.store, end);
    }

    /// Says whose the rows are that were just published in a shared chunk.
    pub(crate) fn publish_owners(&mut self, chunk: &OpenChunk, environments: [Range<usize>; 2]) {
        self.locked.store.add_owners(chunk.number(), environments.into_iter());
    }

    /// The most steps that [`Self::publish_steps`] takes.
    #[inline(always)]
    pub(crate) fn most_steps_at_once(&self) -> usize {
        self.locked.index.most_steps_at_once()
    }

    #[inline(always)]
    pub(crate) fn publish_steps(&mut self, steps: NewSteps<'_>, reward_of: impl Fn(usize) -> f64) {
        let state = &mut *self.locked;
        state.counters.inserts += steps.lanes.len() as u64;
        if let Some(limiter) = &mut state.limiter {
            steps.lanes.iter().for_each(|_| limiter.insert());
        }
        state.index.append(steps, reward_of);
    }

    #[inline(always)]
    pub(crate) fn set_awaits_reset(&mut self, lane: LaneId, awaits_reset: bool) {
        self.locked.index.set_awaits_reset(lane, awaits_reset);
    }

    /// Lets go of the lock, and wakes the samplers that wait.
    #[inline(always)]
    pub(crate) fn finish(self) {
        let core = self.locked.core;
        drop(self);
        core.state.wake(SAMPLERS);
    }
}
