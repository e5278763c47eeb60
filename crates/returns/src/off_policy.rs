//! V-trace and Retrace, which weigh each step by a clipped importance ratio.

use ndarray::{Array, ArrayViewMut, AsArray, Dimension};

use crate::error::{Result, check_not_negative, check_unit};
use crate::float::{Float, Vector};
use crate::math::{choose, clip, exp};
use crate::scan::{self, Estimator, Flags, Kind, Scan};
use crate::steps::Steps;

/// The settings of [`vtrace`]. Each is 1 by default; a clip may be infinite.
///
/// ```
/// let options = stepwell_returns::VTraceOptions::default().lambda(0.95).rho_clip(2.0);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct VTraceOptions {
    lambda: f64,
    rho_clip: f64,
    c_clip: f64,
    pg_rho_clip: f64,
}

impl Default for VTraceOptions {
    fn default() -> Self {
        Self { lambda: 1.0, rho_clip: 1.0, c_clip: 1.0, pg_rho_clip: 1.0 }
    }
}

impl VTraceOptions {
    /// The trace's decay, from 0 to 1.
    pub fn lambda(self, lambda: f64) -> Self {
        Self { lambda, ..self }
    }

    /// The largest ratio that weighs a step's own error.
    pub fn rho_clip(self, rho_clip: f64) -> Self {
        Self { rho_clip, ..self }
    }

    /// The largest ratio that weighs the trace.
    pub fn c_clip(self, c_clip: f64) -> Self {
        Self { c_clip, ..self }
    }

    /// The largest ratio that weighs the policy-gradient advantage.
    pub fn pg_rho_clip(self, pg_rho_clip: f64) -> Self {
        Self { pg_rho_clip, ..self }
    }

    fn check(self) -> Result<()> {
        check_not_negative("rho_clip", self.rho_clip)?;
        check_not_negative("c_clip", self.c_clip)?;
        check_not_negative("pg_rho_clip", self.pg_rho_clip)?;
        check_unit("lambda", self.lambda)
    }
}

/// What [`vtrace`] returns.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct VTrace<F, D: Dimension> {
    /// The targets for the value function.
    pub vs: Array<F, D>,
    /// The advantages for the policy gradient.
    pub pg_advantage: Array<F, D>,
}

/// V-trace (Espeholt et al., 2018).
///
/// In the terms of [`Steps`], with `ρ = exp(log_rho)` the ratio π/μ of the action taken:
///
/// ```text
/// trace[t]        = end[t] ? 0 : γλ·y[t+1]
/// y[t]            = min(rho_clip, ρ[t])·δ[t] + min(c_clip, ρ[t])·trace[t]
/// vs[t]           = y[t] + value[t]
/// pg_advantage[t] = min(pg_rho_clip, ρ[t])·(δ[t] + trace[t])
/// ```
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{Steps, VTraceOptions, vtrace};
///
/// let steps = Steps::new(&[1.0, 1.0], &[2.0, 6.0], &[false; 2], &[false; 2], Axis(0))?;
/// let on_policy = vtrace(&steps, &[2.0, 2.0], &[0.0, 0.0], 0.5, VTraceOptions::default())?;
/// assert_eq!(on_policy.vs, array![3.0, 4.0]);
/// assert_eq!(on_policy.pg_advantage, array![1.0, 2.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn vtrace<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    log_rho: impl AsArray<'a, F, D>,
    gamma: f64,
    options: VTraceOptions,
) -> Result<VTrace<F, D>> {
    let (mut vs, mut pg_advantage) = (steps.zeros()?, steps.zeros()?);
    vtrace_into(
        steps,
        value.into().view(),
        log_rho.into().view(),
        gamma,
        options,
        &mut vs,
        &mut pg_advantage,
    )?;
    Ok(VTrace { vs, pg_advantage })
}

/// [`vtrace`] into the caller's arrays.
pub fn vtrace_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    log_rho: impl AsArray<'a, F, D>,
    gamma: f64,
    options: VTraceOptions,
    vs: impl Into<ArrayViewMut<'a, F, D>>,
    pg_advantage: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    check_unit("gamma", gamma)?;
    options.check()?;
    let (value, log_rho) = (value.into(), log_rho.into());
    let (mut vs, mut pg_advantage) = (vs.into(), pg_advantage.into());
    let arrays = steps.arrays()?.input("value", &value)?.input("log_rho", &log_rho)?;
    let arrays = arrays.output("vs", &mut vs)?.output("pg_advantage", &mut pg_advantage)?;
    scan::run::<F, _, 4, 2>(Trace { gamma, options }, arrays, (gamma * options.lambda).into());
    Ok(())
}

