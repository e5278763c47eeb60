//! Conversion from and to candle's tensors.

use std::collections::HashMap;

use candle_core::{Device, WithDType};
use half::{bf16, f16};

use crate::error::AtKey;
use crate::{Batch, DType, Element, Error, Result, Tensor, fallible};

/// The key under which a replay's batches hold their ids, which are bits and not numbers.
const STEP_ID: &str = "step_id";

fn failed(error: candle_core::Error) -> Error {
    Error::invalid(format_args!("candle: {error}"))
}

macro_rules! shared_dtypes {
    ($($variant:ident $type:ty),*) => {
        impl Tensor {
            /// Copies the tensor to a candle device.
            ///
            /// Dtypes that candle lacks keep their values: bools become `u8`, `i8` becomes `i16`, `u16`
            /// becomes `u32`, and `u64` becomes `i64`. A `u64` that does not fit is an error, as are strings.
            pub fn to_candle(&self, device: &Device) -> Result<candle_core::Tensor> {
                match self.dtype() {
                    $(DType::$variant => export(self.to_vec::<$type>()?, self, device),)*
                    DType::Bool => convert(self, device, |value: bool| Ok(u8::from(value))),
                    DType::I8 => convert(self, device, |value: i8| Ok(i16::from(value))),
                    DType::U16 => convert(self, device, |value: u16| Ok(u32::from(value))),
                    DType::U64 => convert(self, device, fit_i64),
                    DType::Str => Err(Error::unsupported("candle has no strings: `exclude` this key")),
                }
            }

            /// Copies a candle tensor from any device. Floats of fewer than 16 bits are an error.
            pub fn from_candle(tensor: &candle_core::Tensor) -> Result<Self> {
                match tensor.dtype() {
                    $(candle_core::DType::$variant => import::<$type>(tensor),)*
                    other => Err(Error::unsupported(format_args!("candle's dtype {other:?} is not supported"))),
                }
            }
        }
    };
}

shared_dtypes!(U8 u8, U32 u32, I16 i16, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64);

fn export<T: WithDType>(
    values: Vec<T>,
    like: &Tensor,
    device: &Device,
) -> Result<candle_core::Tensor> {
    candle_core::Tensor::from_vec(values, like.shape(), device).map_err(failed)
}

fn convert<T: Element + Copy, U: WithDType>(
    tensor: &Tensor,
    device: &Device,
    convert_one: impl Fn(T) -> Result<U>,
) -> Result<candle_core::Tensor> {
    let contiguous = tensor.to_contiguous()?;
    let values = contiguous.as_slice::<T>()?.iter().copied().map(convert_one);
    export(fallible::collect(values)?, tensor, device)
}

fn fit_i64(value: u64) -> Result<i64> {
    let unfit = || Error::unsupported(format_args!("candle has no u64, and {value} is no i64"));
    value.try_into().map_err(|_| unfit())
}

fn import<T: Element + WithDType>(tensor: &candle_core::Tensor) -> Result<Tensor> {
    if tensor.elem_count() == 0 {
        return Tensor::zeros(<T as Element>::DTYPE, tensor.dims());
    }
    fallible::expect_room(tensor.elem_count().saturating_mul(size_of::<T>()))?;
    let values = tensor.flatten_all().and_then(|flat| flat.to_vec1::<T>());
    Tensor::from_vec(tensor.dims(), values.map_err(failed)?)
}

impl Batch {
    /// Copies every tensor to a candle device, by path, as [`Tensor::to_candle`] does. Empty children
    /// are left out. A sampled batch's `step_id` becomes `i64` with the same bits.
    ///
    /// ```
    /// use candle_core::Device;
    /// use stepwell_batch::{Batch, batch};
    ///
    /// let batch = batch! { "obs/x" => [1.0f32, 2.0], "done" => [false, true] };
    /// let tensors = batch.to_candle(&Device::Cpu)?;
    /// assert_eq!(tensors["obs/x"].sum_all()?.to_scalar::<f32>()?, 3.0);
    ///
    /// let back = Batch::from_candle(&tensors)?;
    /// assert_eq!(back, batch! { "obs/x" => [1.0f32, 2.0], "done" => [0u8, 1] });
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_candle(&self, device: &Device) -> Result<HashMap<String, candle_core::Tensor>> {
        let entries = self.iter().map(|(path, tensor)| {
            let converted = match (path, tensor.dtype()) {
                (STEP_ID, DType::U64) => convert(tensor, device, |id: u64| Ok(id.cast_signed())),
                _ => tensor.to_candle(device),
            };
            Ok((path.to_owned(), converted.at(path)?))
        });
        entries.collect()
    }

    /// Copies candle tensors, each to its path.
    pub fn from_candle<'a>(
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a candle_core::Tensor)>,
    ) -> Result<Self> {
        let entries = tensors.into_iter().map(|(path, tensor)| {
            let path = path.as_ref();
            Ok((path.to_owned(), Some(Tensor::from_candle(tensor).at(path)?)))
        });
        Self::from_entries(entries.collect::<Result<_>>()?)
    }
}
