//! An endless stream of batches, with random numbers of its own.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use stepwell_batch::Batch;
use stepwell_streams::{PendingBatch, State};

use super::ahead::{GatherThread, Pending};
use super::gather::{Memory, gather};
use crate::core::{Plan, Randomness, Request};
use crate::error::require;
use crate::ops::reading::Reading;
use crate::ops::shared::Shared;
use crate::sync::Deadline;

const MOST_AHEAD: usize = 1 << 16;

/// What a `Sampler` has been told.
pub(crate) struct StreamOptions {
    pub request: Request,
    pub seed: u64,
    pub ahead: usize,
    pub threads: usize,
    pub timeout: Option<Duration>,
}

pub(crate) struct BatchStream {
    shared: Arc<Shared>,
    options: StreamOptions,
    draws: u64,
    /// Selected, and not yet handed out.
    in_flight: VecDeque<Arc<Pending>>,
    thread: GatherThread,
}

impl BatchStream {
    pub(crate) fn new(shared: &Arc<Shared>, items: usize) -> Self {
        let (request, seed) =
            (Request { items, is_training: true }, shared.core().next_sampler_seed());
        let options = StreamOptions { request, seed, ahead: 0, threads: 1, timeout: None };
        Self {
            shared: shared.clone(),
            options,
            draws: 0,
            in_flight: VecDeque::new(),
            thread: GatherThread::default(),
        }
    }

    pub(crate) fn options(&mut self) -> &mut StreamOptions {
        &mut self.options
    }

    fn randomness(&self) -> Randomness {
        Randomness::OfSampler { seed: self.options.seed, draw: self.draws }
    }

    pub(crate) fn next(&mut self) -> stepwell_streams::Result<Batch> {
        let StreamOptions { request, ahead, threads, timeout, .. } = self.options;
        require(ahead <= MOST_AHEAD, "ahead", format_args!("at most {MOST_AHEAD}"), ahead)?;
        let mut deadline = Deadline::new(timeout);
        if self.in_flight.is_empty() {
            let (reading, plan) = self.shared.select(request, self.randomness(), &mut deadline)?;
            self.draws += 1;
            if ahead == 0 {
                return Ok(gather(&self.shared, reading, plan, Memory::Pool { threads })?
                    .with_new_rewards()?);
            }
            self.launch(reading.clone(), plan);
        }
        // An error here comes again, in its turn, once the batches before it are handed out.
        while self.in_flight.len() <= ahead
            && let Some(reading) = self.shared.item_reading().cloned()
            && let Ok(Some(plan)) = self.shared.core().try_select(
                request,
                self.randomness(),
                reading.lookup(),
                &deadline,
            )
        {
            self.draws += 1;
            self.launch(reading, plan);
        }
        self.in_flight.pop_front().expect("one was launched").wait()
    }

    fn launch(&mut self, reading: Arc<Reading>, plan: Plan) {
        let (shared, memory) =
            (self.shared.clone(), Memory::Pool { threads: self.options.threads });
        self.in_flight
            .push_back(self.thread.gather(move || gather(&shared, &reading, plan, memory)));
    }

    pub(crate) fn save(&self) -> stepwell_streams::Result<State> {
        let in_flight =
            self.in_flight.iter().map(|pending| pending.clone() as Arc<dyn PendingBatch>);
        Ok(State::new("sampler")
            .with_setting("items", self.options.request.items as u64)
            .with_number("seed", self.options.seed)
            .with_number("draws", self.draws)
            .with_batches("ahead", in_flight))
    }

    pub(crate) fn load(&mut self, state: &State) -> stepwell_streams::Result<()> {
        state.check_fits(&self.save()?)?;
        let (seed, draws, ahead) =
            (state.number("seed")?, state.number("draws")?, state.batches("ahead")?);
        (self.options.seed, self.draws) = (seed, draws);
        self.in_flight = ahead.into_iter().map(Pending::arrived).collect();
        Ok(())
    }
}

impl fmt::Debug for BatchStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler")
            .field("items", &self.options.request.items)
            .field("draws", &self.draws)
            .field("ahead", &self.options.ahead)
            .finish()
    }
}
