//! What happens at an episode's end, and what must not get past it.

use ndarray::s;

use crate::case::{Case, ESTIMATORS, Op, SUMS, column};
use crate::paths::{check, paths};

#[track_caller]
fn assert_exact(op: Op, case: &Case, expected: &[&[f64]]) {
    let expected: Vec<_> = expected.iter().map(|output| column(output)).collect();
    assert_eq!(case.expected(op), expected, "the reference");
    for path in paths(op) {
        assert_eq!(path.run(op, case), expected, "{path:?}");
    }
}

fn with_values(reward: &[f64], value: &[f64], next_value: &[f64]) -> Case {
    Case { value: column(value), next_value: column(next_value), ..Case::of(column(reward), 0.5) }
}

fn four_steps() -> Case {
    let case = with_values(&[1.0, 2.0, 3.0, 4.0], &[2.0, 4.0, 6.0, 8.0], &[4.0, 10.0, 8.0, 12.0]);
    Case { lambda: 0.5, ..case }
}

#[test]
fn truncation_bootstraps_and_stops_the_trace() {
    let mut case = four_steps();
    case.truncated[(1, 0)] = true;
    assert_exact(Op::Gae, &case, &[&[1.75, 3.0, 1.5, 2.0], &[3.75, 7.0, 7.5, 10.0]]);
}

#[test]
fn termination_belongs_to_its_own_step_and_beats_truncation() {
    let mut case = four_steps();
    case.terminated[(1, 0)] = true;
    for truncated in [false, true] {
        case.truncated[(1, 0)] = truncated;
        assert_exact(Op::Gae, &case, &[&[0.5, -2.0, 1.5, 2.0], &[2.5, 2.0, 7.5, 10.0]]);
    }
}

#[test]
fn the_last_bootstrap_counts_once() {
    let case = with_values(&[1.0; 3], &[2.0, 4.0, 6.0], &[4.0, 6.0, 16.0]);
    assert_exact(Op::Gae, &case, &[&[1.75, 1.5, 3.0], &[3.75, 5.5, 9.0]]);
    assert_exact(Op::Discounted, &case, &[&[3.75, 5.5, 9.0]]);
}

#[test]
fn the_policy_advantage_does_not_read_the_next_episode() {
    let mut case = with_values(&[1.0; 4], &[2.0, 2.0, 40.0, 40.0], &[2.0, 6.0, 40.0, 40.0]);
    case.truncated[(1, 0)] = true;
    assert_exact(
        Op::VTrace([1.0; 3]),
        &case,
        &[&[3.0, 4.0, 11.5, 21.0], &[1.0, 2.0, -28.5, -19.0]],
    );
}

#[test]
fn a_shortened_window_has_a_shortened_discount() {
    let mut case =
        with_values(&[1.0, 2.0, 4.0, 8.0, 16.0], &[0.0; 5], &[10.0, 20.0, 40.0, 80.0, 160.0]);
    case.truncated[(2, 0)] = true;
    assert_exact(Op::NStep(3), &case, &[&[8.0, 14.0, 24.0, 56.0, 96.0]]);
    let discounts =
        Case { reward: column(&[0.0; 5]), next_value: column(&[1.0; 5]), ..case.clone() };
    assert_exact(Op::NStep(3), &discounts, &[&[0.125, 0.25, 0.5, 0.25, 0.5]]);
    case.terminated[(2, 0)] = true;
    assert_exact(Op::NStep(3), &case, &[&[3.0, 4.0, 4.0, 56.0, 96.0]]);
}

#[test]
fn windows_of_every_length_match_the_reference() {
    for n in (1..12).chain([29, 30, 31, usize::MAX]) {
        let case = Case::random(n as u64, (30, 9), 0.04);
        check(Op::NStep(n), &case);
        check(Op::NStep(n), &case.varying());
    }
}

/// Row `i` has its bad step at time `i`, and so in every lane. Every other row ends an episode
/// just before it, and the rest show that the bad value spreads no further than its formula says.
#[test]
fn a_nan_or_infinity_reaches_only_the_steps_that_depend_on_it() {
    let fields: [fn(&mut Case) -> &mut ndarray::Array2<f64>; 4] =
        [|c| &mut c.reward, |c| &mut c.value, |c| &mut c.next_value, |c| &mut c.log_rho];
    for (i, field) in fields.into_iter().enumerate() {
        let mut case = Case::random(3, (19, 38), 0.0);
        for t in 0..19 {
            let bad = [f64::NAN, f64::INFINITY][(t + i) % 2];
            field(&mut case).slice_mut(s![t, 2 * t..2 * t + 2]).fill(bad);
            let flags = if t % 3 == 0 { &mut case.terminated } else { &mut case.truncated };
            flags[(t.saturating_sub(1), 2 * t)] = true;
        }
        let case = if i % 2 == 0 { case } else { case.varying() };
        ESTIMATORS.into_iter().chain(SUMS).for_each(|op| check(op, &case));
    }
}

#[test]
fn a_nan_in_a_long_sum_spreads_one_way() {
    let mut case = Case::random(3, (160, 17), 0.0);
    (0..17).for_each(|row| case.reward[(70 + row, row)] = f64::NAN);
    SUMS[..2].iter().for_each(|&op| check(op, &case));
}

#[test]
fn ratios_may_overflow_and_underflow() {
    let mut case = Case::random(4, (16, 1), 0.0);
    let extremes = [1e30, -1e30, 800.0, -800.0, 89.0, -88.0, f64::INFINITY, f64::NEG_INFINITY];
    case.log_rho.slice_mut(s![..;2, ..]).assign(&column(&extremes));
    assert!(case.expected(Op::VTrace([2.0; 3]))[0].iter().all(|vs| vs.is_finite()));
    check(Op::VTrace([2.0; 3]), &case);
    check(Op::Retrace, &case);
}

#[test]
fn gamma_and_lambda_may_be_zero_or_one() {
    for (gamma, lambda) in [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0), (1e-30, 0.5)] {
        let case = Case { gamma, lambda, ..Case::random(5, (20, 8), 0.05) };
        ESTIMATORS.into_iter().chain(SUMS).for_each(|op| check(op, &case));
    }
}
