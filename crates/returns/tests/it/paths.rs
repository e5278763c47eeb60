//! Running a case on every path that the crate has.

use approx::relative_eq;
use ndarray::{Array2, ArrayView1, Axis, ShapeBuilder, s};
use stepwell_returns::*;

use crate::case::{Case, Op};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    TimeMajor,
    TimeContiguous,
    /// Time runs backwards in memory, with gaps.
    Strided,
    /// Floats are time-major, and flags time-contiguous.
    Mixed,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Cpu(SimdLevel),
    #[cfg(feature = "cuda")]
    Cuda(&'static cuda::Device),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) backend: Backend,
    pub(crate) layout: Layout,
    pub(crate) is_f32: bool,
}

/// Every backend that has `op`, in both tuned layouts, and the first in the other layouts too.
pub(crate) fn paths(op: Op) -> Vec<Path> {
    let mut paths = Vec::new();
    let mut add = |backend, layouts: &[Layout]| {
        for &layout in layouts {
            paths.extend([true, false].map(|is_f32| Path { backend, layout, is_f32 }));
        }
    };
    let tuned = [Layout::TimeMajor, Layout::TimeContiguous];
    #[cfg(feature = "cuda")]
    if let Some(device) = crate::cuda::device() {
        let has_op = matches!(op, Op::Cumsum { .. } | Op::Grad { .. } | Op::Gae | Op::MaskedGae);
        if has_op {
            add(Backend::Cuda(device), &[Layout::TimeMajor, Layout::TimeContiguous, Layout::Mixed]);
        }
        // A run that is for the device leaves the CPU's many paths to the ordinary run.
        if crate::cuda::required() {
            add(Backend::Cpu(SimdLevel::current()), if has_op { &[] } else { &tuned[..1] });
            return paths;
        }
    }
    add(Backend::Cpu(SimdLevel::current()), &[Layout::Strided, Layout::Mixed]);
    // n-step has no kernel of its own for each level.
    let levels = if matches!(op, Op::NStep(_)) { 1 } else { usize::MAX };
    SimdLevel::available().take(levels).for_each(|level| add(Backend::Cpu(level), &tuned));
    paths
}

/// Checks every path against the scalar reference.
#[track_caller]
pub(crate) fn check(op: Op, case: &Case) {
    check_against(op, case, &case.expected(op));
}

#[track_caller]
pub(crate) fn check_against(op: Op, case: &Case, expected: &[Array2<f64>]) {
    paths(op).into_iter().for_each(|path| path.check(op, case, expected));
}

impl Path {
    pub(crate) fn is_cpu(self) -> bool {
        matches!(self.backend, Backend::Cpu(_))
    }

    /// Whether it has fused multiply-add.
    pub(crate) fn fuses(self) -> bool {
        !matches!(self.backend, Backend::Cpu(level) if ["sse4.2", "baseline"].contains(&level.name()))
    }

    /// Where a finite number is not expected, any other will do.
    #[track_caller]
    pub(crate) fn check(self, op: Op, case: &Case, expected: &[Array2<f64>]) {
        let outputs = self.run(op, case);
        assert_eq!(outputs.len(), expected.len());
        for (i, (output, expected)) in outputs.iter().zip(expected).enumerate() {
            assert_eq!(output.dim(), expected.dim(), "{op:?} on {self:?}");
            let max_relative = if self.is_f32 { 1e-5 } else { 1e-11 };
            // γ's gradient adds up the errors of a whole row.
            let terms =
                if matches!((op, i), (Op::Grad { .. }, 1)) { case.reward.nrows() } else { 1 };
            let epsilon = max_relative * (terms as f64).sqrt();
            for ((at, &got), &want) in output.indexed_iter().zip(expected) {
                let agrees = match want.is_finite() {
                    true => relative_eq!(got, want, epsilon = epsilon, max_relative = max_relative),
                    false => !got.is_finite(),
                };
                let shape = case.reward.dim();
                assert!(
                    agrees,
                    "{op:?} of {shape:?} on {self:?}: output {i} at {at:?} is {got}, not {want}"
                );
            }
        }
    }

    pub(crate) fn run(self, op: Op, case: &Case) -> Vec<Array2<f64>> {
        let outputs = match self.is_f32 {
            true => self.run_as(op, case, |x| x as f32),
            false => self.run_as(op, case, |x| x),
        };
        outputs.unwrap_or_else(|error| panic!("{op:?} on {self:?}: {error}"))
    }

