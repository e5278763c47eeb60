//! A fixed choice among a few weighted options.

use stepwell_streams::{BoxError, Rng};

#[derive(Clone, Debug, Default)]
pub(super) struct Shares {
    /// The sum of the weights up to and including each.
    running: Vec<f64>,
    first_invalid: Option<f64>,
}

impl Shares {
    pub(super) fn push(&mut self, weight: f64) {
        if !(weight.is_finite() && weight >= 0.0) {
            self.first_invalid.get_or_insert(weight);
        }
        self.running.push(self.running.last().unwrap_or(&0.0) + weight);
    }

    pub(super) fn saved(&self) -> Vec<f64> {
        self.running.clone()
    }

    pub(super) fn restore(running: Vec<f64>) -> Self {
        let weights = running
            .iter()
            .zip([&0.0].into_iter().chain(&running))
            .map(|(sum, before)| sum - before);
        let first_invalid =
            weights.into_iter().find(|weight| !(weight.is_finite() && *weight >= 0.0));
        Self { running, first_invalid }
    }

    pub(super) fn len(&self) -> usize {
        self.running.len()
    }

    /// The sum of the weights, if they can be drawn from.
    pub(super) fn total(&self) -> Result<f64, BoxError> {
        match (self.first_invalid, self.running.last().copied().unwrap_or(0.0)) {
            (Some(weight), _) => {
                Err(format!("expected finite weights of 0 or more, got {weight}").into())
            }
            (None, total) if total.is_normal() => Ok(total),
            (None, total) => {
                Err(format!("expected weights with a positive, finite sum, got {total}").into())
            }
        }
    }

    pub(super) fn draw(&self, rng: &mut Rng) -> usize {
        let total = self.running[self.running.len() - 1];
        let target = (rng.f64() * total).min(total.next_down());
        self.running.partition_point(|&sum| sum <= target)
    }
}
