//! n-step returns, in time that does not grow with n.
//!
//! Cut time into blocks of n steps. A window then is the tail of one block and the head of the
//! next. A pass forwards sums the heads, and a pass backwards sums the tails and joins the two.
//! Nothing is subtracted, so no digit cancels and no NaN comes in from outside a window.

use std::ops::Range;

use ndarray::{Array, ArrayViewMut, Dimension};

use crate::error::{Error, Result, check_unit};
use crate::float::Float;
use crate::math::flush;
use crate::scan::Sheet;
use crate::steps::Steps;

/// The n-step return (Sutton, 1988): at most `n` rewards, then the bootstrap.
///
/// `G[t] = Σ γ^(k-t)·reward[k] + γ^(m-t)·boot[m]` over `k` from `t` to `m`, in the terms of
/// [`Steps`], where `m` is the first step from `t` on with `end[m]`, and at most `t + n - 1`.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{Steps, n_step_returns};
///
/// let (reward, next_value) = ([1.0, 2.0, 4.0], [10.0, 20.0, 40.0]);
/// let steps = Steps::new(&reward, &next_value, &[false; 3], &[false; 3], Axis(0))?;
/// assert_eq!(n_step_returns(&steps, 0.5, 2)?, array![7.0, 14.0, 24.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn n_step_returns<F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    gamma: f64,
    n: usize,
) -> Result<Array<F, D>> {
    let mut returns = steps.zeros()?;
    n_step_returns_into(steps, gamma, n, &mut returns)?;
    Ok(returns)
}

/// [`n_step_returns`] into the caller's array.
pub fn n_step_returns_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    gamma: f64,
    n: usize,
    returns: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    check_unit("gamma", gamma)?;
    if n == 0 {
        return Err(Error::Range { argument: "n", expected: "at least 1", got: 0.0 });
    }
    let mut returns = returns.into();
    steps.arrays()?.output("returns", &mut returns)?.for_each_sheet(&|mut sheet| {
        let width = if sheet.along_time() { 1 } else { WIDTH };
        for first in (0..sheet.sequences()).step_by(width) {
            let sequences = first..sheet.sequences().min(first + width);
            windows(&mut sheet, sequences, gamma, n);
        }
    });
    Ok(())
}

/// The sequences that go through time together, when they are neighbours in memory.
const WIDTH: usize = 64;

/// Some consecutive steps: their return is `sum + scale·(what follows)`, or `sum` if `closed`.
#[derive(Clone, Copy)]
struct Span {
    sum: f64,
    scale: f64,
    closed: bool,
}

impl Span {
    const EMPTY: Self = Self { sum: 0.0, scale: 1.0, closed: false };

    #[inline]
    fn of_step<F: Float>(sheet: &Sheet<'_, F>, step: usize, sequence: usize, gamma: f64) -> Self {
        let (discount, closed) = sheet.ending(step, sequence);
        let mut span =
            Self { sum: sheet.input(0, step, sequence), scale: gamma * discount, closed };
        if closed && discount != 0.0 {
            span.sum += span.scale * sheet.input(1, step, sequence);
        }
        span
    }

    #[inline]
    fn value(self, follows: f64) -> f64 {
        if self.closed { self.sum } else { self.sum + self.scale * follows }
    }

    #[inline]
    fn then(self, later: Self) -> Self {
        let (sum, scale) = (self.value(later.sum), self.scale * later.scale);
        let (sum, scale) = (flush::<f64>(sum), flush::<f64>(scale));
        Self { sum, scale, closed: self.closed | later.closed }
    }
}

fn windows<F: Float>(sheet: &mut Sheet<'_, F>, sequences: Range<usize>, gamma: f64, n: usize) {
    let len = sheet.steps();
    let mut spans = [Span::EMPTY; WIDTH];
    let spans = &mut spans[..sequences.len()];
    for start in (0..len).step_by(n) {
        let end = len.min(start.saturating_add(n));
        // Each output first holds what follows the block in its window.
        spans.fill(Span::EMPTY);
        for step in start..end {
            let last = step - start + end - 1;
            for (head, sequence) in spans.iter_mut().zip(sequences.clone()) {
                if (end..len).contains(&last) {
                    *head = head.then(Span::of_step(sheet, last, sequence, gamma));
                }
                let next_value = sheet.input(1, last.min(len - 1), sequence);
                *sheet.output(step, sequence) = F::rounded(head.value(next_value));
            }
        }
        spans.fill(Span::EMPTY);
        for step in (start..end).rev() {
            for (tail, sequence) in spans.iter_mut().zip(sequences.clone()) {
                *tail = Span::of_step(sheet, step, sequence, gamma).then(*tail);
                let output = sheet.output(step, sequence);
                *output = F::rounded(tail.value((*output).into()));
            }
        }
    }
}
