//! Priorities that belong to steps.

use serde::{Deserialize, Serialize};

use crate::error::{Result, require};
use crate::format;

/// DreamerV3's priorities: each step has one, and an item's follows from those of its steps.
///
/// With `q = priority^exponent`, the selector is given `max_fraction · max(q) + (1 − max_fraction) ·
/// mean(q)`. DreamerV3's `Prioritized` is this with `Prioritized::new(1.0)`. R2D2's is exponent 1 and
/// a fraction of 0.9, with `Prioritized::new(0.9)`.
///
/// ```
/// use stepwell_replay::{Prioritized, Replay, StepPriorities, batch};
///
/// let replay = Replay::builder()
///     .windows(2)
///     .selector(Prioritized::new(1.0))
///     .step_priorities(StepPriorities::new().exponent(0.8).max_fraction(0.5))
///     .build()?;
/// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3] })?;
/// replay.update_priorities(replay.positions().all()?.get("step_id")?, &[0.0, 0.0, 5.0])?;
/// assert_eq!(replay.sample(1)?.as_slice::<u8>("x")?, [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepPriorities {
    exponent: f64,
    max_fraction: f64,
    initial: f64,
    zero_on_sample: bool,
}

impl StepPriorities {
    /// An item's priority is the mean of its steps', which start at 1.
    pub fn new() -> Self {
        Self { exponent: 1.0, max_fraction: 0.0, initial: 1.0, zero_on_sample: false }
    }

    /// The exponent of each step's priority.
    #[must_use]
    pub fn exponent(self, exponent: f64) -> Self {
        Self { exponent, ..self }
    }

    /// The share of the maximum, from 0 to 1. The mean has the rest.
    #[must_use]
    pub fn max_fraction(self, max_fraction: f64) -> Self {
        Self { max_fraction, ..self }
    }

    /// The priority of a step whose writer gave none. It may be infinite.
    #[must_use]
    pub fn initial(self, initial: f64) -> Self {
        Self { initial, ..self }
    }

    /// Sets the steps of each item drawn for training to zero, until they are updated.
    #[must_use]
    pub fn zero_on_sample(self) -> Self {
        Self { zero_on_sample: true, ..self }
    }

    /// The mass of a step whose writer gave this priority, or none.
    pub(crate) fn mass(&self, priority: Option<f64>) -> f64 {
        priority.unwrap_or(self.initial).powf(self.exponent)
    }

    /// The priority of a step of this mass. Under an exponent of zero it is lost.
    pub(crate) fn priority(&self, mass: f64) -> Option<f64> {
        (self.exponent > 0.0).then(|| mass.powf(self.exponent.recip()))
    }

    /// An item's priority, from the sum and the largest of the masses of its `steps`.
    pub(crate) fn item_priority(&self, sum: f64, largest: f64, steps: u64) -> f64 {
        let mixed = self.max_fraction * largest + (1.0 - self.max_fraction) * sum / steps as f64;
        // Infinity times a fraction of zero would be NaN.
        if sum == f64::INFINITY { sum } else { mixed }
    }

    pub(crate) fn zeroes_on_sample(&self) -> bool {
        self.zero_on_sample
    }

    pub(crate) fn saved(&self) -> format::StepPriorities {
        let Self { exponent, max_fraction, initial, zero_on_sample } = *self;
        format::StepPriorities { exponent, max_fraction, initial, zero_on_sample }
    }

    pub(super) fn restore(saved: format::StepPriorities) -> Self {
        let format::StepPriorities { exponent, max_fraction, initial, zero_on_sample } = saved;
        Self { exponent, max_fraction, initial, zero_on_sample }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let Self { exponent, max_fraction, initial, .. } = *self;
        require(
            exponent.is_finite() && exponent >= 0.0,
            "exponent",
            "a finite number of 0 or more",
            exponent,
        )?;
        require(
            (0.0..=1.0).contains(&max_fraction),
            "max_fraction",
            "a number in [0, 1]",
            max_fraction,
        )?;
        require(initial >= 0.0, "initial", "a priority of 0 or more", initial)
    }
}

impl Default for StepPriorities {
    fn default() -> Self {
        Self::new()
    }
}
