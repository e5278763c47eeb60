//! One batch of items.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stepwell_batch::{Batch, Keys, Spec};

use super::selected::{Selected, is_tried_again};
use crate::core::{Randomness, Request};
use crate::error::Result;
use crate::ops::reading::Reading;
use crate::ops::shared::Shared;
use crate::sync::Deadline;

/// What a caller has said about its batches.
#[derive(Clone, Debug)]
pub(crate) struct SampleOptions {
    pub request: Request,
    pub keys: Option<Vec<String>>,
    pub threads: usize,
    pub timeout: Option<Duration>,
}

impl SampleOptions {
    pub(crate) fn new(items: usize) -> Self {
        Self {
            request: Request { items, is_training: true },
            keys: None,
            threads: 1,
            timeout: None,
        }
    }
}

/// Batches whose calls failed after they were selected, each for the next call with its request and keys.
#[derive(Default)]
pub(in crate::ops) struct FailedBatches(Mutex<Vec<(Request, Keys, Selected)>>);

impl FailedBatches {
    fn take(&self, request: Request, keys: &Keys) -> Option<Selected> {
        let mut failed = self.0.lock();
        let place = failed.iter().position(|own| own.0 == request && own.1 == *keys)?;
        Some(failed.remove(place).2)
    }

    pub(in crate::ops) fn clear(&self) {
        let _freed_without_the_lock = std::mem::take(&mut *self.0.lock());
    }
}

impl Shared {
    pub(crate) fn sample(&self, options: &SampleOptions) -> Result<Batch> {
        let (reading, deadline) = self.await_reading(options, options.keys.as_deref())?;
        self.draw(options, &reading, deadline, |selected| selected.take(self, options.threads))
    }

    pub(crate) fn sample_into(&self, options: &SampleOptions, out: &mut Batch) -> Result<()> {
        let keys = options.keys.as_deref().unwrap_or(out.keys().paths());
        let (reading, deadline) = self.await_reading(options, Some(keys))?;
        reading.prepare(options.request.items, out)?;
        let fill = |selected: &mut Selected| selected.take_into(self, options.threads, out);
        self.draw(options, &reading, deadline, fill)
    }

    /// The spec of a whole batch, if that is known before the batch is drawn.
    pub(crate) fn batch_spec(&self, options: &SampleOptions) -> Result<Option<Spec>> {
        self.core().check_request(options.request)?;
        let reading = self.reading_of_items(options.keys.as_deref())?;
        reading.map_or(Ok(None), |reading| reading.batch_spec(options.request.items))
    }

    fn draw<T>(
        &self,
        &SampleOptions { request, .. }: &SampleOptions,
        reading: &Arc<Reading>,
        mut deadline: Deadline,
        hand_over: impl FnOnce(&mut Selected) -> Result<T>,
    ) -> Result<T> {
        let mut selected = match self.failed_batches().take(request, reading.returned_keys()) {
            Some(selected) => selected,
            None => self.select(request, reading, Randomness::OfReplay, &mut deadline)?,
        };
        hand_over(&mut selected).inspect_err(|error| {
            if is_tried_again(self, request, error) {
                let keys = reading.returned_keys().clone();
                self.failed_batches().0.lock().push((request, keys, selected));
            }
        })
    }

    /// How `keys` are read, and the time that is left. Before the first step it has to wait for that.
    pub(super) fn await_reading(
        &self,
        options: &SampleOptions,
        keys: Option<&[String]>,
    ) -> Result<(Arc<Reading>, Deadline)> {
        self.core().check_request(options.request)?;
        let mut deadline = Deadline::new(options.timeout);
        loop {
            if let Some(reading) = self.reading_of_items(keys)? {
                return Ok((reading, deadline));
            }
            self.core().wait_for_items(options.request, &mut deadline)?;
        }
    }

    /// Chooses a batch and holds on to its rows, as soon as that is allowed.
    pub(super) fn select(
        &self,
        request: Request,
        reading: &Arc<Reading>,
        randomness: Randomness,
        deadline: &mut Deadline,
    ) -> Result<Selected> {
        loop {
            if let Some(plan) =
                self.core().try_select(request, randomness, reading.lookup(), deadline)?
            {
                return Ok(Selected::Planned(reading.clone(), plan));
            }
            self.core().wait_for_items(request, deadline)?;
        }
    }
}
