//! Keeping sampling and adding in step.

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::format;

/// Holds the items sampled near a fixed multiple of the steps added, by DreamerV3's rules.
///
/// A balance starts at `-min_steps`. From step number `min_steps` on, each step adds `ratio` to it, and
/// each sampled item takes 1. Adding waits while the balance is `tolerance · ratio` or more, and
/// sampling while it is `-tolerance` or less.
///
/// In a replay, a batch or an add of many steps goes through whole once its first element may, and
/// adding never waits while a sampler lacks items. So no batch size can block both sides.
///
/// ```
/// use std::time::Duration;
/// use stepwell_replay::{Error, Replay, SamplesPerInsert, batch};
///
/// let replay = Replay::builder().rate_limit(SamplesPerInsert::new(2.0, 1.0)).build()?;
/// let mut writer = replay.writer();
/// writer.set_timeout(Some(Duration::ZERO));
/// writer.add(&batch! { "x" => 1u8 })?;
/// assert!(matches!(writer.add(&batch! { "x" => 2u8 }), Err(Error::Timeout { .. })));
/// replay.sample(2)?;
/// writer.add(&batch! { "x" => 2u8 })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SamplesPerInsert {
    ratio: f64,
    tolerance: f64,
    min_steps: u64,
    steps: u64,
    balance: f64,
}

impl SamplesPerInsert {
    /// A `ratio` of zero or less sets no rate, and leaves only the minimum.
    pub fn new(ratio: f64, tolerance: f64) -> Self {
        Self { ratio, tolerance, min_steps: 0, steps: 0, balance: 0.0 }
    }

    /// No sampling, and no limit on adding, until this many steps have been added.
    #[must_use]
    pub fn min_steps(self, min_steps: u64) -> Self {
        Self { min_steps, balance: -(min_steps as f64), ..self }
    }

    /// Whether a step may be added now.
    pub fn may_insert(&self) -> bool {
        self.steps < self.min_steps
            || self.ratio <= 0.0
            || self.balance < self.tolerance * self.ratio
    }

    /// Whether an item may be sampled now.
    pub fn may_sample(&self) -> bool {
        self.steps >= self.min_steps && (self.ratio <= 0.0 || self.balance > -self.tolerance)
    }

    /// Counts one added step.
    pub fn insert(&mut self) {
        self.steps += 1;
        if self.steps >= self.min_steps {
            self.balance += self.ratio;
        }
    }

    /// Counts `items` sampled items.
    pub fn sample(&mut self, items: usize) {
        self.balance -= items as f64;
    }

    /// The samples that are due, or if negative, taken in advance.
    pub fn balance(&self) -> f64 {
        self.balance
    }

    pub(crate) fn validate(&self) -> Result<()> {
        require(self.ratio.is_finite(), "rate_limit", "a finite ratio", self.ratio)?;
        let expected =
            "a positive tolerance, without which adding and sampling wait for each other";
        require(self.ratio <= 0.0 || self.tolerance > 0.0, "rate_limit", expected, self.tolerance)
    }

    pub(crate) fn saved(&self) -> format::Limiter {
        let Self { ratio, tolerance, min_steps, steps, balance } = *self;
        format::Limiter { ratio, tolerance, min_steps, steps, balance }
    }

    /// Goes on from a saved limiter of the same settings, and otherwise from an even balance.
    pub(crate) fn resume(&mut self, saved: Option<format::Limiter>, steps: u64) {
        let settings = (self.ratio, self.tolerance, self.min_steps);
        match saved.filter(|saved| (saved.ratio, saved.tolerance, saved.min_steps) == settings) {
            Some(saved) => (self.steps, self.balance) = (saved.steps, saved.balance),
            None if steps >= self.min_steps => (self.steps, self.balance) = (steps, 0.0),
            None => self.steps = steps,
        }
    }
}
