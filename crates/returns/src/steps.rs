//! The transitions that every estimator reads.

use ndarray::{Array, ArrayView, AsArray, Axis, Dimension};

use crate::allocate::zeros_like;
use crate::error::{Result, check_unit};
use crate::float::Float;
use crate::scan::Arrays;

/// Sequences of transitions: arrays of one shape, one of whose axes is time.
///
/// Entry `t` is the transition out of state `t`. Its `next_value` is the value of the state that
/// it reached, which at an episode's end is the true final state and not the one after the reset;
/// [`bootstrap`](crate::bootstrap) builds that array for a rollout. In the estimators' formulas:
///
/// ```text
/// end[t]  = terminated[t] or truncated[t] or t is the last step
/// boot[t] = terminated[t] ? 0 : γ·next_value[t]
/// δ[t]    = reward[t] + boot[t] - value[t]
/// ```
///
/// With both flags set, termination wins. A terminated step's `next_value` may be anything.
#[derive(Clone, Debug)]
pub struct Steps<'a, F, D: Dimension> {
    pub(crate) reward: ArrayView<'a, F, D>,
    pub(crate) next_value: ArrayView<'a, F, D>,
    pub(crate) termination: Termination<'a, F, D>,
    pub(crate) truncated: ArrayView<'a, bool, D>,
    pub(crate) time: Axis,
}

#[derive(Clone, Debug)]
pub(crate) enum Termination<'a, F, D: Dimension> {
    Flags(ArrayView<'a, bool, D>),
    Discount(ArrayView<'a, F, D>),
}

impl<'a, F: Float, D: Dimension> Steps<'a, F, D> {
    /// Steps that end as Gymnasium's do. Fails if the shapes differ or lack the axis `time`.
    ///
    /// ```
    /// use stepwell_returns::ndarray::{Array2, Axis};
    /// use stepwell_returns::Steps;
    ///
    /// let (floats, flags) = (Array2::<f32>::zeros((128, 8)), Array2::from_elem((128, 8), false));
    /// assert!(Steps::new(&floats, &floats, &flags, &flags, Axis(0)).is_ok());
    ///
    /// let error = Steps::new(&floats, floats.t(), &flags, &flags, Axis(0)).unwrap_err();
    /// assert_eq!(error.to_string(), "`next_value`: expected shape [128, 8], got [8, 128]");
    /// ```
    pub fn new(
        reward: impl AsArray<'a, F, D>,
        next_value: impl AsArray<'a, F, D>,
        terminated: impl AsArray<'a, bool, D>,
        truncated: impl AsArray<'a, bool, D>,
        time: Axis,
    ) -> Result<Self> {
        let termination = Termination::Flags(terminated.into());
        let (reward, next_value, truncated) = (reward.into(), next_value.into(), truncated.into());
        Self { reward, next_value, termination, truncated, time }.checked()
    }

    /// Steps that each have a `discount` from 0 to 1, where 0 terminates.
    ///
    /// Step `t` discounts by `γ·discount[t]`. Give the estimator a `gamma` of 1 if `discount`
    /// already holds it, or the real one if `discount` is a probability of continuing.
    ///
    /// ```
    /// use stepwell_returns::ndarray::{Axis, array};
    /// use stepwell_returns::{Steps, discounted_returns};
    ///
    /// let (reward, next_value, discount) = ([1.0, 2.0, 4.0], [0.0, 0.0, 8.0], [0.5, 0.0, 0.25]);
    /// let steps = Steps::with_discount(&reward, &next_value, &discount, &[false; 3], Axis(0))?;
    /// assert_eq!(discounted_returns(&steps, 1.0)?, array![2.0, 2.0, 6.0]);
    /// # Ok::<(), stepwell_returns::Error>(())
    /// ```
    pub fn with_discount(
        reward: impl AsArray<'a, F, D>,
        next_value: impl AsArray<'a, F, D>,
        discount: impl AsArray<'a, F, D>,
        truncated: impl AsArray<'a, bool, D>,
        time: Axis,
    ) -> Result<Self> {
        let discount = discount.into();
        // A fold with no early exit vectorizes; the search runs only to report.
        let (zero, one) = (F::rounded(0.0), F::rounded(1.0));
        if !discount.fold(true, |valid, &d| valid & (d >= zero) & (d <= one)) {
            discount.iter().try_for_each(|&d| check_unit("discount", d.into()))?;
        }
        let termination = Termination::Discount(discount);
        let (reward, next_value, truncated) = (reward.into(), next_value.into(), truncated.into());
        Self { reward, next_value, termination, truncated, time }.checked()
    }

    fn checked(self) -> Result<Self> {
        self.arrays()?;
        Ok(self)
    }

    /// The arrays, with `reward` and `next_value` as the first two inputs.
    pub(crate) fn arrays(&self) -> Result<Arrays<'_, F>> {
        let arrays = Arrays::new(&self.reward, self.time)?.input("next_value", &self.next_value)?;
        let arrays = match &self.termination {
            Termination::Flags(terminated) => arrays.terminated(terminated)?,
            Termination::Discount(discount) => arrays.discount(discount)?,
        };
        arrays.truncated(&self.truncated)
    }

    /// An array for one output.
    pub(crate) fn zeros(&self) -> Result<Array<F, D>> {
        zeros_like(&self.reward)
    }
}
