//! Each way to be wrong gets an error that names the argument, and changes nothing.

use ndarray::{Array2, Axis, arr0};
use stepwell_returns::*;

#[track_caller]
pub(crate) fn assert_error<T>(result: Result<T>, message: &str) {
    assert_eq!(result.err().expect("the call succeeded").to_string(), message);
}

const FLOATS: &[f64; 3] = &[1.0; 3];
const FLAGS: &[bool; 3] = &[false; 3];
const TIME: Axis = Axis(0);

fn steps() -> Steps<'static, f64, ndarray::Ix1> {
    Steps::new(FLOATS, FLOATS, FLAGS, FLAGS, TIME).unwrap()
}

#[test]
fn a_mismatched_shape_is_named() {
    let (steps, short, options) = (&steps(), &[1.0; 2], VTraceOptions::default());
    let (y, short_y) = (&mut [7.0; 3], &mut [7.0; 2]);
    let results = [
        ("next_value", Steps::new(FLOATS, short, FLAGS, FLAGS, TIME).map(drop)),
        ("terminated", Steps::new(FLOATS, FLOATS, &[false; 2], FLAGS, TIME).map(drop)),
        ("truncated", Steps::new(FLOATS, FLOATS, FLAGS, &[false; 2], TIME).map(drop)),
        ("discount", Steps::with_discount(FLOATS, FLOATS, short, FLAGS, TIME).map(drop)),
        ("value", gae(steps, short, 0.5, 0.5).map(drop)),
        ("advantage", gae_into(steps, FLOATS, 0.5, 0.5, &mut *short_y)),
        ("returns", gae_and_returns_into(steps, FLOATS, 0.5, 0.5, &mut *y, &mut *short_y)),
        ("returns", discounted_returns_into(steps, 0.5, &mut *short_y)),
        ("returns", n_step_returns_into(steps, 0.5, 2, &mut *short_y)),
        ("log_rho", retrace(steps, FLOATS, short, 0.5, 0.5).map(drop)),
        ("pg_advantage", vtrace_into(steps, FLOATS, FLOATS, 0.5, options, &mut *y, &mut *short_y)),
        ("value", masked_gae(FLOATS, short, FLAGS, 0.5, 0.5, TIME).map(drop)),
        ("mask", masked_gae_into(FLOATS, FLOATS, &[true; 2], 0.5, 0.5, TIME, &mut *y)),
        ("mask", masked_whiten_into(FLOATS, &[true; 2], 0.0, &mut *y)),
        ("y", masked_whiten_into(FLOATS, FLAGS, 0.0, &mut *short_y)),
        ("group", group_advantages(FLOATS, &[0; 2], GroupMethod::Rloo).map(drop)),
        ("y", discounted_cumsum_left_into(FLOATS, 0.5, TIME, &mut *short_y)),
        ("grad_y", discounted_cumsum_left_grad(short, FLOATS, 0.5, TIME).map(drop)),
        ("gamma", discounted_cumsum_left(&Array2::<f32>::ones((5, 3)), short, TIME).map(drop)),
    ];
    for (name, result) in results {
        assert_error(result, &format!("`{name}`: expected shape [3], got [2]"));
    }
    let result =
        discounted_cumsum_right_grad_into(FLOATS, FLOATS, 0.5, TIME, &mut *y, &mut *short_y);
    assert_error(result, "`grad_gamma`: expected shape [1], got [2]");
    assert_eq!((*y, *short_y), ([7.0; 3], [7.0; 2]));
}

#[test]
fn a_number_outside_zero_to_one_is_named() {
    let (steps, options) = (&steps(), VTraceOptions::default());
    for bad in [f64::NAN, -0.25, 1.5, f64::INFINITY] {
        let results = [
            ("gamma", discounted_cumsum_right(FLOATS, bad, TIME).map(drop)),
            ("gamma", discounted_cumsum_right(&[0.0; 0], bad, TIME).map(drop)),
            ("gamma", discounted_cumsum_left(FLOATS, &[bad], TIME).map(drop)),
            ("gamma", discounted_cumsum_left_grad(FLOATS, FLOATS, bad, TIME).map(drop)),
            ("gamma", discounted_returns(steps, bad).map(drop)),
            ("gamma", n_step_returns(steps, bad, 2).map(drop)),
            ("gamma", gae(steps, FLOATS, bad, 0.5).map(drop)),
            ("gamma", vtrace(steps, FLOATS, FLOATS, bad, options).map(drop)),
            ("gamma", retrace(steps, FLOATS, FLOATS, bad, 0.5).map(drop)),
            ("gamma", masked_gae(FLOATS, FLOATS, FLAGS, bad, 0.5, TIME).map(drop)),
            ("lambda", masked_gae(FLOATS, FLOATS, FLAGS, 0.5, bad, TIME).map(drop)),
            ("lambda", lambda_returns(steps, 0.5, bad).map(drop)),
            ("lambda", gae(steps, FLOATS, 0.5, bad).map(drop)),
            ("lambda", vtrace(steps, FLOATS, FLOATS, 0.5, options.lambda(bad)).map(drop)),
            ("lambda", retrace(steps, FLOATS, FLOATS, 0.5, bad).map(drop)),
            (
                "discount",
                Steps::with_discount(FLOATS, FLOATS, &[0.0, bad, 1.0], FLAGS, TIME).map(drop),
            ),
        ];
        for (name, result) in results {
            assert_error(result, &format!("`{name}`: expected a number from 0 to 1, got {bad}"));
        }
    }
}

#[test]
fn a_bad_clip_epsilon_or_window_is_named() {
    let options = VTraceOptions::default();
    for bad in [f64::NAN, -1.0] {
        for (name, options) in [
            ("rho_clip", options.rho_clip(bad)),
            ("c_clip", options.c_clip(bad)),
            ("pg_rho_clip", options.pg_rho_clip(bad)),
        ] {
            let message = format!("`{name}`: expected a number of at least 0, got {bad}");
            assert_error(vtrace(&steps(), FLOATS, FLOATS, 0.5, options), &message);
        }
        let message = format!("`epsilon`: expected a number of at least 0, got {bad}");
        assert_error(masked_whiten(FLOATS, FLAGS, bad), &message);
        assert_error(group_advantages(FLOATS, FLAGS, GroupMethod::Grpo { epsilon: bad }), &message);
    }
    assert_error(n_step_returns(&steps(), 0.5, 0), "`n`: expected at least 1, got 0");
}

#[test]
fn a_missing_time_axis_is_named() {
    let message = "`time`: expected an axis below 1, got Axis(1)";
    assert_error(Steps::new(FLOATS, FLOATS, FLAGS, FLAGS, Axis(1)), message);
    assert_error(discounted_cumsum_right_grad(FLOATS, FLOATS, 0.5, Axis(1)), message);
    let message = "`time`: expected an axis below 0, got Axis(0)";
    assert_error(discounted_cumsum_right(&arr0(1.0), 0.5, TIME), message);
}

#[test]
fn a_gamma_may_outlive_the_arrays() {
    fn last(gamma: stepwell_returns::Gamma<'_>) -> f64 {
        let x = vec![1.0, 2.0];
        stepwell_returns::discounted_cumsum_left(&x, gamma, ndarray::Axis(0)).unwrap()[1]
    }
    assert_eq!(last(0.5.into()), 2.5);
}
