//! Masked GAE, group advantages and whitening.

use approx::assert_relative_eq;
use fastrand::Rng;
use ndarray::{Array1, Array2, Axis, Zip, array};
use stepwell_returns::*;

use crate::case::{Case, Op, column, normal};
use crate::paths::{check, check_against, paths};

const METHODS: [GroupMethod; 4] = [
    GroupMethod::Grpo { epsilon: 1e-6 },
    GroupMethod::Grpo { epsilon: 0.0 },
    GroupMethod::DrGrpo,
    GroupMethod::Rloo,
];

#[test]
fn masked_gae_is_gae_over_the_unmasked_steps() {
    let case = Case::random(0, (90, 1), 0.0);
    let kept = Vec::from_iter((0..90).filter(|&t| case.mask[(t, 0)]));
    let value = case.value.select(Axis(0), &kept);
    let next_value = column(&Vec::from_iter(value.iter().skip(1).copied().chain([0.0])));
    let reward = case.reward.select(Axis(0), &kept);
    let packed = Case { value, next_value, lambda: case.lambda, ..Case::of(reward, case.gamma) };
    let mut expected = Array2::zeros((90, 1));
    for (&t, &advantage) in kept.iter().zip(&packed.expected(Op::Gae)[0]) {
        expected[(t, 0)] = advantage;
    }
    check_against(Op::MaskedGae, &case, &[expected]);
}

#[test]
fn nothing_in_a_masked_place_reaches_a_result() {
    let mut case = Case::random(1, (600, 19), 0.0);
    // Besides short holes: a prompt, a tool's output and padding, and rows with none or all.
    for ((t, row), mask) in case.mask.indexed_iter_mut() {
        *mask = if row < 2 { row == 0 } else { *mask && (t + row) / 50 % 2 == 1 && t < 530 };
    }
    check(Op::MaskedGae, &case);
    for bad in [f64::NAN, f64::INFINITY] {
        let mut spoiled = case.clone();
        for array in [&mut spoiled.reward, &mut spoiled.value] {
            Zip::from(array).and(&case.mask).for_each(|x, &mask| *x = if mask { *x } else { bad });
        }
        for path in paths(Op::MaskedGae) {
            let advantage = path.run(Op::MaskedGae, &spoiled);
            assert_eq!(advantage, path.run(Op::MaskedGae, &case), "{path:?}");
            assert!(advantage[0].iter().zip(&case.mask).all(|(&a, &mask)| mask || a == 0.0));
        }
    }
}

/// With γ rounded to `f32`, the first advantages would be off by 1.3e-5 of themselves.
#[test]
fn gamma_keeps_its_precision_across_holes() {
    let mask = Case::random(2, (16_000, 1), 0.0).mask;
    let case = Case { mask, ..Case::of(Array2::ones((16_000, 1)), 0.999) };
    let exact = &case.expected(Op::MaskedGae)[0];
    for path in paths(Op::MaskedGae) {
        let errors = &path.run(Op::MaskedGae, &case)[0] - exact;
        assert!(errors.iter().all(|error| error.abs() < 5e-4), "{path:?}");
    }
}

#[test]
fn each_method_compares_a_reward_with_its_own_group() {
    let (reward, group) = ([1.0, 10.0, 3.0, 5.0, 30.0], ["b", "a", "b", "b", "a"]);
    let of = |method| group_advantages(&reward, &group, method).unwrap();
    assert_eq!(of(GroupMethod::DrGrpo), array![-2.0, -10.0, 0.0, 2.0, 10.0]);
    assert_eq!(of(GroupMethod::Rloo), array![-3.0, -20.0, 0.0, 3.0, 20.0]);
    let far = 10.0 / (200f64.sqrt() + 2.0);
    assert_eq!(of(GroupMethod::Grpo { epsilon: 2.0 }), array![-0.5, -far, 0.0, 0.5, far]);
}

#[test]
fn equal_rewards_and_a_group_of_one_give_exactly_zero() {
    let mut rng = Rng::with_seed(0);
    let group = Array1::from_iter((1..40).flat_map(|size| vec![size; size]));
    let levels = Vec::from_iter((0..40).map(|_| rng.f64() * 100.0));
    let reward = group.mapv(|id| levels[id]);
    for method in METHODS {
        assert!(group_advantages(&reward, &group, method).unwrap().iter().all(|&a| a == 0.0));
        let single = reward.mapv(|reward| reward as f32);
        assert!(group_advantages(&single, &group, method).unwrap().iter().all(|&a| a == 0.0));
    }
}

#[test]
fn a_nan_reward_stays_in_its_group() {
    for method in METHODS {
        let got = group_advantages(&[1.0, f64::NAN, 2.0, 4.0], &[0, 0, 1, 1], method).unwrap();
        assert_eq!(got.mapv(f64::is_nan), array![true, true, false, false]);
    }
}

#[test]
fn groups_follow_positions_and_not_memory() {
    let (reward, group) = (array![[1.0, 2.0], [3.0, 8.0]], array![[0, 0], [1, 1]]);
    let got = group_advantages(reward.t(), &group, GroupMethod::DrGrpo).unwrap();
    assert_eq!(got, array![[-1.0, 1.0], [-3.0, 3.0]]);
}

#[test]
fn whitening_reads_only_unmasked_entries_and_loses_nothing_to_a_large_mean() {
    let shape = (301, 67);
    let mask = Case::random(3, shape, 0.0).mask;
    let noise = normal(&mut Rng::with_seed(4), shape).mapv(|x| (x * 16.0).round() / 16.0);
    let kept = Array1::from_iter(noise.iter().zip(&mask).filter(|(_, m)| **m).map(|(x, _)| *x));
    let (mean, std) = (kept.mean().unwrap(), (kept.var(1.0) + 0.25).sqrt());
    let hide = |x: f64, mask| if mask { (x + 1e5) as f32 } else { f32::NAN };
    let x = Zip::from(&noise).and(&mask).map_collect(|&x, &mask| hide(x, mask));
    let transposed = mask.t().as_standard_layout().into_owned();
    for layout in [mask.view(), transposed.t()] {
        let white = masked_whiten(&x, layout, 0.25).unwrap();
        Zip::from(&white).and(&noise).and(&mask).for_each(|&white, &noise, &mask| {
            assert_relative_eq!(white, if mask { ((noise - mean) / std) as f32 } else { 0.0 });
        });
    }
}

#[test]
fn whitening_equal_entries_or_fewer_than_two_gives_zeros() {
    for mask in [[true; 3], [false, true, false], [false; 3]] {
        assert_eq!(masked_whiten(&[0.1; 3], &mask, 0.0).unwrap(), array![0.0, 0.0, 0.0]);
    }
    let spoiled = masked_whiten(&[1.0, f64::NAN, 2.0], &[true, true, false], 0.0).unwrap();
    assert!(spoiled[0].is_nan() && spoiled[2] == 0.0);
}
