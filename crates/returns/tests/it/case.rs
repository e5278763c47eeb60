//! Inputs for any operation, and what the scalar reference makes of them.

use fastrand::Rng;
use ndarray::{Array1, Array2, Axis};
use stepwell_returns::reference::{self, Step};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Op {
    /// Of `reward`.
    Cumsum {
        right: bool,
    },
    /// With `reward` as `grad_y` and `value` as `y`. The second output is `[1, B]`.
    Grad {
        right: bool,
    },
    Discounted,
    Lambda,
    Gae,
    NStep(usize),
    VTrace([f64; 3]),
    Retrace,
    MaskedGae,
}

pub(crate) const SUMS: [Op; 4] = [
    Op::Cumsum { right: true },
    Op::Cumsum { right: false },
    Op::Grad { right: true },
    Op::Grad { right: false },
];

pub(crate) const ESTIMATORS: [Op; 7] = [
    Op::Discounted,
    Op::Lambda,
    Op::Gae,
    Op::NStep(3),
    Op::VTrace([1.5, 1.1, 2.0]),
    Op::Retrace,
    Op::MaskedGae,
];

/// The estimators whose steps have episodes.
pub(crate) const EPISODIC: &[Op] = ESTIMATORS.split_last().unwrap().1;

/// Every array is `[T, B]`.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) reward: Array2<f64>,
    pub(crate) value: Array2<f64>,
    pub(crate) next_value: Array2<f64>,
    pub(crate) log_rho: Array2<f64>,
    pub(crate) terminated: Array2<bool>,
    pub(crate) truncated: Array2<bool>,
    pub(crate) mask: Array2<bool>,
    /// Replaces `terminated`.
    pub(crate) discount: Option<Array2<f64>>,
    pub(crate) gamma: f64,
    /// Replaces `gamma` in the sums.
    pub(crate) row_gammas: Option<Array1<f64>>,
    pub(crate) lambda: f64,
}

pub(crate) fn column<T: Clone>(values: &[T]) -> Array2<T> {
    Array1::from(values.to_vec()).insert_axis(Axis(1))
}

/// Standard normal numbers that are exact in `f32`.
pub(crate) fn normal(rng: &mut Rng, shape: (usize, usize)) -> Array2<f64> {
    Array2::from_shape_simple_fn(shape, || {
        let radius = (-2.0 * (1.0 - rng.f32()).ln()).sqrt();
        f64::from(radius * (std::f32::consts::TAU * rng.f32()).cos())
    })
}

impl Case {
    /// These rewards, zeros elsewhere, and no ends.
    pub(crate) fn of(reward: Array2<f64>, gamma: f64) -> Self {
        let (zeros, never) = (Array2::zeros(reward.dim()), Array2::default(reward.dim()));
        Self {
            reward,
            value: zeros.clone(),
            next_value: zeros.clone(),
            log_rho: zeros,
            terminated: never.clone(),
            mask: !&never,
            truncated: never,
            discount: None,
            gamma,
            row_gammas: None,
            lambda: 1.0,
        }
    }

    /// Each flag is set with the given chance, and half of the steps are masked.
    pub(crate) fn random(seed: u64, shape: (usize, usize), chance: f64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let [reward, value, next_value, log_rho] = [(); 4].map(|()| normal(rng, shape));
        let [terminated, truncated] =
            [(); 2].map(|()| Array2::from_shape_simple_fn(shape, || rng.f64() < chance));
        let mask = Array2::from_shape_simple_fn(shape, || rng.bool());
        let plain = Self::of(reward, 0.97);
        Self { value, next_value, log_rho, terminated, truncated, mask, lambda: 0.9, ..plain }
    }

    /// With a discount for each step, and a γ for each row.
    pub(crate) fn varying(self) -> Self {
        let mut rng = Rng::with_seed(1);
        let mut near_one = || f64::from(1.0 - rng.f32() / 4.0);
        let discount = self.terminated.mapv(|ends| if ends { 0.0 } else { near_one() });
        let row_gammas = Array1::from_shape_simple_fn(discount.ncols(), near_one);
        Self { discount: Some(discount), row_gammas: Some(row_gammas), ..self }
    }

    /// The steps in `range`.
    pub(crate) fn slice(&self, range: std::ops::Range<usize>) -> Self {
        fn cut<T: Clone>(array: &Array2<T>, range: &std::ops::Range<usize>) -> Array2<T> {
            array.slice_axis(Axis(0), range.clone().into()).to_owned()
        }
        Self {
            reward: cut(&self.reward, &range),
            value: cut(&self.value, &range),
            next_value: cut(&self.next_value, &range),
            log_rho: cut(&self.log_rho, &range),
            terminated: cut(&self.terminated, &range),
            truncated: cut(&self.truncated, &range),
            mask: cut(&self.mask, &range),
            discount: self.discount.as_ref().map(|discount| cut(discount, &range)),
            ..self.clone()
        }
    }

    fn steps(&self, row: usize) -> Vec<Step> {
        let step = |at: (usize, usize)| {
            let discount = self.discount.as_ref().map(|discount| discount[at]);
            Step {
                reward: self.reward[at],
                value: self.value[at],
                next_value: self.next_value[at],
                log_rho: self.log_rho[at],
                gamma: self.gamma * discount.unwrap_or(1.0),
                terminated: discount.map_or(self.terminated[at], |discount| discount == 0.0),
                truncated: self.truncated[at],
            }
        };
        (0..self.reward.nrows()).map(|t| step((t, row))).collect()
    }

    fn expected_row(&self, op: Op, row: usize) -> Vec<Vec<f64>> {
        let gamma = self.row_gammas.as_ref().map_or(self.gamma, |gammas| gammas[row]);
        let (x, steps) = (self.reward.column(row).to_vec(), || self.steps(row));
        match op {
            Op::Cumsum { right } => vec![reference::cumsum(&x, gamma, right)],
            Op::Grad { right } => {
                let y = self.value.column(row).to_vec();
                let (grad_x, grad_gamma) = reference::cumsum_grad(&x, &y, gamma, right);
                vec![grad_x, vec![grad_gamma]]
            }
            Op::Discounted => vec![reference::lambda_returns(&steps(), 1.0)],
            Op::Lambda => vec![reference::lambda_returns(&steps(), self.lambda)],
            Op::Gae => {
                let advantage = reference::gae(&steps(), self.lambda);
                vec![advantage.clone(), reference::plus_value(&steps(), &advantage)]
            }
            Op::NStep(n) => vec![reference::n_step_returns(&steps(), n)],
            Op::VTrace(clips) => reference::vtrace(&steps(), self.lambda, clips).into(),
            Op::Retrace => vec![reference::retrace(&steps(), self.lambda)],
            Op::MaskedGae => {
                let (value, mask) =
                    (self.value.column(row).to_vec(), self.mask.column(row).to_vec());
                vec![reference::masked_gae(&x, &value, &mask, self.gamma, self.lambda)]
            }
        }
    }

    /// The reference's outputs.
    pub(crate) fn expected(&self, op: Op) -> Vec<Array2<f64>> {
        let rows: Vec<_> = (0..self.reward.ncols()).map(|row| self.expected_row(op, row)).collect();
        let output = |i: usize| {
            Array2::from_shape_fn((rows[0][i].len(), rows.len()), |(t, row)| rows[row][i][t])
        };
        (0..rows[0].len()).map(output).collect()
    }
}
