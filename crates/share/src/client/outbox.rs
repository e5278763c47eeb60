//! Telling which steps may go into the ring, where nobody can refuse them any more.
//!
//! The replay's rules are not repeated here. A step goes into the ring only if it is plainly like the one
//! that the replay has just accepted. Any other is sent to the owner, which accepts it or says why not.

use std::os::fd::OwnedFd;

use stepwell_batch::{Batch, Spec, Tensor};

use crate::error::Result;
use crate::protocol::RingOffer;
use crate::ring::Publisher;

pub(super) struct Outbox {
    ring: Publisher,
    spec: Spec,
    observations: Vec<Observation>,
}

/// A key `k` that must continue the `next/k` of the step before.
struct Observation {
    column: usize,
    next_column: usize,
    /// That `next/k`, or nothing if it is not known.
    reached: Vec<u8>,
}

impl Outbox {
    pub(super) fn open(offer: RingOffer, file: &OwnedFd) -> Result<Self> {
        let RingOffer { spec, shares_observations } = offer;
        let observation = |(column, path): (usize, &String)| {
            let next_column = spec.keys().position(&format!("next/{path}"))?;
            shares_observations.then_some(Observation { column, next_column, reached: Vec::new() })
        };
        let observations = spec.keys().paths().iter().enumerate().filter_map(observation).collect();
        Ok(Self { ring: Publisher::open(file, &spec)?, spec, observations })
    }

    /// Whether the replay is certain to accept `step`, whose tensors are contiguous.
    pub(super) fn vouches_for(&self, step: &Batch, priority: Option<f64>) -> bool {
        let tensors = step.tensors();
        let continues = |own: &Observation| tensors[own.column].as_bytes() == Some(&own.reached);
        priority.is_none_or(|priority| priority >= 0.0)
            && self.spec.check(step).is_ok()
            && self.observations.iter().all(continues)
    }

    pub(super) fn is_full(&self) -> bool {
        self.ring.is_full()
    }

    /// It vouches for `step`, and is not full.
    pub(super) fn publish(&mut self, step: &Batch, priority: Option<f64>) {
        self.ring.publish(priority, step.tensors().iter().filter_map(Tensor::as_bytes));
        self.note_newest(Some(step));
    }

    /// Notes that the owner has taken all that was published.
    pub(super) fn emptied(&mut self) {
        self.ring.emptied();
    }

    /// Notes the writer's newest step, or that it is not known.
    pub(super) fn note_newest(&mut self, step: Option<&Batch>) {
        for Observation { next_column, reached, .. } in &mut self.observations {
            reached.clear();
            reached.extend(
                step.and_then(|step| step.tensors()[*next_column].as_bytes()).unwrap_or(&[]),
            );
        }
    }
}
