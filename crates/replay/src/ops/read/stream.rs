//! An endless stream of batches, with random numbers of its own.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use stepwell_batch::{Batch, Spec};
use stepwell_streams::{PendingBatch, State};

use super::ahead::{GatherThread, Pending};
use super::finish::Gathered;
use super::sample::SampleOptions;
use super::selected::{Selected, copy_into, is_tried_again};
use crate::core::{Randomness, SeedTurn};
use crate::error::{Result, require};
use crate::ops::reading::Reading;
use crate::ops::shared::Shared;
use crate::sync::Deadline;

const MOST_AHEAD: usize = 1 << 16;

/// What a `Sampler` has been told.
pub(crate) struct StreamOptions {
    pub batches: SampleOptions,
    pub seed: u64,
    pub ahead: usize,
}

pub(crate) struct BatchStream {
    shared: Arc<Shared>,
    options: StreamOptions,
    /// Where its seed came from, until it loads a state.
    turn: Option<SeedTurn>,
    draws: u64,
    /// Selected, and not yet handed out.
    in_flight: VecDeque<Arc<Pending>>,
    thread: GatherThread,
}

impl BatchStream {
    pub(crate) fn new(shared: &Arc<Shared>, items: usize) -> Self {
        let turn = shared.core().take_seed_turn();
        let seed = turn.seed();
        Self {
            shared: shared.clone(),
            options: StreamOptions { batches: SampleOptions::new(items), seed, ahead: 0 },
            turn: Some(turn),
            draws: 0,
            in_flight: VecDeque::new(),
            thread: GatherThread::default(),
        }
    }

    pub(crate) fn options(&mut self) -> &mut StreamOptions {
        &mut self.options
    }

    pub(crate) fn batch_spec(&self) -> Result<Option<Spec>> {
        self.shared.batch_spec(&self.options.batches)
    }

    pub(crate) fn next(&mut self) -> Result<Batch> {
        // A loaded state's batches need no reading, and so no steps in the replay.
        if self.shared.schema().is_none() && !self.in_flight.is_empty() {
            return self.take_oldest(&mut Deadline::new(self.options.batches.timeout));
        }
        let (reading, mut deadline) = self.await_reading()?;
        if self.gathers_when_asked() {
            return self.draw(&reading, &mut deadline, Selected::take);
        }
        self.select_ahead(&reading, &mut deadline)?;
        self.take_oldest(&mut deadline)
    }

    pub(crate) fn next_into(&mut self, out: &mut Batch) -> Result<()> {
        let (reading, mut deadline) = self.await_reading()?;
        reading.prepare(self.options.batches.request.items, out)?;
        if self.gathers_when_asked() {
            return self.draw(&reading, &mut deadline, |selected, shared, threads| {
                selected.take_into(shared, threads, out)
            });
        }
        self.select_ahead(&reading, &mut deadline)?;
        let batch = self.take_oldest(&mut deadline)?;
        // It may come from a state that was saved under other settings.
        reading.check_shapes(self.options.batches.request.items, &batch)?;
        copy_into(out, &batch)
    }

    fn await_reading(&self) -> Result<(Arc<Reading>, Deadline)> {
        let StreamOptions { batches, ahead, .. } = &self.options;
        require(*ahead <= MOST_AHEAD, "ahead", format_args!("at most {MOST_AHEAD}"), ahead)?;
        self.shared.await_reading(batches, batches.keys.as_deref())
    }

    fn gathers_when_asked(&self) -> bool {
        self.options.ahead == 0 && self.in_flight.is_empty()
    }

    fn randomness(&self) -> Randomness {
        Randomness::OfSampler { seed: self.options.seed, draw: self.draws }
    }

    fn select(&mut self, reading: &Arc<Reading>, deadline: &mut Deadline) -> Result<Selected> {
        let request = self.options.batches.request;
        let selected = self.shared.select(request, reading, self.randomness(), deadline)?;
        self.draws += 1;
        Ok(selected)
    }

    /// Selects a batch and hands it over, all on this thread.
    fn draw<T>(
        &mut self,
        reading: &Arc<Reading>,
        deadline: &mut Deadline,
        hand_over: impl FnOnce(&mut Selected, &Shared, usize) -> Result<T>,
    ) -> Result<T> {
        let SampleOptions { request, threads, .. } = self.options.batches;
        let mut selected = self.select(reading, deadline)?;
        hand_over(&mut selected, &self.shared, threads).inspect_err(|error| {
            if is_tried_again(&self.shared, request, error) {
                self.in_flight.push_back(Pending::new(&self.shared, threads, selected));
            }
        })
    }

    /// Waits until one batch is on its way, and adds as many as may be selected without waiting.
    fn select_ahead(&mut self, reading: &Arc<Reading>, deadline: &mut Deadline) -> Result<()> {
        let SampleOptions { request, threads, .. } = self.options.batches;
        if self.in_flight.is_empty() {
            let selected = self.select(reading, deadline)?;
            self.in_flight.push_back(self.thread.gather(&self.shared, threads, selected));
        }
        // An error here comes again, in its turn, once the batches before it are handed out.
        while self.in_flight.len() <= self.options.ahead
            && let Ok(Some(plan)) = self.shared.core().try_select(
                request,
                self.randomness(),
                reading.lookup(),
                deadline,
            )
        {
            self.draws += 1;
            let selected = Selected::Planned(reading.clone(), plan);
            self.in_flight.push_back(self.thread.gather(&self.shared, threads, selected));
        }
        Ok(())
    }

    fn take_oldest(&mut self, deadline: &mut Deadline) -> Result<Batch> {
        let (batch, request) = (self.in_flight[0].batch(deadline), self.options.batches.request);
        if !batch.as_ref().is_err_and(|error| is_tried_again(&self.shared, request, error)) {
            self.in_flight.pop_front();
        }
        batch
    }

    pub(crate) fn save(&self) -> State {
        let SampleOptions { request, keys, .. } = &self.options.batches;
        let in_flight =
            self.in_flight.iter().map(|pending| pending.clone() as Arc<dyn PendingBatch>);
        let state = State::new("sampler")
            .with_setting("items", request.items as u64)
            .with_number("seed", self.options.seed)
            .with_number("draws", self.draws)
            .with_batches("ahead", in_flight);
        let Some(mut keys) = keys.clone() else { return state };
        keys.sort();
        state.with_setting("keys", crc_fast::crc32_iscsi(keys.join("//").as_bytes()).into())
    }

    pub(crate) fn load(&mut self, state: &State) -> stepwell_streams::Result<()> {
        state.check_fits(&self.save())?;
        let (seed, draws, ahead) =
            (state.number("seed")?, state.number("draws")?, state.batches("ahead")?);
        // A sampler that is made only to stand in for a saved one must not change later samplers' seeds.
        if let Some(turn) = self.turn.take().filter(|turn| self.draws == 0 && turn.seed() != seed) {
            self.shared.core().give_seed_turn_back(turn);
        }
        (self.options.seed, self.draws) = (seed, draws);
        let complete = |batch| Selected::Gathered(Gathered::complete(batch));
        self.in_flight =
            ahead.into_iter().map(|batch| Pending::new(&self.shared, 1, complete(batch))).collect();
        Ok(())
    }
}

impl fmt::Debug for BatchStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler")
            .field("items", &self.options.batches.request.items)
            .field("draws", &self.draws)
            .field("ahead", &self.options.ahead)
            .finish()
    }
}
