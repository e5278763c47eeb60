//! safetensors, candle and approx.

#[cfg(feature = "safetensors")]
mod safetensors {
    use stepwell_batch::{Batch, DType, batch};

    use crate::{assert_usable, assortment, fixture, grid, message, mutations};

    #[test]
    fn a_file_from_python_is_read_and_written_byte_for_byte() {
        let dtypes = DType::ALL.iter().filter(|dtype| !matches!(dtype, DType::Str | DType::BF16));
        let batch =
            Batch::from_pairs(dtypes.map(|&dtype| (format!("little/{dtype}"), grid(dtype))))
                .unwrap();
        let file = fixture("numbers.safetensors");
        assert_eq!(Batch::from_safetensors(&file).unwrap(), batch);
        assert_eq!(batch.to_safetensors().unwrap(), file);
    }

    #[test]
    fn every_kind_of_leaf_but_strings_survives() {
        for batch in [assortment(|dtype| dtype != DType::Str), batch! {}, batch! { "only" => {} }] {
            assert_eq!(Batch::from_safetensors(&batch.to_safetensors().unwrap()).unwrap(), batch);
        }
        assert_eq!(
            message(batch! { "s" => "text" }.to_safetensors()),
            "`s`: safetensors has no dtype str"
        );
        assert!(batch! { "__metadata__" => 1 }.to_safetensors().is_err());
    }

    #[test]
    fn a_damaged_file_fails_or_is_usable() {
        let file =
            batch! { "x" => [[1.5f32], [2.5]], "b" => true, "r" => {} }.to_safetensors().unwrap();
        assert!((0..file.len()).all(|len| Batch::from_safetensors(&file[..len]).is_err()));
        mutations(&file)
            .filter_map(|file| Batch::from_safetensors(&file).ok())
            .for_each(|batch| assert_usable(&batch));
    }
}

#[cfg(feature = "candle")]
mod candle {
    use candle_core::Device;
    use stepwell_batch::{Batch, DType, Tensor, batch};

    use crate::{assortment, grid, message};

    #[test]
    fn shared_dtypes_survive_and_bools_become_bytes() {
        let shared = |dtype| !matches!(dtype, DType::U16 | DType::U64 | DType::I8 | DType::Str);
        let batch = assortment(shared);
        let back = Batch::from_candle(&batch.to_candle(&Device::Cpu).unwrap()).unwrap();
        assert_eq!(
            back,
            batch.exclude(["reserved"]).unwrap().cast(DType::Bool, DType::U8).unwrap()
        );
    }

    #[test]
    fn other_integers_keep_their_values_and_step_ids_their_bits() {
        let sampled =
            batch! { "a" => -3i8, "b" => u16::MAX, "c" => 7u64, "step_id" => [[u64::MAX, 5]] };
        assert_eq!(
            Batch::from_candle(&sampled.to_candle(&Device::Cpu).unwrap()).unwrap(),
            batch! { "a" => -3i16, "b" => 65_535u32, "c" => 7i64, "step_id" => [[-1i64, 5]] }
        );
        assert_eq!(
            message(batch! { "x" => 1u64 << 63 }.to_candle(&Device::Cpu)),
            "`x`: candle has no u64, and 9223372036854775808 is no i64"
        );
    }

    #[test]
    fn a_strided_candle_tensor_keeps_its_order() {
        let transposed = grid(DType::F32).to_candle(&Device::Cpu).unwrap().transpose(0, 2).unwrap();
        assert_eq!(
            Tensor::from_candle(&transposed).unwrap(),
            grid(DType::F32).swap_axes(0, 2).unwrap()
        );
    }
}

#[cfg(feature = "approx")]
#[test]
fn only_floats_are_compared_approximately() {
    use approx::{assert_abs_diff_eq, assert_abs_diff_ne, assert_relative_eq, assert_relative_ne};
    use stepwell_batch::batch;

    let step = |x: f32, n: i32| batch! { "x" => [x, f32::INFINITY], "n" => n };
    assert_abs_diff_eq!(step(100.0, 1), step(100.5, 1), epsilon = 0.6);
    assert_abs_diff_ne!(step(100.0, 1), step(100.5, 1), epsilon = 0.4);
    assert_relative_eq!(step(100.0, 1), step(100.5, 1), max_relative = 0.01);
    assert_relative_ne!(step(100.0, 1), step(100.5, 1));
    assert_abs_diff_ne!(step(1.0, 1), step(1.0, 2), epsilon = 10.0);
    assert_abs_diff_ne!(batch! { "x" => 1.0f32 }, batch! { "x" => 1.0f64 }, epsilon = 10.0);
    assert_abs_diff_ne!(batch! { "x" => 1.0 }, batch! { "y" => 1.0 }, epsilon = 10.0);
}
