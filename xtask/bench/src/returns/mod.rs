//! The `returns/` rows: all `f32`, into reused outputs.

mod limit;

use anyhow::{Result, ensure};
use ndarray::{Array2, ArrayView1, Axis, s};
use stepwell_returns::reference::{self, Step};
use stepwell_returns::{
    Steps, VTraceOptions, discounted_cumsum_left_into, discounted_cumsum_right,
    discounted_cumsum_right_into, gae_into, masked_gae_into, vtrace_into,
};

use crate::harness::{Bench, race};
use crate::row::Row;

const GAMMA: f64 = 0.99;
const LAMBDA: f64 = 0.95;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    cumsum(bench, "returns/cumsum_1x100000", (1, 100_000), 2.0)?;
    cumsum(bench, "returns/cumsum_256x1024", (256, 1024), 2.0)?;
    cumsum(bench, "returns/cumsum_4096x4096", (4096, 4096), 1.25)?;
    sparse(bench, "returns/cumsum_sparse")?;
    gae(bench, "returns/gae_2048x64", (2048, 64), 2.0)?;
    gae(bench, "returns/gae_128x4096", (128, 4096), 1.25)?;
    gae(bench, "returns/gae_32768", (32768, 1), 2.0)?;
    vtrace(bench, "returns/vtrace_80x256", (80, 256))?;
    masked_gae(bench, "returns/masked_gae_512x8192", (512, 8192))?;
    precision(bench, "returns/precision_ones", Array2::ones((1, 10_000)), 10.0)?;
    precision(bench, "returns/precision_normal", Random::new().normal((1, 10_000)), 3.0)
}

/// Times both directions, and reports the slower.
fn cumsum(bench: &mut Bench, name: &str, shape: (usize, usize), target: f64) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let x = Random::new().normal(shape);
    let (mut y, mut copy) = (Array2::zeros(shape), vec![0.0; x.len()]);
    let mut time = |right: bool| -> Result<Row> {
        let timing = limit::race(
            || match right {
                true => discounted_cumsum_right_into(&x, GAMMA, Axis(1), &mut y),
                false => discounted_cumsum_left_into(&x, GAMMA, Axis(1), &mut y),
            },
            |pass| limit::cumsum(pass, flat(&x), &mut copy),
        );
        for (x, y) in x.rows().into_iter().zip(y.rows()) {
            check(name, y, &reference::cumsum(&widened(x), GAMMA, right))?;
        }
        Ok(Row::ratio(name, timing))
    };
    let (right, left) = (time(true)?, time(false)?);
    let note = format!("right {}, left {}", right.result(), left.result());
    let slower = if right.over_limit() > left.over_limit() { right } else { left };
    bench.push(slower.at_most(target).note(note));
    Ok(())
}

/// A carry that decays through the subnormal numbers, against dense data.
fn sparse(bench: &mut Bench, name: &str) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    // Where an output lies in its page, relative to its input, moves the time by up to a third. So
    // each array is a row of whole pages.
    let (steps, pitch) = (100_000, 102_400);
    let (mut x, mut y) = (Random::new().normal((2, pitch)), Array2::zeros((2, pitch)));
    x.row_mut(0).fill(0.0);
    x[(0, steps - 1)] = 1.0;
    let (sparse, dense) = (x.slice(s![0, ..steps]), x.slice(s![1, ..steps]));
    let (mut y, mut dense_y) = y.multi_slice_mut((s![0, ..steps], s![1, ..steps]));
    let timing = race(
        || discounted_cumsum_right_into(sparse, GAMMA, Axis(0), &mut y),
        || discounted_cumsum_right_into(dense, GAMMA, Axis(0), &mut dense_y),
    );
    check(name, y.view(), &reference::cumsum(&widened(sparse), GAMMA, true))?;
    bench.push(Row::ratio(name, timing).at_most(1.2).note("the limit is the dense row"));
    Ok(())
}

fn gae(bench: &mut Bench, name: &str, shape: (usize, usize), target: f64) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let rollout = Rollout::new(shape);
    let (mut advantage, mut bare) = (Array2::zeros(shape), vec![0.0; shape.0 * shape.1]);
    let timing = limit::race(
        || gae_into(&rollout.steps()?, &rollout.value, GAMMA, LAMBDA, &mut advantage),
        |pass| limit::gae(pass, &rollout, &mut bare),
    );
    for (env, advantage) in advantage.columns().into_iter().enumerate() {
        check(name, advantage, &reference::gae(&rollout.column(env), LAMBDA))?;
    }
    bench.push(Row::ratio(name, timing).at_most(target));
    Ok(())
}

fn vtrace(bench: &mut Bench, name: &str, shape: (usize, usize)) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let rollout @ Rollout { value, log_rho, .. } = &Rollout::new(shape);
    let [mut vs, mut advantage] = [(); 2].map(|()| Array2::zeros(shape));
    let [mut first, mut second] = [(); 2].map(|()| vec![0.0; shape.0 * shape.1]);
    let options = VTraceOptions::default();
    let timing = limit::race(
        || vtrace_into(&rollout.steps()?, value, log_rho, GAMMA, options, &mut vs, &mut advantage),
        |pass| limit::vtrace(pass, rollout, &mut first, &mut second),
    );
    for env in 0..shape.1 {
        let expected = reference::vtrace(&rollout.column(env), 1.0, [1.0; 3]);
        check(name, vs.column(env), &expected[0])?;
        check(name, advantage.column(env), &expected[1])?;
    }
    bench.push(Row::ratio(name, timing).at_most(4.0));
    Ok(())
}

