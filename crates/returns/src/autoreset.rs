//! From a vector environment's rollout to `next_value` and a loss mask.

use ndarray::{Array2, ArrayView2, ArrayViewMut2, AsArray, Ix2, Zip, s};

use crate::allocate::zeros;
use crate::error::{Error, Result, check_shape};
use crate::float::Float;

/// How a vector environment starts its next episode: Gymnasium's `AutoresetMode`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Autoreset<'a, F> {
    /// The call after an episode's end ignores its action and only resets. The rollout holds the
    /// final observation, and a row that is no transition, which the mask leaves out.
    NextStep {
        /// For each environment, whether the call before this rollout ended an episode.
        ended_before: &'a [bool],
    },
    /// The call that ends an episode returns the next one's first observation, and the final one
    /// on the side (`info["final_obs"]`).
    SameStep {
        /// The values of those final observations.
        final_values: &'a [FinalValue<F>],
    },
    /// The caller resets, and the rollout holds the observation after the reset.
    Disabled {
        /// The values of the observations that the resets replaced.
        final_values: &'a [FinalValue<F>],
    },
}

/// The value of an episode's final observation.
///
/// Every step that is truncated and not terminated needs one, and a terminated step may have one.
/// They are listed as they happen: by `step`, then by `env`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FinalValue<F> {
    /// The step of the rollout that ended the episode.
    pub step: usize,
    /// The environment's index.
    pub env: usize,
    /// The value.
    pub value: F,
}

/// What [`bootstrap`] returns. Both arrays are `[T, N]`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bootstrap<F> {
    /// The value of the state that each step reached, and 0 where it terminated.
    pub next_value: Array2<F>,
    /// Which steps are transitions, and so belong in the loss.
    pub mask: Array2<bool>,
}

/// Builds `next_value` and the loss mask for `T` calls of `N` environments.
///
/// `values` is `[T + 1, N]`: the value of the observation that each call acted on, and then of the
/// one that the next rollout starts from. The flags are `[T, N]`, as the calls returned them.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array, s};
/// use stepwell_returns::{Autoreset, FinalValue, Steps, bootstrap, gae};
///
/// // The second step is truncated in a state worth 6, and 40 is the value after the reset.
/// let values = array![[2.0f32], [2.0], [40.0], [40.0]];
/// let (terminated, truncated) = (array![[false], [false], [false]], array![[false], [true], [false]]);
/// let final_values = &[FinalValue { step: 1, env: 0, value: 6.0 }];
/// let boot = bootstrap(&values, &terminated, &truncated, Autoreset::SameStep { final_values })?;
/// assert_eq!(boot.next_value, array![[2.0], [6.0], [40.0]]);
///
/// let reward = array![[1.0], [1.0], [1.0]];
/// let steps = Steps::new(&reward, &boot.next_value, &terminated, &truncated, Axis(0))?;
/// assert_eq!(gae(&steps, values.slice(s![..-1, ..]), 0.5, 1.0)?, array![[1.0], [2.0], [-19.0]]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn bootstrap<'a, F: Float>(
    values: impl AsArray<'a, F, Ix2>,
    terminated: impl AsArray<'a, bool, Ix2>,
    truncated: impl AsArray<'a, bool, Ix2>,
    autoreset: Autoreset<'_, F>,
) -> Result<Bootstrap<F>> {
    let terminated = terminated.into();
    let mut next_value = zeros(terminated.raw_dim())?;
    let mut mask = zeros(terminated.raw_dim())?;
    let (values, truncated) = (values.into(), truncated.into());
    bootstrap_into(
        values.view(),
        terminated.view(),
        truncated.view(),
        autoreset,
        &mut next_value,
        &mut mask,
    )?;
    Ok(Bootstrap { next_value, mask })
}

/// [`bootstrap`] into the caller's arrays.
pub fn bootstrap_into<'a, F: Float>(
    values: impl AsArray<'a, F, Ix2>,
    terminated: impl AsArray<'a, bool, Ix2>,
    truncated: impl AsArray<'a, bool, Ix2>,
    autoreset: Autoreset<'_, F>,
    next_value: impl Into<ArrayViewMut2<'a, F>>,
    mask: impl Into<ArrayViewMut2<'a, bool>>,
) -> Result<()> {
    let (values, terminated, truncated) = (values.into(), terminated.into(), truncated.into());
    let (mut next_value, mut mask) = (next_value.into(), mask.into());
    let (steps, envs) = terminated.dim();
    check_shape("values", &[steps + 1, envs], values.shape())?;
    check_shape("truncated", &[steps, envs], truncated.shape())?;
    check_shape("next_value", &[steps, envs], next_value.shape())?;
    check_shape("mask", &[steps, envs], mask.shape())?;

    let final_values = match autoreset {
        Autoreset::NextStep { ended_before } => {
            check_shape("ended_before", &[envs], &[ended_before.len()])?;
            if steps > 0 {
                Zip::from(mask.row_mut(0)).and(ended_before).for_each(|mask, ended| *mask = !ended);
                Zip::from(mask.slice_mut(s![1.., ..]))
                    .and(terminated.slice(s![..-1, ..]))
                    .and(truncated.slice(s![..-1, ..]))
                    .for_each(|mask, terminated, truncated| *mask = !(terminated | truncated));
            }
            &[]
        }
        Autoreset::SameStep { final_values } | Autoreset::Disabled { final_values } => {
            check_final_values(final_values, terminated, truncated)?;
            mask.fill(true);
            final_values
        }
    };
    Zip::from(&mut next_value).and(values.slice(s![1.., ..])).and(terminated).for_each(
        |next_value, &value, &terminated| {
            *next_value = if terminated { F::default() } else { value }
        },
    );
    for &FinalValue { step, env, value } in final_values {
        if !terminated[(step, env)] {
            next_value[(step, env)] = value;
        }
    }
    Ok(())
}

fn check_final_values<F>(
    final_values: &[FinalValue<F>],
    terminated: ArrayView2<'_, bool>,
    truncated: ArrayView2<'_, bool>,
) -> Result<()> {
    let fail = |(step, env), problem| Err(Error::FinalValue { step, env, problem });
    let place = |listed: &FinalValue<F>| (listed.step, listed.env);
    let mut previous = None;
    for at in final_values.iter().map(place) {
        match terminated.get(at) {
            None => return fail(at, "is outside the rollout"),
            Some(false) if !truncated[at] => return fail(at, "does not end an episode"),
            _ if previous >= Some(at) => return fail(at, "is repeated or out of order"),
            _ => previous = Some(at),
        }
    }
    for (at, &truncated) in truncated.indexed_iter() {
        if truncated && !terminated[at] && final_values.binary_search_by_key(&at, place).is_err() {
            return fail(at, "is truncated but has no final value");
        }
    }
    Ok(())
}
