//! Advantages that compare a number with its peers: those of its group, or all unmasked ones.
//!
//! Both measure each number from the first of its peers, in `f64`. So equal numbers all become
//! exactly zero, where their rounded mean could miss them by a bit that the division then magnifies.

use std::collections::HashMap;
use std::hash::Hash;

use ndarray::{Array, ArrayViewMut, AsArray, Dimension, Zip};

use crate::allocate::zeros_like;
use crate::error::{Error, Result, check_not_negative, check_shape};
use crate::float::Float;

/// How [`group_advantages`] compares a reward `R` with the `n` rewards of its group.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum GroupMethod {
    /// GRPO (Shao et al., 2024): `(R - mean) / (std + epsilon)`, where `std` divides by `n - 1`.
    Grpo {
        /// At least 0. Trainers use 1e-6, 1e-4 or 1e-9.
        epsilon: f64,
    },
    /// Dr. GRPO (Liu et al., 2025): `R - mean`.
    DrGrpo,
    /// RLOO (Ahmadian et al., 2024): `R` less the mean of the other `n - 1`.
    Rloo,
}

/// The advantage of each response over the others to the same prompt.
///
/// `group` has `reward`'s shape and holds each response's prompt, as ids of any type in any order.
/// A group of equal rewards gets exactly 0, and so does a group of one. A NaN stays in its group.
///
/// ```
/// use stepwell_returns::ndarray::array;
/// use stepwell_returns::{GroupMethod, group_advantages};
///
/// let (reward, prompt) = ([1.0f32, 0.1, 0.0, 0.1, 5.0], [7, -2, 7, -2, 3]);
/// let advantage = group_advantages(&reward, &prompt, GroupMethod::Rloo)?;
/// assert_eq!(advantage, array![1.0, 0.0, -1.0, 0.0, 0.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn group_advantages<'a, F: Float, G: Eq + Hash + 'a, D: Dimension>(
    reward: impl AsArray<'a, F, D>,
    group: impl AsArray<'a, G, D>,
    method: GroupMethod,
) -> Result<Array<F, D>> {
    let (reward, group) = (reward.into(), group.into());
    check_shape("group", reward.shape(), group.shape())?;
    if let GroupMethod::Grpo { epsilon } = method {
        check_not_negative("epsilon", epsilon)?;
    }
    let mut advantage = zeros_like(&reward)?;
    let mut groups = HashMap::new();
    for (&reward, id) in reward.iter().zip(&group) {
        groups.try_reserve(1).map_err(|_| Error::OutOfMemory { shape: group.shape().to_vec() })?;
        let reward = reward.into();
        groups.entry(id).or_insert_with(|| Group::starting_with(reward)).add(reward);
    }
    for ((advantage, &reward), id) in advantage.iter_mut().zip(&reward).zip(&group) {
        *advantage = F::rounded(groups[id].advantage(reward.into(), method));
    }
    Ok(advantage)
}

/// The running mean and variance of a group's rewards (Welford, 1962).
struct Group {
    first: f64,
    count: f64,
    /// Measured from `first`.
    mean: f64,
    squared_deviations: f64,
}

impl Group {
    fn starting_with(first: f64) -> Self {
        Self { first, count: 0.0, mean: 0.0, squared_deviations: 0.0 }
    }

    fn deviation(&self, reward: f64) -> f64 {
        (reward - self.first) - self.mean
    }

    fn add(&mut self, reward: f64) {
        let from_old_mean = self.deviation(reward);
        self.count += 1.0;
        self.mean += from_old_mean / self.count;
        self.squared_deviations += from_old_mean * self.deviation(reward);
    }

    fn advantage(&self, reward: f64, method: GroupMethod) -> f64 {
        let (deviation, others) = (self.deviation(reward), self.count - 1.0);
        if others == 0.0 || deviation == 0.0 {
            return 0.0;
        }
        match method {
            GroupMethod::Grpo { epsilon } => {
                deviation / ((self.squared_deviations / others).sqrt() + epsilon)
            }
            GroupMethod::DrGrpo => deviation,
            GroupMethod::Rloo => deviation * self.count / others,
        }
    }
}

/// Whitens the entries whose `mask` is true: `(x - mean) / sqrt(variance + epsilon)`.
///
/// The mean and the variance are of all `n` unmasked entries, and the variance divides by `n - 1`.
/// A masked entry gets 0, and not even a NaN there reaches any result. Equal entries get exactly 0,
/// and so does a single one. `epsilon` is at least 0; trainers use 1e-8.
///
/// ```
/// use stepwell_returns::masked_whiten;
/// use stepwell_returns::ndarray::array;
///
/// let white = masked_whiten(&[1.0, f32::NAN, 3.0, 5.0], &[true, false, true, true], 0.0)?;
/// assert_eq!(white, array![-1.0, 0.0, 0.0, 1.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn masked_whiten<'a, F: Float, D: Dimension>(
    x: impl AsArray<'a, F, D>,
    mask: impl AsArray<'a, bool, D>,
    epsilon: f64,
) -> Result<Array<F, D>> {
    let (x, mask) = (x.into(), mask.into());
    let mut y = zeros_like(&x)?;
    masked_whiten_into(&x, &mask, epsilon, &mut y)?;
    Ok(y)
}

/// [`masked_whiten`] into the caller's array.
pub fn masked_whiten_into<'a, F: Float, D: Dimension>(
    x: impl AsArray<'a, F, D>,
    mask: impl AsArray<'a, bool, D>,
    epsilon: f64,
    y: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    let (x, mask, mut y) = (x.into(), mask.into(), y.into());
    check_shape("mask", x.shape(), mask.shape())?;
    check_shape("y", x.shape(), y.shape())?;
    check_not_negative("epsilon", epsilon)?;

    let count = mask.fold(0, |count, &unmasked| count + usize::from(unmasked)) as f64;
    let first = x.iter().zip(&mask).find(|(_, unmasked)| **unmasked);
    let first: f64 = first.map_or(0.0, |(&x, _)| x.into());
    let deviation = |x: F, unmasked: bool, mean: f64| {
        // A choice between bits, since a choice between numbers compiles to a branch.
        let deviation = (x.into() - first) - mean;
        f64::from_bits(deviation.to_bits() & u64::from(unmasked).wrapping_neg())
    };
    let entries = || Zip::from(&x).and(&mask);
    let mean = entries().fold(0.0, |sum, &x, &unmasked| sum + deviation(x, unmasked, 0.0)) / count;
    let squares =
        entries().fold(0.0, |sum, &x, &unmasked| sum + deviation(x, unmasked, mean).powi(2));
    if count < 2.0 || squares == 0.0 {
        y.fill(F::default());
        return Ok(());
    }
    let scale = (squares / (count - 1.0) + epsilon).sqrt().recip();
    entries().and(&mut y).for_each(|&x, &unmasked, y| {
        let white = F::rounded(deviation(x, true, mean) * scale);
        *y = if unmasked { white } else { F::default() };
    });
    Ok(())
}
