//! Typed access, equality and casts.

use stepwell_batch::ndarray::{Ix1, Ix2};
use stepwell_batch::{DType, ErrorKind, MAX_RANK, Tensor, batch, bf16, f16};

use crate::{grid, message};

#[test]
fn a_wrong_access_names_the_key_what_was_expected_and_what_came() {
    let mut batch = batch! { "obs/x" => [[1.0f32, 2.0], [3.0, 4.0]] };
    assert_eq!(message(batch.view::<f64, Ix2>("obs/x")), "`obs/x`: expected dtype f64, got f32");
    assert_eq!(
        message(batch.view_mut::<f32, Ix1>("obs/x")),
        "`obs/x`: expected rank 1, got shape [2, 2]"
    );
    assert_eq!(
        message(batch.set_scalar("obs/x", 1.0f32)),
        "`obs/x`: expected shape [], got [2, 2]"
    );
    assert_eq!(
        message(batch.set_row("obs/x", 0, &[1.0f32])),
        "`obs/x`: expected 2 elements, got 1"
    );
    assert_eq!(
        message(batch.row::<f32>("obs/x", 2)),
        "`obs/x`: index 2 is out of range for an axis of length 2"
    );
    assert_eq!(message(batch.key::<u8>("obs/x")), "`obs/x`: expected dtype u8, got f32");
    assert_eq!(message(batch.spec().key::<u8>("obs/x")), "`obs/x`: expected dtype u8, got f32");
    let column = batch.index((.., 0)).unwrap();
    assert!(matches!(
        column.as_slice::<f32>("obs/x").unwrap_err().kind(),
        ErrorKind::NotContiguous
    ));
    assert_eq!(column.tensors()[0].as_bytes(), None);
}

#[test]
fn a_key_follows_its_path_into_other_structures() {
    let mut batch = batch! { "b" => 1, "c" => 2 };
    let key = batch.key::<i32>("b").unwrap();
    batch.insert("a", 0).unwrap();
    batch.set_scalar(&key, 7).unwrap();
    assert_eq!(batch, batch! { "a" => 0, "b" => 7, "c" => 2 });
    assert_eq!(message(batch! { "c" => 2 }.scalar(&key)), "`b`: the key is missing");
    assert_eq!(message(batch! { "b" => 0.5 }.scalar(&key)), "`b`: expected dtype i32, got f64");
}

#[test]
fn equality_needs_the_same_dtype_shape_and_values() {
    let x = Tensor::from([0.0f32, 1.0]);
    assert_eq!(x, Tensor::from([-0.0f32, 1.0]));
    for other in [[0.0f32, 2.0].into(), [0.0f64, 1.0].into(), [[0.0f32, 1.0]].into()] {
        assert_ne!(x, other);
    }
    assert_ne!(Tensor::from(f32::NAN), Tensor::from(f32::NAN));
    assert_ne!(batch! { "a" => &x }, batch! { "a" => &x, "b" => {} });
}

#[test]
fn casts_keep_what_both_types_hold() {
    let numeric =
        || DType::ALL.iter().copied().filter(|&dtype| dtype != DType::Str && dtype != DType::Bool);
    for from in numeric() {
        for to in numeric() {
            assert_eq!(grid(from).cast(to).unwrap().cast(DType::I64).unwrap(), grid(DType::I64));
        }
    }
    let cast = |x: Tensor, dtype| x.cast(dtype).unwrap();
    assert_eq!(cast(((1i64 << 53) + 1).into(), DType::U64), ((1u64 << 53) + 1).into());
    assert_eq!(cast([-1, 256].into(), DType::U8), [255u8, 0].into());
    assert_eq!(cast([f32::NAN, -1e9, -1.9].into(), DType::I8), [0i8, -128, -1].into());
    assert_eq!(
        cast([0.0, -0.0, 0.1, f64::NAN].into(), DType::Bool),
        [false, false, true, true].into()
    );
    assert_eq!(cast([true, false].into(), DType::F16), [f16::ONE, f16::ZERO].into());
    assert_eq!(cast(1.5f32.into(), DType::BF16), bf16::from_bits(0x3fc0).into());
    assert_eq!(
        message(batch! { "s" => "1" }.cast(DType::Str, DType::U8)),
        "`s`: cannot cast str to u8"
    );
}

