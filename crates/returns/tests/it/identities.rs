//! Properties that need no reference.

use ndarray::{Axis, concatenate, s};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::case::{Case, EPISODIC, Op};
use crate::paths::{Path, paths};

fn any_case() -> impl Strategy<Value = Case> {
    let parameters = (any::<u64>(), (2..40usize, 1..20usize), 0.0..=1.0, 0.0..=1.0, any::<bool>());
    parameters.prop_map(|(seed, shape, gamma, lambda, varies)| {
        let case = Case { gamma, lambda, ..Case::random(seed, shape, 0.05) };
        if varies { case.varying() } else { case }
    })
}

fn pick(op: Op, index: Index) -> Path {
    *index.get(&paths(op))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn joined_episodes_equal_separate_calls(
        mut case in any_case(), op in select(EPISODIC), cut: Index, path: Index
    ) {
        let (path, len) = (pick(op, path), case.reward.nrows());
        let cut = 1 + cut.index(len - 1);
        let (first, second) = (path.run(op, &case.slice(0..cut)), path.run(op, &case.slice(cut..len)));
        let joined: Vec<_> = first.iter().zip(&second).map(|(a, b)| concatenate![Axis(0), *a, *b]).collect();
        case.truncated.row_mut(cut - 1).fill(true);
        path.check(op, &case, &joined);
    }

    #[test]
    fn left_is_mirrored_right(case in any_case(), path: Index) {
        let (left, right) = (Op::Cumsum { right: false }, Op::Cumsum { right: true });
        let path = pick(left, path);
        let mirrored = Case { reward: case.reward.slice(s![..;-1, ..]).to_owned(), ..case.clone() };
        let sums = path.run(right, &mirrored).remove(0);
        path.check(left, &case, &[sums.slice_move(s![..;-1, ..])]);
    }

    #[test]
    fn advantage_plus_value_is_the_lambda_return(mut case in any_case(), path: Index) {
        case.next_value.slice_mut(s![..-1, ..]).assign(&case.value.slice(s![1.., ..]));
        let returns = pick(Op::Gae, path).run(Op::Gae, &case).remove(1);
        let same_type = Path { is_f32: pick(Op::Gae, path).is_f32, ..pick(Op::Lambda, path) };
        same_type.check(Op::Lambda, &case, &[returns]);
    }

    #[test]
    fn on_policy_traces_are_gae(mut case in any_case(), path: Index) {
        case.log_rho.fill(0.0);
        let path = pick(Op::Retrace, path);
        let [advantage, returns] = path.run(Op::Gae, &case).try_into().unwrap();
        path.check(Op::VTrace([1.0; 3]), &case, &[returns.clone(), advantage]);
        path.check(Op::Retrace, &case, &[returns]);
    }

    #[test]
    fn an_endless_window_is_the_discounted_return(case in any_case(), path: Index) {
        let path = pick(Op::Discounted, path);
        path.check(Op::NStep(usize::MAX), &case, &path.run(Op::Discounted, &case));
    }
}