/// A quarter of the tokens are unmasked, at random, so that no stretch of them can be left unread.
fn masked_gae(bench: &mut Bench, name: &str, shape: (usize, usize)) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let mut random = Random::new();
    let [reward, value] = [(); 2].map(|()| random.normal(shape));
    let mask = Array2::from_shape_simple_fn(shape, || random.uniform() < 0.25);
    let (mut advantage, mut bare) = (Array2::zeros(shape), vec![0.0; mask.len()]);
    let timing = limit::race(
        || masked_gae_into(&reward, &value, &mask, GAMMA, LAMBDA, Axis(1), &mut advantage),
        |pass| limit::masked_gae(pass, flat(&reward), flat(&value), flat(&mask), &mut bare),
    );
    for (row, advantage) in advantage.rows().into_iter().enumerate() {
        let (reward, value) = (widened(reward.row(row)), widened(value.row(row)));
        let exact = reference::masked_gae(&reward, &value, &mask.row(row).to_vec(), GAMMA, LAMBDA);
        check(name, advantage, &exact)?;
    }
    bench.push(Row::ratio(name, timing).at_most(2.0));
    Ok(())
}

/// The largest error of a plain `f32` loop over ours.
fn precision(bench: &mut Bench, name: &str, x: Array2<f32>, target: f64) -> Result<()> {
    let exact = reference::cumsum(&widened(x.row(0)), GAMMA, true);
    let ours = largest_error(discounted_cumsum_right(x.row(0), GAMMA, Axis(0))?.view(), &exact);
    let mut plain = x.row(0).to_owned();
    for t in (1..plain.len()).rev() {
        plain[t - 1] += GAMMA as f32 * plain[t];
    }
    let plain = largest_error(plain.view(), &exact);
    let note = format!("largest error {ours:.1e}, an f32 loop's {plain:.1e}");
    bench.push(Row::value(name, plain / ours, "times less error").at_least(target).note(note));
    Ok(())
}

/// NaN if any element is.
fn largest_error(got: ArrayView1<'_, f32>, exact: &[f64]) -> f64 {
    let errors = got.iter().zip(exact).map(|(&got, exact)| (f64::from(got) - exact).abs());
    errors.max_by(f64::total_cmp).unwrap_or(0.0)
}

fn check(name: &str, got: ArrayView1<'_, f32>, exact: &[f64]) -> Result<()> {
    let error = largest_error(got, exact);
    ensure!(error < 1e-4, "{name} is off by {error}");
    Ok(())
}

fn widened(x: ArrayView1<'_, f32>) -> Vec<f64> {
    x.iter().map(|&x| x.into()).collect()
}

fn flat<T>(array: &Array2<T>) -> &[T] {
    array.as_slice().expect("the array is in row-major order")
}

/// Time-major steps, of which about one in a hundred ends an episode.
struct Rollout {
    reward: Array2<f32>,
    value: Array2<f32>,
    next_value: Array2<f32>,
    log_rho: Array2<f32>,
    terminated: Array2<bool>,
    truncated: Array2<bool>,
}

impl Rollout {
    fn new(shape: (usize, usize)) -> Self {
        let mut random = Random::new();
        let [reward, value, next_value, log_rho] = [(); 4].map(|()| random.normal(shape));
        let [terminated, truncated] = [0.008, 0.002]
            .map(|chance| Array2::from_shape_simple_fn(shape, || random.uniform() < chance));
        Self { reward, value, next_value, log_rho, terminated, truncated }
    }

    fn steps(&self) -> stepwell_returns::Result<Steps<'_, f32, ndarray::Ix2>> {
        Steps::new(&self.reward, &self.next_value, &self.terminated, &self.truncated, Axis(0))
    }

    fn column(&self, env: usize) -> Vec<Step> {
        let step = |at| Step {
            reward: f64::from(self.reward[at]),
            value: f64::from(self.value[at]),
            next_value: f64::from(self.next_value[at]),
            log_rho: f64::from(self.log_rho[at]),
            gamma: GAMMA,
            terminated: self.terminated[at],
            truncated: self.truncated[at],
        };
        (0..self.reward.nrows()).map(|t| step((t, env))).collect()
    }
}

struct Random(fastrand::Rng);

impl Random {
    fn new() -> Self {
        Self(fastrand::Rng::with_seed(0))
    }

    fn uniform(&mut self) -> f32 {
        self.0.f32()
    }

    /// The Box-Muller transform.
    fn normal(&mut self, shape: (usize, usize)) -> Array2<f32> {
        Array2::from_shape_simple_fn(shape, || {
            let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
            radius * (std::f32::consts::TAU * self.uniform()).cos()
        })
    }
}
