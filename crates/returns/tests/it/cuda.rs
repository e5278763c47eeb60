//! What only a device has. The other modules run their own cases on it too, through `paths`.
#![allow(unsafe_code)]

use std::sync::LazyLock;

use ndarray::{Array3, Axis};
use stepwell_cuda_forward as _;
use stepwell_returns::cuda::{self, Device, Slice, SliceMut};
use stepwell_returns::{Error, discounted_cumsum_left};

use crate::arguments::assert_error;
use crate::case::{Case, Op, SUMS};
use crate::paths::{Backend, Layout, Path};

/// With no device these tests have nothing to run on, unless the variable makes that a failure.
pub(crate) fn device() -> Option<&'static Device> {
    static DEVICE: LazyLock<Option<Device>> = LazyLock::new(|| match Device::new(0) {
        Err(Error::NoDevice { .. }) if !required() => None,
        device => Some(device.unwrap()),
    });
    DEVICE.as_ref()
}

pub(crate) fn required() -> bool {
    std::env::var_os("STEPWELL_REQUIRE_CUDA").is_some()
}

fn path(layout: Layout, is_f32: bool) -> Option<Path> {
    Some(Path { backend: Backend::Cuda(device()?), layout, is_f32 })
}

#[test]
fn a_missing_device_is_an_error_that_says_so() {
    let reason = match device() {
        Some(_) => "the CUDA driver sees",
        None => "there is no CUDA driver, or it sees no GPU",
    };
    let message = Device::new(4096).unwrap_err().to_string();
    assert!(message.starts_with(&format!("no CUDA device 4096: {reason}")), "{message}");
}

/// Checks every operation with a γ so near 1 that a carry matters many tiles later.
fn check_carries(layout: Layout, is_f32: bool, shape: (usize, usize)) {
    let Some(path) = path(layout, is_f32) else { return };
    let plain = Case { gamma: 0.999, lambda: 1.0, ..Case::random(0, shape, 1e-4) };
    for case in [plain.clone(), plain.varying()] {
        for op in SUMS.into_iter().chain([Op::Gae, Op::MaskedGae]) {
            path.check(op, &case, &case.expected(op));
        }
    }
}

/// A time-contiguous tile has 1,024 to 8,192 steps, by the operation and the type.
#[test]
fn carries_cross_the_seams_between_tiles() {
    for (i, steps) in [2048, 2049, 8191, 8192, 16_388].into_iter().enumerate() {
        check_carries(Layout::TimeContiguous, i % 2 == 0, (steps, 2));
    }
}

/// A time-major tile has 32 rows and 32 to 256 steps. Over 64 of them, a look-back has three levels.
#[test]
fn carries_cross_the_seams_of_a_time_major_rollout() {
    for (is_f32, shape) in [(true, (800, 36)), (true, (513, 3)), (false, (2100, 2))] {
        check_carries(Layout::TimeMajor, is_f32, shape);
    }
}

#[test]
fn a_nan_does_not_cross_an_end_in_another_tile() {
    let mut case = Case::random(0, (6200, 4), 0.0);
    for (row, end) in [10, 2047, 2048, 5000].into_iter().enumerate() {
        case.truncated[(end, row)] = true;
        // Its complement, which is what a tile publishes, has no bit set.
        case.reward[(6190, row)] = f64::from_bits(u64::MAX);
    }
    for (layout, is_f32) in [(Layout::TimeContiguous, false), (Layout::TimeMajor, true)] {
        let Some(path) = path(layout, is_f32) else { return };
        path.check(Op::Gae, &case, &case.expected(Op::Gae));
    }
}

#[test]
fn a_long_row_has_the_same_bits_on_every_run() {
    let Some(path) = path(Layout::TimeContiguous, false) else { return };
    let case = Case { gamma: 0.99999, ..Case::random(0, (70 * 2048, 1), 0.0) };
    let op = Op::Grad { right: false };
    path.check(op, &case, &case.expected(op));
    let first = path.run(op, &case);
    assert!((0..3).all(|_| path.run(op, &case) == first));
}

#[test]
fn any_axis_may_be_time() {
    let Some(device) = device() else { return };
    let x = Array3::from_shape_fn((2, 3, 4), |(i, j, k)| (i * 12 + j * 4 + k) as f64);
    for x in [x.view(), x.t()] {
        for time in (0..3).map(Axis) {
            let gammas: Vec<_> = (0..24 / x.len_of(time)).map(|row| row as f64 / 16.0).collect();
            let expected = discounted_cumsum_left(x, &gammas, time).unwrap();
            assert_eq!(device.discounted_cumsum_left(x, &gammas, time).unwrap(), expected);
        }
    }
}

