//! Shapes and strides.

use ndarray::{Array, Array1, Array2, ArrayD, Axis, IxDyn, ShapeBuilder, array, s};
use stepwell_returns::*;

use crate::case::{Case, ESTIMATORS, Op, SUMS};
use crate::paths::{check, paths};

fn check_all(shape: (usize, usize)) {
    let case = Case::random((shape.0 * shape.1) as u64, shape, 0.04);
    let case = if (shape.0 + shape.1).is_multiple_of(2) { case } else { case.varying() };
    ESTIMATORS.into_iter().chain(SUMS).for_each(|op| check(op, &case));
}

/// The last two are cut into all three kinds of strip.
fn around_multiples_of_the_width() -> impl Iterator<Item = usize> {
    (1..=17).chain([23, 24, 25, 31, 32, 33, 72, 75])
}

#[test]
fn every_length_matches_the_reference() {
    around_multiples_of_the_width().for_each(|steps| check_all((steps, 2)));
}

#[test]
fn every_number_of_rows_matches_the_reference() {
    around_multiples_of_the_width().for_each(|rows| check_all((3, rows)));
}

#[test]
fn carries_cross_the_seams_between_tiles() {
    for shape in [(511, 1), (512, 1), (1033, 2), (67, 9), (9, 67)] {
        let case = Case::random(0, shape, 0.01).varying();
        SUMS[2..].iter().chain(&ESTIMATORS[2..5]).for_each(|&op| check(op, &case));
    }
}

#[test]
fn long_sums_match_the_reference_around_each_block() {
    for steps in [127, 128, 136, 137, 144, 160, 256, 272, 288, 1171] {
        let case = Case::random(0, (steps, 2), 0.0).varying();
        SUMS[..2].iter().for_each(|&op| check(op, &case));
    }
}

#[test]
fn rows_keep_their_own_gamma_beyond_the_first_sheet() {
    let (op, case) = (Op::Grad { right: true }, Case::random(0, (2, 4107), 0.0).varying());
    let expected = case.expected(op);
    paths(op).into_iter().take(4).for_each(|path| path.check(op, &case, &expected));
}

#[test]
fn empty_input_gives_empty_output() {
    for shape in [(0, 0), (0, 9), (9, 0)] {
        for op in ESTIMATORS.into_iter().chain(SUMS) {
            for path in paths(op) {
                let outputs = path.run(op, &Case::random(0, shape, 0.1));
                assert_eq!(outputs[0].dim(), shape);
                assert!(outputs.iter().flatten().all(|&grad_gamma| grad_gamma == 0.0));
            }
        }
    }
    let (empty, mut grad_gamma) = (Array2::<f32>::zeros((2, 0)), [f64::NAN; 2]);
    let mut grad_x = empty.clone();
    discounted_cumsum_left_grad_into(&empty, &empty, 0.5, Axis(1), &mut grad_x, &mut grad_gamma)
        .unwrap();
    assert_eq!(grad_gamma, [0.0; 2]);
}

#[test]
fn any_axis_of_any_view_may_be_time() {
    let mut rng = fastrand::Rng::with_seed(0);
    for _ in 0..300 {
        let shape: Vec<_> = (0..rng.usize(1..6)).map(|_| [1, 2, 3, 9][rng.usize(..4)]).collect();
        let mut order: Vec<_> = (0..shape.len()).collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let mut x = ArrayD::from_shape_simple_fn(IxDyn(&shape), || rng.f64()).permuted_axes(order);
        for axis in 0..x.ndim() {
            let step = [1, 1, 1, 1, -1, 2][rng.usize(..6)];
            x.slice_axis_inplace(Axis(axis), ndarray::Slice::new(0, None, step));
        }
        let time = Axis(rng.usize(..x.ndim()));
        let gammas = Array1::from_shape_simple_fn(x.len() / x.len_of(time), || rng.f64());
        let grad = discounted_cumsum_left_grad(&x, &x, &gammas, time).unwrap();
        for (row, (x, grad_x)) in x.lanes(time).into_iter().zip(grad.x.lanes(time)).enumerate() {
            let (u, grad_gamma) =
                reference::cumsum_grad(&x.to_vec(), &x.to_vec(), gammas[row], false);
            assert!(grad_x.iter().zip(u).all(|(got, want)| (got - want).abs() < 1e-12));
            assert!((grad.gamma_per_row[row] - grad_gamma).abs() < 1e-11);
        }
    }
}

#[test]
fn broadcast_inputs_work() {
    let case = Case::random(0, (20, 11), 0.0);
    let (never, reward) = (array![false], case.reward.column(0).insert_axis(Axis(1)));
    let (never, reward) = (never.broadcast((20, 11)).unwrap(), reward.broadcast((20, 11)).unwrap());
    let steps = Steps::new(reward, &case.next_value, never, never, Axis(0)).unwrap();
    let advantage = gae(&steps, &case.value, case.gamma, case.lambda).unwrap();
    let expected = Case { reward: reward.to_owned(), ..case.clone() }.expected(Op::Gae).remove(0);
    assert!((advantage - expected).iter().all(|error| error.abs() < 1e-12));
}

#[test]
fn an_output_view_is_written_and_nothing_around_it() {
    for time in [Axis(0), Axis(1)] {
        let (x, mut frame) = (Array2::<f32>::ones((11, 13)), Array2::from_elem((13, 15), -1.0));
        discounted_cumsum_left_into(&x, 0.0, time, frame.slice_mut(s![1..12, 1..14])).unwrap();
        let inside = |(i, j)| (1..12).contains(&i) && (1..14).contains(&j);
        assert_eq!(
            frame,
            Array2::from_shape_fn((13, 15), |at| if inside(at) { 1.0 } else { -1.0 })
        );
    }
}

#[test]
fn a_new_output_is_laid_out_like_the_input() {
    let inputs = [
        Array::<f32, _>::ones((2, 3, 4)),
        Array::ones((2, 3, 4).f()),
        Array::ones((2, 3, 4)).permuted_axes([1, 2, 0]),
    ];
    for x in inputs {
        assert_eq!(discounted_cumsum_right(&x, 0.5, Axis(1)).unwrap().strides(), x.strides());
    }
}
