//! A discount that all rows share, or one for each.

use ndarray::{ArrayBase, ArrayView1, Data, Ix1};

use crate::error::{Result, check_shape, check_unit};

/// The discount of a cumulative sum, from 0 to 1: an `f64`, or a slice or array with one a row.
///
/// A row is one sequence in time. With several other axes, rows are counted in row-major order.
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::discounted_cumsum_right;
///
/// let sums = discounted_cumsum_right(&array![[1.0, 4.0], [1.0, 4.0]], &[0.5, 0.25], Axis(1))?;
/// assert_eq!(sums, array![[3.0, 4.0], [2.0, 4.0]]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Gamma<'a>(pub(crate) Rates<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rates<'a> {
    Shared(f64),
    PerRow(ArrayView1<'a, f64>),
}

impl Gamma<'_> {
    pub(crate) fn check(self, rows: usize) -> Result<()> {
        match self.0 {
            Rates::Shared(gamma) => check_unit("gamma", gamma),
            Rates::PerRow(gammas) => {
                check_shape("gamma", &[rows], gammas.shape())?;
                gammas.iter().try_for_each(|&gamma| check_unit("gamma", gamma))
            }
        }
    }
}

impl From<f64> for Gamma<'_> {
    fn from(gamma: f64) -> Self {
        Self(Rates::Shared(gamma))
    }
}

impl<'a> From<ArrayView1<'a, f64>> for Gamma<'a> {
    fn from(gammas: ArrayView1<'a, f64>) -> Self {
        Self(Rates::PerRow(gammas))
    }
}

impl<'a, S: Data<Elem = f64>> From<&'a ArrayBase<S, Ix1>> for Gamma<'a> {
    fn from(gammas: &'a ArrayBase<S, Ix1>) -> Self {
        gammas.view().into()
    }
}

impl<'a> From<&'a [f64]> for Gamma<'a> {
    fn from(gammas: &'a [f64]) -> Self {
        ArrayView1::from(gammas).into()
    }
}

impl<'a, const N: usize> From<&'a [f64; N]> for Gamma<'a> {
    fn from(gammas: &'a [f64; N]) -> Self {
        gammas.as_slice().into()
    }
}

impl<'a> From<&'a Vec<f64>> for Gamma<'a> {
    fn from(gammas: &'a Vec<f64>) -> Self {
        gammas.as_slice().into()
    }
}