#[test]
fn borrowed_memory_and_streams_work_from_any_thread() {
    let Some(device) = device() else { return };
    let owner = device.stream().unwrap();
    let (x, y) = (owner.upload(&[1.0f32; 90_000]).unwrap(), owner.zeros::<f32>(90_000).unwrap());
    // SAFETY: `owner` outlives it.
    let mut stream = unsafe { device.stream_from_raw(owner.as_raw()) };
    // The scratch memory is reused, and then has to grow.
    let mut sum = |len| {
        // SAFETY: both lie inside buffers that outlive the work, one element past their starts.
        let (x, y) = unsafe {
            (Slice::<f32>::from_raw(x.as_raw() + 4, len), SliceMut::from_raw(y.as_raw() + 4, len))
        };
        stream
            .discounted_cumsum_left_into(x, 1.0, cuda::Layout::time_contiguous(1, len), y)
            .unwrap();
    };
    std::thread::scope(|scope| scope.spawn(|| [20_000, 20_000, 89_996].map(&mut sum)).join())
        .unwrap();
    let expected: Vec<_> = (0..90_000).map(|t| if t > 89_996 { 0.0 } else { t as f32 }).collect();
    assert_eq!(owner.download(&y).unwrap(), expected);
}

#[test]
fn the_caller_may_supply_the_scratch_memory() {
    let Some(device) = device() else { return };
    let (mut stream, layout) = (device.stream().unwrap(), cuda::Layout::time_major(600, 2));
    let (x, mut y) = (stream.upload(&[1.0f32; 1200]).unwrap(), stream.zeros(1200).unwrap());
    let len = layout.scratch_len();
    let scratch = stream.upload(&vec![f64::NAN; len + 1]).unwrap();
    // SAFETY: it lies in a buffer that outlives the work, off the boundary of 16 bytes.
    let borrow = |len| unsafe { SliceMut::from_raw(scratch.as_raw() + 8, len) };

    stream.use_scratch(borrow(len));
    stream.discounted_cumsum_left_into(&x, 1.0, layout, &mut y).unwrap();
    assert_eq!(stream.download(&y).unwrap()[1198..], [600.0; 2]);
    assert!(stream.download(&scratch).unwrap().contains(&0.0), "it was not used");

    stream.use_scratch(borrow(2));
    let result = stream.discounted_cumsum_left_into(&x, 1.0, layout, &mut y);
    assert_error(result, "`scratch`: expected shape [15], got [2]");
}

#[test]
fn a_bad_discount_on_the_device_gives_nan() {
    let Some(device) = device() else { return };
    let (mut stream, layout) = (device.stream().unwrap(), cuda::Layout::time_major(2, 2));
    let (ones, mut y) = (stream.upload(&[1.0; 4]).unwrap(), stream.zeros(4).unwrap());
    let nans = |y: Vec<f64>| y.into_iter().map(f64::is_nan).collect::<Vec<_>>();

    let gammas = stream.upload(&[0.5, -0.5]).unwrap();
    stream.discounted_cumsum_right_into(&ones, &gammas, layout, &mut y).unwrap();
    assert_eq!(nans(stream.download(&y).unwrap()), [false, true, false, true]);

    let (discount, never) =
        (stream.upload(&[1.5, 1.0, 1.0, 1.0]).unwrap(), stream.zeros(4).unwrap());
    let steps = cuda::Steps::with_discount(&ones, &ones, &discount, &never, layout);
    stream.gae_into(&steps, &ones, 0.5, 0.5, &mut y).unwrap();
    assert_eq!(nans(stream.download(&y).unwrap()), [true, false, false, false]);
}

#[test]
fn bad_arguments_are_named() {
    let Some(device) = device() else { return };
    let (mut stream, layout) = (device.stream().unwrap(), cuda::Layout::time_contiguous(2, 3));
    let [x, mut y, mut short] = [6, 6, 5].map(|len| stream.zeros::<f64>(len).unwrap());
    let result = stream.discounted_cumsum_left_into(&x, 0.5, layout, &mut short);
    assert_error(result, "`y`: expected shape [6], got [5]");
    let result = stream.discounted_cumsum_left_into(&x, &short, layout, &mut y);
    assert_error(result, "`gamma`: expected shape [2], got [5]");
    let result = stream.discounted_cumsum_left_grad_into(&x, &x, 0.5, layout, &mut y, &mut short);
    assert_error(result, "`grad_gamma`: expected shape [2], got [5]");
    let result = stream.discounted_cumsum_right_grad_into(&x, &x, 2.0, layout, &mut y, &mut short);
    assert_error(result, "`gamma`: expected a number from 0 to 1, got 2");

    let never = stream.zeros(6).unwrap();
    let steps = cuda::Steps::new(&x, &x, &never, &never, layout);
    let result = stream.gae_into(&steps, &x, 0.5, f64::NAN, &mut y);
    assert_error(result, "`lambda`: expected a number from 0 to 1, got NaN");
    for len in [1 << 50, usize::MAX] {
        let message = "CUDA cannot allocate device memory: CUDA_ERROR_OUT_OF_MEMORY";
        assert_error(stream.zeros::<f32>(len), message);
    }
}
