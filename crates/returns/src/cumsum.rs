//! Discounted cumulative sums and their gradients.

use ndarray::{
    Array, Array1, ArrayView, ArrayViewMut, ArrayViewMut1, AsArray, Axis, Dimension, Ix1,
};

use crate::allocate::{zeros, zeros_like};
use crate::error::Result;
use crate::float::{Float, Vector};
use crate::gamma::Gamma;
use crate::math::choose;
use crate::scan::{self, Arrays, Estimator, Flags, Kind, Scan};

/// The gradients of a loss for the arguments of a discounted cumulative sum.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CumsumGrad<F, D: Dimension> {
    /// `∂L/∂x`
    pub x: Array<F, D>,
    /// `∂L/∂γ` of a γ that all rows share, which is the sum of `gamma_per_row`.
    pub gamma: f64,
    /// `∂L/∂γ` of each row's γ.
    pub gamma_per_row: Array1<f64>,
}

/// The discounted sum of what comes after: `y[t] = x[t] + γ·y[t+1]` along `time`.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::discounted_cumsum_right;
///
/// assert_eq!(discounted_cumsum_right(&[1.0, 0.0, 4.0], 0.5, Axis(0))?, array![2.0, 2.0, 4.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn discounted_cumsum_right<'a, 'g, F: Float, D: Dimension>(
    x: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
) -> Result<Array<F, D>> {
    Cumsum::<true>::sum(x.into(), gamma.into(), time)
}

/// The discounted sum of what came before: `y[t] = x[t] + γ·y[t-1]` along `time`.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::discounted_cumsum_left;
///
/// assert_eq!(discounted_cumsum_left(&[4.0, 0.0, 1.0], 0.5, Axis(0))?, array![4.0, 2.0, 2.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn discounted_cumsum_left<'a, 'g, F: Float, D: Dimension>(
    x: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
) -> Result<Array<F, D>> {
    Cumsum::<false>::sum(x.into(), gamma.into(), time)
}

/// [`discounted_cumsum_right`] into the caller's array.
///
/// ```
/// # use {ndarray::Axis, stepwell_returns::discounted_cumsum_right_into};
/// let mut y = [0.0; 3];
/// discounted_cumsum_right_into(&[1.0, 0.0, 4.0], 0.5, Axis(0), &mut y)?;
/// assert_eq!(y, [2.0, 2.0, 4.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn discounted_cumsum_right_into<'a, 'g, F: Float, D: Dimension>(
    x: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
    y: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    Cumsum::<true>::sum_into(x.into(), gamma.into(), time, y.into())
}

/// [`discounted_cumsum_left`] into the caller's array.
pub fn discounted_cumsum_left_into<'a, 'g, F: Float, D: Dimension>(
    x: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
    y: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    Cumsum::<false>::sum_into(x.into(), gamma.into(), time, y.into())
}

/// The backward pass of [`discounted_cumsum_right`], from its result `y` and `grad_y = ∂L/∂y`.
///
/// `∂L/∂x` is `u`, the left sum of `grad_y`, and `∂L/∂γ` is `Σ u[t]·y[t+1]`. One pass gives both.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{discounted_cumsum_right, discounted_cumsum_right_grad};
///
/// let y = discounted_cumsum_right(&[1.0, 0.0, 4.0], 0.5, Axis(0))?;
/// let grad = discounted_cumsum_right_grad(&[1.0; 3], &y, 0.5, Axis(0))?; // Of the sum of y.
/// assert_eq!((grad.x, grad.gamma), (array![1.0, 1.5, 1.75], 8.0));
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn discounted_cumsum_right_grad<'a, 'g, F: Float, D: Dimension>(
    grad_y: impl AsArray<'a, F, D>,
    y: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
) -> Result<CumsumGrad<F, D>> {
    Cumsum::<false>::grad(grad_y.into(), y.into(), gamma.into(), time)
}

/// The backward pass of [`discounted_cumsum_left`], from its result `y` and `grad_y = ∂L/∂y`.
///
/// `∂L/∂x` is `u`, the right sum of `grad_y`, and `∂L/∂γ` is `Σ u[t]·y[t-1]`.
///
/// ```
/// # use {ndarray::{Axis, array}, stepwell_returns::discounted_cumsum_left_grad};
/// let grad = discounted_cumsum_left_grad(&[1.0; 3], &[4.0, 2.0, 2.0], 0.5, Axis(0))?;
/// assert_eq!((grad.x, grad.gamma), (array![1.75, 1.5, 1.0], 8.0));
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn discounted_cumsum_left_grad<'a, 'g, F: Float, D: Dimension>(
    grad_y: impl AsArray<'a, F, D>,
    y: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
) -> Result<CumsumGrad<F, D>> {
    Cumsum::<true>::grad(grad_y.into(), y.into(), gamma.into(), time)
}