#[test]
fn constructors_check_what_they_are_given() {
    assert_eq!(message(Tensor::from_vec(&[2, 2], vec![1, 2, 3])), "expected 4 elements, got 3");
    assert_eq!(message(Tensor::from_bytes(DType::F32, &[2], &[0; 7])), "expected 8 bytes, got 7");
    assert!(Tensor::from_bytes(DType::Str, &[1], &[0; size_of::<String>()]).is_err());
    assert!(Tensor::from_bytes(DType::Bool, &[2], &[1, 2]).is_err());
    assert!(Tensor::from([1, 2]).copy_bytes_to(&mut [0; 7]).is_err());
    assert!(Tensor::zeros(DType::U8, &[1; MAX_RANK]).is_ok());
    assert_eq!(message(Tensor::zeros(DType::U8, &[1; MAX_RANK + 1])), "expected at most 32 axes");
}

#[test]
fn a_strided_grid_must_stay_inside_the_tensor() {
    let x = Tensor::from([0, 1, 2, 3]);
    assert_eq!(x.as_strided(0, &[3, 2], &[1, 1]).unwrap(), [[0, 1], [1, 2], [2, 3]].into());
    assert_eq!(
        x.as_strided(3, &[1, 2], &[isize::MIN, -3]).unwrap().index(0).unwrap(),
        [3, 0].into()
    );
    assert_eq!(x.as_strided(usize::MAX, &[0, 2], &[isize::MAX, 9]).unwrap().shape(), [0, 2]);
    for (offset, stride) in [(0, -1), (3, 1), (4, 0), (usize::MAX, isize::MAX), (0, isize::MIN)] {
        assert!(x.as_strided(offset, &[2], &[stride]).is_err());
    }
    assert!(x.as_strided(0, &[2], &[]).is_err());

    let mut overlapping = x.as_strided(1, &[2], &[0]).unwrap();
    overlapping.as_slice_mut::<i32>().unwrap()[0] = 9;
    assert_eq!(overlapping, [9, 1].into());
}

#[test]
fn a_checked_cast_refuses_each_way_to_lose_a_value() {
    let lost: [(Tensor, DType, &str); 10] = [
        ([0, -1].into(), DType::U32, "-1"),
        (u64::MAX.into(), DType::I64, "18446744073709551615"),
        (2u8.into(), DType::Bool, "2"),
        (256.0f32.into(), DType::U8, "256.0"),
        (0.5.into(), DType::I64, "0.5"),
        (f64::NAN.into(), DType::I32, "NaN"),
        (f32::INFINITY.into(), DType::U64, "inf"),
        (2f64.powi(63).into(), DType::I64, "9.223372036854776e18"),
        ([f64::INFINITY, 1e300].into(), DType::F32, "1e300"),
        (70_000.into(), DType::F16, "70000"),
    ];
    for (tensor, dtype, value) in lost {
        let expected = format!("expected a value that dtype {dtype} holds, got {value}");
        assert_eq!(message(tensor.cast_exact(dtype)), expected);
        assert_eq!(message(tensor.cast_rounding(dtype)), expected);
    }
    let rounded: [(Tensor, DType); 3] =
        [(0.1.into(), DType::F32), (i64::MAX.into(), DType::F64), (257.into(), DType::BF16)];
    for (tensor, dtype) in rounded {
        assert!(tensor.cast_exact(dtype).is_err());
        assert_eq!(tensor.cast_rounding(dtype).unwrap(), tensor.cast(dtype).unwrap());
    }
    assert_eq!(Tensor::from(i64::MIN).cast_exact(DType::F32).unwrap(), (-(2f32.powi(63))).into());
    assert!(Tensor::from([f64::NAN, f64::INFINITY, -0.0]).cast_exact(DType::F16).is_ok());
    assert_eq!(message(Tensor::from("1").cast_exact(DType::U8)), "cannot cast str to u8");
}
