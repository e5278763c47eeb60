//! One batch of items.

use std::sync::Arc;
use std::time::Duration;

use stepwell_batch::Batch;

use super::gather::{Memory, gather};
use crate::core::{Plan, Randomness, Request};
use crate::error::Result;
use crate::ops::reading::Reading;
use crate::ops::shared::Shared;
use crate::sync::Deadline;

impl Shared {
    pub(crate) fn sample(&self, items: usize, timeout: Option<Duration>) -> Result<Batch> {
        let request = Request { items, is_training: true };
        let (reading, plan) =
            self.select(request, Randomness::OfReplay, &mut Deadline::new(timeout))?;
        gather(self, reading, plan, Memory::Pool { threads: 1 })?.with_new_rewards()
    }

    /// Chooses a batch and holds on to its rows, as soon as that is allowed.
    pub(super) fn select(
        &self,
        request: Request,
        randomness: Randomness,
        deadline: &mut Deadline,
    ) -> Result<(&Arc<Reading>, Plan)> {
        self.core().check_request(request)?;
        loop {
            if let Some(reading) = self.item_reading()
                && let Some(plan) =
                    self.core().try_select(request, randomness, reading.lookup(), deadline)?
            {
                return Ok((reading, plan));
            }
            self.core().wait_for_items(request, deadline)?;
        }
    }
}
