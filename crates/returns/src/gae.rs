//! Generalized advantage estimation.

use ndarray::{Array, ArrayViewMut, AsArray, Dimension};

use crate::error::{Result, check_unit};
use crate::float::{Float, Vector};
use crate::scan::{self, Arrays, Estimator, Flags, Kind, Scan};
use crate::steps::Steps;

/// Generalized advantage estimation (Schulman et al., 2016).
///
/// `A[t] = δ[t] + (end[t] ? 0 : γλ·A[t+1])`, in the terms of [`Steps`].
///
/// `value` is the value of the state that each step leaves. It and the result have the steps'
/// shape. `gamma` and `lambda` are from 0 to 1.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{Steps, gae};
///
/// let (reward, value, next_value) = ([1.0f32; 3], [2.0, 4.0, 6.0], [4.0, 6.0, 16.0]);
/// let steps = Steps::new(&reward, &next_value, &[false; 3], &[false; 3], Axis(0))?;
/// assert_eq!(gae(&steps, &value, 0.5, 1.0)?, array![1.75, 1.5, 3.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn gae<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    gamma: f64,
    lambda: f64,
) -> Result<Array<F, D>> {
    let mut advantage = steps.zeros()?;
    gae_into(steps, value.into().view(), gamma, lambda, &mut advantage)?;
    Ok(advantage)
}

/// [`gae`] into the caller's array.
///
/// ```
/// # use {ndarray::Axis, stepwell_returns::{Steps, gae_into}};
/// let steps = Steps::new(&[1.0f32, 1.0], &[4.0, 8.0], &[false; 2], &[false; 2], Axis(0))?;
/// let mut advantage = [0.0; 2];
/// gae_into(&steps, &[2.0, 4.0], 0.5, 1.0, &mut advantage)?;
/// assert_eq!(advantage, [1.5, 1.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn gae_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    gamma: f64,
    lambda: f64,
    advantage: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    let (value, mut advantage) = (value.into(), advantage.into());
    let arrays = steps.arrays()?.input("value", &value)?.output("advantage", &mut advantage)?;
    run::<F, 1>(arrays, gamma, lambda)
}

/// The advantages of [`gae`], and in the same pass the value targets, `A[t] + value[t]`.
///
/// ```
/// # use {ndarray::{Axis, array}, stepwell_returns::{Steps, gae_and_returns}};
/// let steps = Steps::new(&[1.0f32, 1.0], &[4.0, 8.0], &[false; 2], &[false; 2], Axis(0))?;
/// let (advantage, returns) = gae_and_returns(&steps, &[2.0, 4.0], 0.5, 1.0)?;
/// assert_eq!((advantage, returns), (array![1.5, 1.0], array![3.5, 5.0]));
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn gae_and_returns<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    gamma: f64,
    lambda: f64,
) -> Result<(Array<F, D>, Array<F, D>)> {
    let (mut advantage, mut returns) = (steps.zeros()?, steps.zeros()?);
    gae_and_returns_into(steps, value.into().view(), gamma, lambda, &mut advantage, &mut returns)?;
    Ok((advantage, returns))
}

/// [`gae_and_returns`] into the caller's arrays.
pub fn gae_and_returns_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    gamma: f64,
    lambda: f64,
    advantage: impl Into<ArrayViewMut<'a, F, D>>,
    returns: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    let (value, mut advantage, mut returns) = (value.into(), advantage.into(), returns.into());
    let arrays = steps.arrays()?.input("value", &value)?;
    let arrays = arrays.output("advantage", &mut advantage)?.output("returns", &mut returns)?;
    run::<F, 2>(arrays, gamma, lambda)
}

fn run<F: Float, const OUTPUTS: usize>(
    arrays: Arrays<'_, F>,
    gamma: f64,
    lambda: f64,
) -> Result<()> {
    check_unit("gamma", gamma)?;
    check_unit("lambda", lambda)?;
    scan::run::<F, _, 3, OUTPUTS>(Gae { gamma }, arrays, (gamma * lambda).into());
    Ok(())
}

#[derive(Clone, Copy)]
struct Gae {
    gamma: f64,
}

impl<const OUTPUTS: usize> Estimator<3, OUTPUTS> for Gae {
    const KIND: Kind = Kind::Episodes;

    #[inline(always)]
    fn apply<V: Vector>(
        self,
        inputs @ [_, _, value]: [V; 3],
        flags: Flags<V>,
        scan: &mut impl Scan<V>,
    ) -> [V; OUTPUTS] {
        let advantage = scan.advance(flags.delta(self.gamma, inputs), flags.discount, flags.end).y;
        let mut outputs = [advantage + value; OUTPUTS];
        outputs[0] = advantage;
        outputs
    }
}
