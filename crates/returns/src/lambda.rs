//! λ-returns, and discounted returns, which are those at λ = 1.

use ndarray::{Array, ArrayViewMut, Dimension};

use crate::error::{Result, check_unit};
use crate::float::{Float, Vector};
use crate::math::choose;
use crate::scan::{self, Estimator, Flags, Kind, Scan};
use crate::steps::Steps;

/// The discounted sum of the rewards up to each episode's end.
///
/// `G[t] = reward[t] + (end[t] ? boot[t] : γ·G[t+1])`, in the terms of [`Steps`]. Only an episode
/// that is cut short reads its `next_value`.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{Steps, discounted_returns};
///
/// let (reward, next_value) = ([1.0, 2.0, 4.0], [0.0, 0.0, 8.0]);
/// let steps = Steps::new(&reward, &next_value, &[false, true, false], &[false; 3], Axis(0))?;
/// assert_eq!(discounted_returns(&steps, 0.5)?, array![2.0, 2.0, 8.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn discounted_returns<F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    gamma: f64,
) -> Result<Array<F, D>> {
    lambda_returns(steps, gamma, 1.0)
}

/// [`discounted_returns`] into the caller's array.
pub fn discounted_returns_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    gamma: f64,
    returns: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    lambda_returns_into(steps, gamma, 1.0, returns)
}

/// The λ-return (Sutton, 1988), a mean of all n-step returns.
///
/// `G[t] = reward[t] + (end[t] ? boot[t] : (1-λ)·boot[t] + γλ·G[t+1])`, in the terms of [`Steps`].
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{Steps, lambda_returns};
///
/// let steps = Steps::new(&[1.0, 2.0], &[4.0, 12.0], &[false; 2], &[false; 2], Axis(0))?;
/// assert_eq!(lambda_returns(&steps, 0.5, 0.5)?, array![4.0, 8.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn lambda_returns<F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    gamma: f64,
    lambda: f64,
) -> Result<Array<F, D>> {
    let mut returns = steps.zeros()?;
    lambda_returns_into(steps, gamma, lambda, &mut returns)?;
    Ok(returns)
}

/// [`lambda_returns`] into the caller's array.
pub fn lambda_returns_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    gamma: f64,
    lambda: f64,
    returns: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    check_unit("gamma", gamma)?;
    check_unit("lambda", lambda)?;
    let mut returns = returns.into();
    let arrays = steps.arrays()?.output("returns", &mut returns)?;
    scan::run(Lambda { gamma, lambda }, arrays, (gamma * lambda).into());
    Ok(())
}

#[derive(Clone, Copy)]
struct Lambda {
    gamma: f64,
    lambda: f64,
}

impl Estimator<2, 1> for Lambda {
    const KIND: Kind = Kind::Episodes;

    #[inline(always)]
    fn apply<V: Vector>(
        self,
        [reward, next_value]: [V; 2],
        flags: Flags<V>,
        scan: &mut impl Scan<V>,
    ) -> [V; 1] {
        let simd = reward.token();
        let future = flags.future(next_value);
        let at_end = future.mul_add(V::constant(simd, self.gamma), reward);
        // At λ = 1 a `next_value` inside an episode is not part of the sum, even if it is NaN.
        let share = V::constant(simd, self.gamma * (1.0 - self.lambda));
        let inside = if self.lambda < 1.0 { future.mul_add(share, reward) } else { reward };
        [scan.advance(choose(flags.end, at_end, inside), flags.discount, flags.end).y]
    }
}
