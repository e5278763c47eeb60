//! The operations on device memory.

use super::driver::Stream;
use super::launch::{Direction, Operands};
use super::layout::Layout;
use super::memory::{Buffer, Slice, SliceMut};
use super::plan::Estimator;
use crate::error::{Result, check_unit};
use crate::float::Float;

/// The discount of a cumulative sum: an `f64`, or device memory with one a row.
///
/// The host does not see the latter, so a row whose γ is outside 0 to 1 comes out as NaN.
#[derive(Clone, Copy, Debug)]
pub struct Gamma<'a> {
    shared: f64,
    per_row: Option<Slice<'a, f64>>,
}

impl From<f64> for Gamma<'_> {
    fn from(shared: f64) -> Self {
        Self { shared, per_row: None }
    }
}

impl<'a> From<Slice<'a, f64>> for Gamma<'a> {
    fn from(per_row: Slice<'a, f64>) -> Self {
        Self { shared: 0.0, per_row: Some(per_row) }
    }
}

impl<'a> From<&'a Buffer<f64>> for Gamma<'a> {
    fn from(per_row: &'a Buffer<f64>) -> Self {
        Slice::from(per_row).into()
    }
}

/// [`crate::Steps`] in device memory. Lengths are checked when it is used.
#[derive(Clone, Copy, Debug)]
pub struct Steps<'a, F> {
    reward: Slice<'a, F>,
    next_value: Slice<'a, F>,
    termination: Termination<'a, F>,
    truncated: Slice<'a, bool>,
    layout: Layout,
}