/// [`discounted_cumsum_right_grad`] into the caller's arrays.
///
/// `grad_gamma` gets one number a row. The gradient of a shared γ is their sum.
pub fn discounted_cumsum_right_grad_into<'a, 'g, F: Float, D: Dimension>(
    grad_y: impl AsArray<'a, F, D>,
    y: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
    grad_x: impl Into<ArrayViewMut<'a, F, D>>,
    grad_gamma: impl Into<ArrayViewMut1<'a, f64>>,
) -> Result<()> {
    let (grad_x, grad_gamma) = (grad_x.into(), grad_gamma.into());
    Cumsum::<false>::grad_into(grad_y.into(), y.into(), gamma.into(), time, grad_x, grad_gamma)
}

/// [`discounted_cumsum_left_grad`] into the caller's arrays.
///
/// `grad_gamma` gets one number a row. The gradient of a shared γ is their sum.
pub fn discounted_cumsum_left_grad_into<'a, 'g, F: Float, D: Dimension>(
    grad_y: impl AsArray<'a, F, D>,
    y: impl AsArray<'a, F, D>,
    gamma: impl Into<Gamma<'g>>,
    time: Axis,
    grad_x: impl Into<ArrayViewMut<'a, F, D>>,
    grad_gamma: impl Into<ArrayViewMut1<'a, f64>>,
) -> Result<()> {
    let (grad_x, grad_gamma) = (grad_x.into(), grad_gamma.into());
    Cumsum::<true>::grad_into(grad_y.into(), y.into(), gamma.into(), time, grad_x, grad_gamma)
}

/// A scan in one direction: the sum in that direction, or the gradient of the opposite one.
#[derive(Clone, Copy)]
struct Cumsum<const BACKWARD: bool>;

impl<const BACKWARD: bool> Cumsum<BACKWARD> {
    fn sum<F: Float, D: Dimension>(
        x: ArrayView<'_, F, D>,
        gamma: Gamma<'_>,
        time: Axis,
    ) -> Result<Array<F, D>> {
        let mut y = zeros_like(&x)?;
        Self::sum_into(x, gamma, time, y.view_mut())?;
        Ok(y)
    }

    fn sum_into<F: Float, D: Dimension>(
        x: ArrayView<'_, F, D>,
        gamma: Gamma<'_>,
        time: Axis,
        mut y: ArrayViewMut<'_, F, D>,
    ) -> Result<()> {
        let arrays = Arrays::new(&x, time)?.output("y", &mut y)?;
        gamma.check(arrays.rows())?;
        scan::run::<F, _, 1, 1>(Self, arrays, gamma);
        Ok(())
    }

    fn grad<F: Float, D: Dimension>(
        grad_y: ArrayView<'_, F, D>,
        y: ArrayView<'_, F, D>,
        gamma: Gamma<'_>,
        time: Axis,
    ) -> Result<CumsumGrad<F, D>> {
        let mut gamma_per_row = zeros(Ix1(Arrays::new(&y, time)?.rows()))?;
        let mut x = zeros_like(&y)?;
        Self::grad_into(grad_y, y, gamma, time, x.view_mut(), gamma_per_row.view_mut())?;
        Ok(CumsumGrad { x, gamma: gamma_per_row.sum(), gamma_per_row })
    }

    fn grad_into<F: Float, D: Dimension>(
        grad_y: ArrayView<'_, F, D>,
        y: ArrayView<'_, F, D>,
        gamma: Gamma<'_>,
        time: Axis,
        mut grad_x: ArrayViewMut<'_, F, D>,
        mut grad_gamma: ArrayViewMut1<'_, f64>,
    ) -> Result<()> {
        let arrays = Arrays::new(&y, time)?.input("grad_y", &grad_y)?;
        let arrays = arrays.output("grad_x", &mut grad_x)?.totals("grad_gamma", &mut grad_gamma)?;
        gamma.check(arrays.rows())?;
        scan::run::<F, _, 2, 1>(Self, arrays, gamma);
        Ok(())
    }
}

impl<const BACKWARD: bool> Estimator<1, 1> for Cumsum<BACKWARD> {
    const KIND: Kind = Kind::Sum;
    const BACKWARD: bool = BACKWARD;

    #[inline(always)]
    fn apply<V: Vector>(self, [x]: [V; 1], _: Flags<V>, scan: &mut impl Scan<V>) -> [V; 1] {
        [scan.advance(x, None, None).y]
    }
}

impl<const BACKWARD: bool> Estimator<2, 1> for Cumsum<BACKWARD> {
    const KIND: Kind = Kind::Gradient;
    const BACKWARD: bool = BACKWARD;

    #[inline(always)]
    fn apply<V: Vector>(
        self,
        [y, grad_y]: [V; 2],
        flags: Flags<V>,
        scan: &mut impl Scan<V>,
    ) -> [V; 1] {
        let u = scan.advance(grad_y, None, None);
        scan.accumulate(u.next, choose(flags.end, V::constant(y.token(), 0.0), y));
        [u.y]
    }
}