    fn lay_out<A: Copy, B: Copy + Default>(self, array: &Array2<A>, cast: fn(A) -> B) -> Array2<B> {
        let (steps, rows) = array.dim();
        let mut laid_out = match self.layout {
            Layout::TimeMajor => Array2::default((steps, rows)),
            Layout::TimeContiguous => Array2::default((steps, rows).f()),
            Layout::Strided => Array2::default((2 * steps, 3 * rows)).slice_move(s![..;-2, ..;3]),
            Layout::Mixed => Array2::default((steps, rows).set_f(size_of::<B>() == 1)),
        };
        laid_out.zip_mut_with(array, |to, &from| *to = cast(from));
        laid_out
    }

    fn run_as<F: Float>(self, op: Op, case: &Case, cast: fn(f64) -> F) -> Result<Vec<Array2<f64>>> {
        let time = Axis(0);
        let [x, value, next_value, log_rho] =
            &[&case.reward, &case.value, &case.next_value, &case.log_rho]
                .map(|array| self.lay_out(array, cast));
        let [terminated, truncated, mask] = &[&case.terminated, &case.truncated, &case.mask]
            .map(|array| self.lay_out(array, |flag| flag));
        let discount = case.discount.as_ref().map(|array| self.lay_out(array, cast));
        let steps = &match &discount {
            Some(discount) => Steps::with_discount(x, next_value, discount, truncated, time)?,
            None => Steps::new(x, next_value, terminated, truncated, time)?,
        };
        let Case { gamma, lambda, .. } = *case;
        let gammas = case.row_gammas.as_ref().map_or(gamma.into(), Gamma::from);
        let wide = |array: Array2<F>| array.mapv(Into::<f64>::into);
        let grads = |grad: CumsumGrad<F, _>| {
            let per_row = ArrayView1::from(&grad.gamma_per_row).insert_axis(time).to_owned();
            vec![wide(grad.x), per_row]
        };
        let on_cpu = || {
            Ok(match op {
                Op::Cumsum { right: true } => vec![wide(discounted_cumsum_right(x, gammas, time)?)],
                Op::Cumsum { right: false } => vec![wide(discounted_cumsum_left(x, gammas, time)?)],
                Op::Grad { right: true } => {
                    grads(discounted_cumsum_right_grad(x, value, gammas, time)?)
                }
                Op::Grad { right: false } => {
                    grads(discounted_cumsum_left_grad(x, value, gammas, time)?)
                }
                Op::Discounted => vec![wide(discounted_returns(steps, gamma)?)],
                Op::Lambda => {
                    // The one output that is laid out like the inputs, gaps and all.
                    let mut returns = self.lay_out(&case.reward.mapv(|_| f64::NAN), cast);
                    lambda_returns_into(steps, gamma, lambda, &mut returns)?;
                    vec![wide(returns)]
                }
                Op::Gae => {
                    let (advantage, returns) = gae_and_returns(steps, value, gamma, lambda)?;
                    vec![wide(advantage), wide(returns)]
                }
                Op::NStep(n) => vec![wide(n_step_returns(steps, gamma, n)?)],
                Op::VTrace([rho, c, pg_rho]) => {
                    let options = VTraceOptions::default().lambda(lambda);
                    let options = options.rho_clip(rho).c_clip(c).pg_rho_clip(pg_rho);
                    let trace = vtrace(steps, value, log_rho, gamma, options)?;
                    vec![wide(trace.vs), wide(trace.pg_advantage)]
                }
                Op::Retrace => vec![wide(retrace(steps, value, log_rho, gamma, lambda)?)],
                Op::MaskedGae => vec![wide(masked_gae(x, value, mask, gamma, lambda, time)?)],
            })
        };
        match self.backend {
            Backend::Cpu(level) => level.pin(on_cpu),
            #[cfg(feature = "cuda")]
            Backend::Cuda(gpu) => Ok(match op {
                Op::Cumsum { right: true } => {
                    vec![wide(gpu.discounted_cumsum_right(x, gammas, time)?)]
                }
                Op::Cumsum { right: false } => {
                    vec![wide(gpu.discounted_cumsum_left(x, gammas, time)?)]
                }
                Op::Grad { right: true } => {
                    grads(gpu.discounted_cumsum_right_grad(x, value, gammas, time)?)
                }
                Op::Grad { right: false } => {
                    grads(gpu.discounted_cumsum_left_grad(x, value, gammas, time)?)
                }
                Op::Gae => {
                    let (advantage, returns) = gpu.gae_and_returns(steps, value, gamma, lambda)?;
                    vec![wide(advantage), wide(returns)]
                }
                Op::MaskedGae => vec![wide(gpu.masked_gae(x, value, mask, gamma, lambda, time)?)],
                _ => unreachable!("a device has no {op:?}"),
            }),
        }
    }
}