#[derive(Clone, Copy, Debug)]
enum Termination<'a, F> {
    Flags(Slice<'a, bool>),
    Discount(Slice<'a, F>),
}

impl<'a, F: Float> Steps<'a, F> {
    /// As [`crate::Steps::new`].
    pub fn new(
        reward: impl Into<Slice<'a, F>>,
        next_value: impl Into<Slice<'a, F>>,
        terminated: impl Into<Slice<'a, bool>>,
        truncated: impl Into<Slice<'a, bool>>,
        layout: Layout,
    ) -> Self {
        let (reward, next_value, truncated) = (reward.into(), next_value.into(), truncated.into());
        let termination = Termination::Flags(terminated.into());
        Self { reward, next_value, termination, truncated, layout }
    }

    /// As [`crate::Steps::with_discount`], but a discount outside 0 to 1 acts as a NaN.
    pub fn with_discount(
        reward: impl Into<Slice<'a, F>>,
        next_value: impl Into<Slice<'a, F>>,
        discount: impl Into<Slice<'a, F>>,
        truncated: impl Into<Slice<'a, bool>>,
        layout: Layout,
    ) -> Self {
        let (reward, next_value, truncated) = (reward.into(), next_value.into(), truncated.into());
        let termination = Termination::Discount(discount.into());
        Self { reward, next_value, termination, truncated, layout }
    }
}

impl Stream {
    /// Queues [`crate::discounted_cumsum_right_into`].
    pub fn discounted_cumsum_right_into<'a, F: Float>(
        &mut self,
        x: impl Into<Slice<'a, F>>,
        gamma: impl Into<Gamma<'a>>,
        layout: Layout,
        y: impl Into<SliceMut<'a, F>>,
    ) -> Result<()> {
        self.sum(Direction::Backward, x.into(), gamma.into(), layout, y.into())
    }

    /// Queues [`crate::discounted_cumsum_left_into`].
    pub fn discounted_cumsum_left_into<'a, F: Float>(
        &mut self,
        x: impl Into<Slice<'a, F>>,
        gamma: impl Into<Gamma<'a>>,
        layout: Layout,
        y: impl Into<SliceMut<'a, F>>,
    ) -> Result<()> {
        self.sum(Direction::Forward, x.into(), gamma.into(), layout, y.into())
    }

    /// Queues [`crate::discounted_cumsum_right_grad_into`]. `grad_gamma` gets one number a row.
    pub fn discounted_cumsum_right_grad_into<'a, F: Float>(
        &mut self,
        grad_y: impl Into<Slice<'a, F>>,
        y: impl Into<Slice<'a, F>>,
        gamma: impl Into<Gamma<'a>>,
        layout: Layout,
        grad_x: impl Into<SliceMut<'a, F>>,
        grad_gamma: impl Into<SliceMut<'a, f64>>,
    ) -> Result<()> {
        let inputs = [grad_y.into(), y.into()];
        self.grad(
            Direction::Forward,
            inputs,
            gamma.into(),
            layout,
            grad_x.into(),
            grad_gamma.into(),
        )
    }

    /// Queues [`crate::discounted_cumsum_left_grad_into`]. `grad_gamma` gets one number a row.
    pub fn discounted_cumsum_left_grad_into<'a, F: Float>(
        &mut self,
        grad_y: impl Into<Slice<'a, F>>,
        y: impl Into<Slice<'a, F>>,
        gamma: impl Into<Gamma<'a>>,
        layout: Layout,
        grad_x: impl Into<SliceMut<'a, F>>,
        grad_gamma: impl Into<SliceMut<'a, f64>>,
    ) -> Result<()> {
        let inputs = [grad_y.into(), y.into()];
        self.grad(
            Direction::Backward,
            inputs,
            gamma.into(),
            layout,
            grad_x.into(),
            grad_gamma.into(),
        )
    }

    /// Queues [`crate::gae_into`], as one launch.
    pub fn gae_into<'a, F: Float>(
        &mut self,
        steps: &Steps<'_, F>,
        value: impl Into<Slice<'a, F>>,
        gamma: f64,
        lambda: f64,
        advantage: impl Into<SliceMut<'a, F>>,
    ) -> Result<()> {
        self.gae(steps, value.into(), gamma, lambda, advantage.into(), None)
    }

    /// Queues [`crate::gae_and_returns_into`], as one launch.
    pub fn gae_and_returns_into<'a, F: Float>(
        &mut self,
        steps: &Steps<'_, F>,
        value: impl Into<Slice<'a, F>>,
        gamma: f64,
        lambda: f64,
        advantage: impl Into<SliceMut<'a, F>>,
        returns: impl Into<SliceMut<'a, F>>,
    ) -> Result<()> {
        self.gae(steps, value.into(), gamma, lambda, advantage.into(), Some(returns.into()))
    }

    /// Queues [`crate::masked_gae_into`], as one launch.
    #[expect(clippy::too_many_arguments, reason = "they are those of the CPU's function")]
    pub fn masked_gae_into<'a, F: Float>(
        &mut self,
        reward: impl Into<Slice<'a, F>>,
        value: impl Into<Slice<'a, F>>,
        mask: impl Into<Slice<'a, bool>>,
        gamma: f64,
        lambda: f64,
        layout: Layout,
        advantage: impl Into<SliceMut<'a, F>>,
    ) -> Result<()> {
        let len = layout.len();
        let mut operands = Operands { lambda, ..self.with_gamma(gamma.into(), layout)? };
        check_unit("lambda", lambda)?;
        operands.floats[0] = reward.into().address("reward", len, self)?;
        operands.floats[1] = value.into().address("value", len, self)?;
        operands.flags[0] = mask.into().address("mask", len, self)?;
        operands.outputs[0] = advantage.into().0.address("advantage", len, self)?;
        self.scan::<F>(Estimator::MaskedGae, Direction::Backward, layout, operands)
    }

    fn with_gamma(&self, gamma: Gamma<'_>, layout: Layout) -> Result<Operands> {
        check_unit("gamma", gamma.shared)?;
        let per_row = gamma.per_row.map(|per_row| per_row.address("gamma", layout.rows, self));
        Ok(Operands {
            gamma: gamma.shared,
            row_gammas: per_row.unwrap_or(Ok(0))?,
            ..Operands::default()
        })
    }

    pub(super) fn sum<F: Float>(
        &mut self,
        direction: Direction,
        x: Slice<'_, F>,
        gamma: Gamma<'_>,
        layout: Layout,
        y: SliceMut<'_, F>,
    ) -> Result<()> {
        let mut operands = self.with_gamma(gamma, layout)?;
        operands.floats[0] = x.address("x", layout.len(), self)?;
        operands.outputs[0] = y.0.address("y", layout.len(), self)?;
        self.scan::<F>(Estimator::Sum, direction, layout, operands)
    }

    /// `direction` is the opposite of the forward pass's.
    pub(super) fn grad<F: Float>(
        &mut self,
        direction: Direction,
        [grad_y, y]: [Slice<'_, F>; 2],
        gamma: Gamma<'_>,
        layout: Layout,
        grad_x: SliceMut<'_, F>,
        grad_gamma: SliceMut<'_, f64>,
    ) -> Result<()> {
        let mut operands = self.with_gamma(gamma, layout)?;
        operands.floats[0] = grad_y.address("grad_y", layout.len(), self)?;
        operands.floats[1] = y.address("y", layout.len(), self)?;
        operands.outputs[0] = grad_x.0.address("grad_x", layout.len(), self)?;
        operands.grad_gamma = grad_gamma.0.address("grad_gamma", layout.rows, self)?;
        self.scan::<F>(Estimator::SumGrad, direction, layout, operands)
    }

    fn gae<F: Float>(
        &mut self,
        steps: &Steps<'_, F>,
        value: Slice<'_, F>,
        gamma: f64,
        lambda: f64,
        advantage: SliceMut<'_, F>,
        returns: Option<SliceMut<'_, F>>,
    ) -> Result<()> {
        let len = steps.layout.len();
        let mut operands = Operands { lambda, ..self.with_gamma(gamma.into(), steps.layout)? };
        check_unit("lambda", lambda)?;
        operands.floats[0] = steps.reward.address("reward", len, self)?;
        operands.floats[1] = value.address("value", len, self)?;
        operands.floats[2] = steps.next_value.address("next_value", len, self)?;
        match steps.termination {
            Termination::Flags(flags) => {
                operands.flags[0] = flags.address("terminated", len, self)?
            }
            Termination::Discount(each) => {
                operands.floats[3] = each.address("discount", len, self)?
            }
        }
        operands.flags[1] = steps.truncated.address("truncated", len, self)?;
        operands.outputs[0] = advantage.0.address("advantage", len, self)?;
        if let Some(returns) = returns {
            operands.outputs[1] = returns.0.address("returns", len, self)?;
        }
        self.scan::<F>(Estimator::Gae, Direction::Backward, steps.layout, operands)
    }
}
