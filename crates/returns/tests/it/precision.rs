//! torch-discounted-cumsum's validity and precision protocols, and other long sums.

use fastrand::Rng;
use ndarray::Array2;

use crate::case::{Case, Op, column, normal};
use crate::paths::{Layout, Path, paths};

/// NaN if any element is.
fn largest_error(got: &Array2<f64>, exact: &Array2<f64>) -> f64 {
    (got - exact).iter().map(|error| error.abs()).max_by(f64::total_cmp).unwrap()
}

/// 136 runs on the CPU, whose levels take turns, and as many on a device.
#[test]
fn sums_and_gradients_are_valid_at_every_size() {
    let mut rng = Rng::with_seed(0);
    for (power, run) in (0..=16).flat_map(|power| (0..8).map(move |run| (power, run))) {
        let [ones, is_f32, many] = [1, 2, 4].map(|bit| run & bit != 0);
        let shape = (((1 << power) + rng.usize(..3) - 1).max(1), if many { 8 } else { 1 });
        let x = if ones { Array2::ones(shape) } else { normal(&mut rng, shape) };
        let (case, right) = (Case::of(x, rng.f64()), rng.bool());
        let y = case.expected(Op::Cumsum { right }).remove(0);
        let of_sum = Case { value: y.clone(), ..Case::of(Array2::ones(shape), case.gamma) };
        let grad_x = of_sum.expected(Op::Grad { right }).remove(0);

        let suits = |path: &Path| path.layout == Layout::TimeContiguous && path.is_f32 == is_f32;
        let suitable = paths(Op::Cumsum { right }).into_iter().filter(suits);
        let (cpu, device): (Vec<_>, Vec<_>) = suitable.partition(|path| path.is_cpu());
        for path in device.into_iter().chain(rng.choice(cpu)) {
            let error = largest_error(&path.run(Op::Cumsum { right }, &case)[0], &y);
            assert!(error < 2e-3, "{shape:?} on {path:?}: the sum is off by {error}");
            let error = largest_error(&path.run(Op::Grad { right }, &of_sum)[0], &grad_x);
            assert!(error < 2e-3, "{shape:?} on {path:?}: the gradient is off by {error}");
        }
    }
}

#[test]
fn f32_sums_are_far_more_precise_than_an_f32_loop() {
    let (op, shape) = (Op::Cumsum { right: true }, (10_000, 1));
    for (x, factor) in [(Array2::ones(shape), 10.0), (normal(&mut Rng::with_seed(0), shape), 3.0)] {
        let mut plain = x.mapv(|x| x as f32);
        for t in (1..shape.0).rev() {
            plain[(t - 1, 0)] += 0.99 * plain[(t, 0)];
        }
        let case = Case::of(x, 0.99);
        let exact = &case.expected(op)[0];
        let plain = largest_error(&plain.mapv(f64::from), exact);
        for path in paths(op).into_iter().filter(|path| path.is_f32) {
            let ours = largest_error(&path.run(op, &case)[0], exact);
            assert!(ours * factor < plain, "{path:?}: {ours:e} against the loop's {plain:e}");
        }
    }
}

/// With γ rounded to `f32`, each δ would be off by 1.3e-5, and their sum by 1e-2.
#[test]
fn gamma_keeps_its_precision_in_the_td_error() {
    let value = Array2::from_elem((2000, 1), 1000.0);
    let case =
        Case { next_value: value.clone(), value, ..Case::of(Array2::ones((2000, 1)), 0.999) };
    let exact = &case.expected(Op::Gae)[0];
    // Without fused multiply-add, the product itself rounds by more than that.
    for path in paths(Op::Gae).into_iter().filter(|path| path.fuses()) {
        let error = largest_error(&path.run(Op::Gae, &case)[0], exact);
        assert!(error < 1e-4, "{path:?} is off by {error}");
    }
}

/// Unflushed, rounding would hold the carry at a few units of the last place for ever.
#[test]
fn a_decayed_carry_becomes_zero() {
    let op = Op::Cumsum { right: true };
    for rows in [1, 8] {
        let x = Array2::from_shape_fn((2000, rows), |(t, _)| if t == 1999 { 1e-305 } else { 0.0 });
        let case = Case::of(x, 0.99);
        assert!(case.expected(op)[0][(0, 0)].is_subnormal());
        for path in paths(op).into_iter().filter(|path| path.is_cpu() && !path.is_f32) {
            assert_eq!(path.run(op, &case)[0][(0, 0)], 0.0, "{path:?}");
        }
    }
}

/// With one step, no clip and δ = 1, V-trace's advantage is the ratio itself.
#[test]
fn ratios_are_accurate_over_the_whole_range() {
    let op = Op::VTrace([f64::INFINITY; 3]);
    for path in paths(op) {
        let (low, high, epsilon) = if path.is_f32 {
            (-86.0, 88.7, f32::EPSILON.into())
        } else {
            (-707.0, 709.7, f64::EPSILON)
        };
        let logs: Vec<_> =
            (0..=1000).map(|i| f64::from(low + (high - low) * i as f32 / 1e3)).collect();
        let log_rho = column(&logs).reversed_axes();
        let case = Case { log_rho, ..Case::of(Array2::ones((1, logs.len())), 0.5) };
        for (rho, log) in path.run(op, &case)[1].iter().zip(logs) {
            // libm's `exp` is within one `f64::EPSILON`. The system's own promises nothing on Windows.
            let error = (rho / libm::exp(log) - 1.0).abs();
            assert!(error < 2.0 * epsilon + f64::EPSILON, "{path:?}: exp({log}) gave {rho:e}");
        }
    }
}
