//! Choosing the items of a batch, and waiting until that is allowed.

use stepwell_streams::Rng;

use super::plan::{Lookup, MOST_ROWS, Plan};
use super::{ADDERS, Core, SAMPLERS, State};
use crate::config::SamplesPerInsert;
use crate::error::{Error, Result, require};
use crate::id::ItemId;
use crate::index::Span;
use crate::mem;
use crate::sync::Deadline;

/// About what the lists take that lead from a transition's id to its rows.
const PLAN_BYTES_PER_ITEM: usize = 72;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Request {
    pub items: usize,
    /// Whether it counts, is rate limited, and has the effects that sampling is set to have.
    pub is_training: bool,
}

/// Where a batch's random numbers come from.
#[derive(Clone, Copy)]
pub(crate) enum Randomness {
    /// The replay's own seed, and its count of the batches drawn with that.
    OfReplay,
    OfSampler {
        seed: u64,
        draw: u64,
    },
}

impl Core {
    /// Refuses a batch that could never be drawn.
    pub(crate) fn check_request(&self, request: Request) -> Result<()> {
        let choices = self.settings.choices();
        let mut most =
            MOST_ROWS / choices.items.most_steps_read() / choices.stacks.deepest().unwrap_or(1);
        if self.consumes(request) {
            most = most.min(self.settings.most_items().unwrap_or(most));
        }
        let expected = format_args!("1 to {most} items");
        require((1..=most).contains(&request.items), "batch size", expected, request.items)
    }

    /// Chooses a batch and holds on to its rows, or returns `None` if that is not allowed yet.
    pub(crate) fn try_select(
        &self,
        request: Request,
        randomness: Randomness,
        lookup: &Lookup,
        deadline: &Deadline,
    ) -> Result<Option<Plan>> {
        mem::expect_temporary_lists(request.items * PLAN_BYTES_PER_ITEM);
        let permit = self.read_permit(deadline)?;
        let mut locked = self.lock();
        let state = &mut *locked;
        if !self.may_select(state, request)? {
            return Ok(None);
        }
        let mut items = mem::filled(ItemId::from_index(0), request.items)?;
        let mut weights = mem::with_capacity(if self.has_weights { request.items } else { 0 })?;
        let mut rng = match randomness {
            Randomness::OfSampler { seed, draw } => Rng::new(seed, draw),
            Randomness::OfReplay => {
                state.counters.draws += 1;
                Rng::new(self.settings.choices().seed, state.counters.draws - 1)
            }
        };
        let weighed = self.has_weights.then_some(&mut weights);
        let drawn = state.index.draw(&mut items, &mut rng, request.is_training, weighed);
        self.selector_panic.check().and(drawn)?;
        let anchors = mem::collect(items.iter().map(|&item| Span::of(item.into())))?;
        let plan = self.plan(state, lookup, &anchors, &mut rng)?.with(weights, permit);
        if request.is_training {
            state.counters.samples += request.items as u64;
            state.counters.sampled_steps += plan.real_steps();
            state.limiter.iter_mut().for_each(|limiter| limiter.sample(request.items));
        }
        if self.consumes(request) {
            state.index.drop_steps_of_consumed(&items);
        }
        drop(locked);
        self.state.wake(ADDERS);
        Ok(Some(plan))
    }

    /// Waits until a select is worth another try.
    pub(crate) fn wait_for_items(&self, request: Request, deadline: &mut Deadline) -> Result<()> {
        let (mut locked, needed) = (self.lock(), self.items_needed(request));
        let lacks_items = locked.index.len() < needed;
        let waiting_for =
            if lacks_items { "items to sample" } else { "the rate limit to allow a sample" };
        locked.items_awaited.push(needed);
        self.state.wake(ADDERS);
        let is_ready = |state: &State| self.may_select(state, request).unwrap_or(true);
        let waited = self.state.wait(&mut locked.state, SAMPLERS, deadline, waiting_for, is_ready);
        let own = locked.items_awaited.iter().position(|&items| items == needed);
        locked.items_awaited.swap_remove(own.expect("it was pushed above"));
        locked.counters.sample_wait += deadline.take_waited().unwrap_or_default();
        waited.and_then(|()| self.may_select(&locked, request).map(drop))
    }

    /// An error if no batch will ever come. A closed queue still hands out the whole batches that it has.
    fn may_select(&self, state: &State, request: Request) -> Result<bool> {
        self.selector_panic.check()?;
        if state.is_closed {
            let has_batch = self.consumes(request) && state.index.len() >= request.items;
            return if has_batch { Ok(true) } else { Err(Error::Closed) };
        }
        let is_allowed =
            !request.is_training || state.limiter.as_ref().is_none_or(SamplesPerInsert::may_sample);
        Ok(is_allowed && state.index.len() >= self.items_needed(request))
    }

    /// Whether its items are removed.
    pub(crate) fn consumes(&self, request: Request) -> bool {
        request.is_training && self.settings.choices().remove_on_sample
    }

    fn items_needed(&self, request: Request) -> usize {
        self.settings.choices().min_items.max(if self.consumes(request) {
            request.items
        } else {
            1
        })
    }
}