/// Retrace (Munos et al., 2016): targets for an action-value function.
///
/// `value` is Q of the action taken, and the steps' `next_value` is the expectation of Q under π
/// in the state reached. In the terms of [`Steps`], with `ρ = exp(log_rho)` the ratio π/μ of the
/// action taken:
///
/// ```text
/// y[t] = δ[t] + (end[t] ? 0 : γλ·min(1, ρ[t+1])·y[t+1])
/// G[t] = y[t] + value[t]
/// ```
///
/// ```
/// use stepwell_returns::ndarray::{Axis, array};
/// use stepwell_returns::{Steps, retrace};
///
/// let steps = Steps::new(&[1.0, 1.0], &[2.0, 6.0], &[false; 2], &[false; 2], Axis(0))?;
/// // The target policy never takes the second action, so the trace stops there.
/// let log_rho = [0.0, f64::NEG_INFINITY];
/// assert_eq!(retrace(&steps, &[2.0, 2.0], &log_rho, 0.5, 1.0)?, array![2.0, 4.0]);
/// # Ok::<(), stepwell_returns::Error>(())
/// ```
pub fn retrace<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    log_rho: impl AsArray<'a, F, D>,
    gamma: f64,
    lambda: f64,
) -> Result<Array<F, D>> {
    let mut returns = steps.zeros()?;
    retrace_into(steps, value.into().view(), log_rho.into().view(), gamma, lambda, &mut returns)?;
    Ok(returns)
}

/// [`retrace`] into the caller's array.
pub fn retrace_into<'a, F: Float, D: Dimension>(
    steps: &Steps<'_, F, D>,
    value: impl AsArray<'a, F, D>,
    log_rho: impl AsArray<'a, F, D>,
    gamma: f64,
    lambda: f64,
    returns: impl Into<ArrayViewMut<'a, F, D>>,
) -> Result<()> {
    let options = VTraceOptions::default().lambda(lambda);
    check_unit("gamma", gamma)?;
    options.check()?;
    let (value, log_rho, mut returns) = (value.into(), log_rho.into(), returns.into());
    let arrays = steps.arrays()?.input("value", &value)?.input("log_rho", &log_rho)?;
    let arrays = arrays.output("returns", &mut returns)?;
    scan::run::<F, _, 4, 1>(Trace { gamma, options }, arrays, (gamma * lambda).into());
    Ok(())
}

#[derive(Clone, Copy)]
struct Trace {
    gamma: f64,
    options: VTraceOptions,
}

/// V-trace with two outputs, and Retrace with one.
///
/// With clips of 1, V-trace's `y` is Retrace's times `min(1, ρ)`. That makes its `δ + trace`
/// Retrace's `y`, without reading any `ρ` a step ahead.
impl<const OUTPUTS: usize> Estimator<4, OUTPUTS> for Trace {
    const KIND: Kind = Kind::Episodes;

    #[inline(always)]
    fn apply<V: Vector>(
        self,
        [reward, next_value, value, log_rho]: [V; 4],
        flags: Flags<V>,
        scan: &mut impl Scan<V>,
    ) -> [V; OUTPUTS] {
        let VTraceOptions { lambda, rho_clip, c_clip, pg_rho_clip } = self.options;
        let rho = exp(log_rho);
        let delta = flags.delta(self.gamma, [reward, next_value, value]);
        let (own, weight) = (clip(rho, rho_clip) * delta, clip(rho, c_clip));
        let next = scan.advance(own, Some(flags.discounted(weight)), flags.end).next;
        // Made from `next`, the outputs need not wait for the scan's own step.
        let trace = flags.discounted(V::constant(rho.token(), self.gamma * lambda)) * next;
        let y = choose(flags.end, own, weight.mul_add(trace, own));
        let traced = choose(flags.end, delta, delta + trace);
        let mut outputs = [clip(rho, pg_rho_clip) * traced; OUTPUTS];
        outputs[0] = value + if OUTPUTS == 2 { y } else { traced };
        outputs
    }
}
