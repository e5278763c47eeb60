//! GAE over the tokens that a language model chose.
//!
//! A step needs both the value and the advantage of the next unmasked step, but only as
//! `z = value + λ·A`. So one scan carries `z`, unchanged through the masked steps:
//!
//! ```text
//! A[t] = reward[t] + γ·z[t+1] - value[t]
//! z[t] = mask[t] ? (1-λ)·value[t] + λ·reward[t] + γλ·z[t+1] : z[t+1]
//! ```

use fearless_simd::Select;
use ndarray::{Array, ArrayViewMut, AsArray, Axis, Dimension};

use crate::allocate::zeros_like;
use crate::error::{Result, check_unit};
use crate::float::{Float, Vector};
use crate::scan::{self, Arrays, Estimator, Flags, Kind, Scan};

/// Generalized advantage estimation over the steps whose `mask` is true, as if they were adjacent.
///
/// Each sequence is one episode, such as a language model's response, and the masked steps are
/// its prompt, its padding and the output of tools. With `n` the next unmasked step after `t`:
///
/// ```text
/// A[t] = reward[t] + γ·value[n] - value[t] + γλ·A[n]
/// ```
///
/// After the last unmasked step, the value and the advantage are 0. A masked step gets 0, and
/// nothing that it holds reaches any result: neither a NaN nor a reward. All arrays have one shape.
///
/// ```
/// use stepwell_returns::masked_gae;
/// use stepwell_returns::ndarray::{Axis, array};
///
/// let (reward, value) = ([0.0, 9.0, 8.0, 9.0], [1.0, f32::NAN, 4.0, 9.0]);
/// let advantage = masked_gae(&reward, &value, &[true, false, true, false], 0.5, 0.5, Axis(0))?;
/// assert_eq!(advantage, array![2.0, 0.0, 4.0, 0.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn masked_gae<'a, F: Float, D: Dimension>(
    reward: impl AsArray<'a, F, D>,
    value: impl AsArray<'a, F, D>,
    mask: impl AsArray<'a, bool, D>,
    gamma: f64,
    lambda: f64,
    time: Axis,
) -> Result<Array<F, D>> {
    let (reward, value, mask) = (reward.into(), value.into(), mask.into());
    let mut advantage = zeros_like(&reward)?;
    masked_gae_into(&reward, &value, &mask, gamma, lambda, time, &mut advantage)?;
    Ok(advantage)
}

/// [`masked_gae`] into the caller's array.
pub fn masked_gae_into<'a, F: Float, D: Dimension>(
    reward: impl AsArray<'a, F, D>,
    value: impl AsArray<'a, F, D>,
    mask: impl AsArray<'a, bool, D>,
    gamma: f64,
    lambda: f64,
    time: Axis,
    advantage: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    check_unit("gamma", gamma)?;
    check_unit("lambda", lambda)?;
    let (reward, value, mask) = (reward.into(), value.into(), mask.into());
    let mut advantage = advantage.into();
    let arrays = Arrays::new(&reward, time)?.input("value", &value)?.mask(&mask)?;
    let arrays = arrays.output("advantage", &mut advantage)?;
    scan::run(MaskedGae { gamma, lambda }, arrays, (gamma * lambda).into());
    Ok(())
}

#[derive(Clone, Copy)]
struct MaskedGae {
    gamma: f64,
    lambda: f64,
}

impl Estimator<2, 1> for MaskedGae {
    const KIND: Kind = Kind::Masked;

    #[inline(always)]
    fn apply<V: Vector>(
        self,
        [reward, value]: [V; 2],
        flags: Flags<V>,
        scan: &mut impl Scan<V>,
    ) -> [V; 1] {
        let (simd, mask) = (reward.token(), flags.mask.expect("the estimator is masked"));
        let zero = V::constant(simd, 0.0);
        let own = value * V::constant(simd, 1.0 - self.lambda);
        let own = reward.mul_add(V::constant(simd, self.lambda), own);
        let z = scan.advance_where(mask, mask.select(own, zero));
        let advantage = z.next.mul_sub(V::constant(simd, self.gamma), value) + reward;
        [mask.select(advantage, zero)]
    }
}
