//! The memory of one output.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use stepwell_batch::{DType, Element, Tensor, bf16, f16};

use crate::error::Result;
use crate::mem::{Block, Log};

/// An output while it is being filled.
pub(super) enum Buffer<'a> {
    Pooled(Block),
    /// A tensor that the caller gave.
    Given(&'a mut [u8]),
    Strings(Vec<String>),
    Stored(StoredRows),
}

/// The store's own memory.
pub(super) struct StoredRows(pub(super) Arc<Log>, pub(super) Range<usize>);

impl AsRef<[u8]> for StoredRows {
    fn as_ref(&self) -> &[u8] {
        &self.0.immutable().expect("only rows that never change are lent")[self.1.clone()]
    }
}

impl Buffer<'_> {
    /// The bytes that are to be filled.
    #[inline]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Pooled(block) => block.as_mut(),
            Self::Given(bytes) => bytes,
            Self::Strings(_) | Self::Stored(_) => &mut [],
        }
    }
}

/// The elements of a tensor that the caller gave. Only numbers may be written as any bytes.
pub(super) enum Elements<'a> {
    Numbers(&'a mut [u8]),
    Bools(&'a mut [bool]),
    Strings(&'a mut [String]),
}

impl<'a> Elements<'a> {
    pub(super) fn of(tensor: &'a mut Tensor) -> Result<Self> {
        fn numbers<T: Element + Pod>(tensor: &mut Tensor) -> Result<Elements<'_>> {
            Ok(Elements::Numbers(cast_slice_mut(tensor.as_slice_mut::<T>()?)))
        }
        match tensor.dtype() {
            DType::Bool => Ok(Self::Bools(tensor.as_slice_mut()?)),
            DType::U8 => numbers::<u8>(tensor),
            DType::U16 => numbers::<u16>(tensor),
            DType::U32 => numbers::<u32>(tensor),
            DType::U64 => numbers::<u64>(tensor),
            DType::I8 => numbers::<i8>(tensor),
            DType::I16 => numbers::<i16>(tensor),
            DType::I32 => numbers::<i32>(tensor),
            DType::I64 => numbers::<i64>(tensor),
            DType::F16 => numbers::<f16>(tensor),
            DType::BF16 => numbers::<bf16>(tensor),
            DType::F32 => numbers::<f32>(tensor),
            DType::F64 => numbers::<f64>(tensor),
            _ => Ok(Self::Strings(tensor.as_slice_mut()?)),
        }
    }

    /// Overwrites them with as many of their kind: with `strings`, or else with `bytes`.
    pub(super) fn overwrite(self, bytes: &[u8], strings: &[String]) {
        match self {
            Self::Numbers(numbers) => numbers.copy_from_slice(bytes),
            Self::Bools(bools) => {
                bools.iter_mut().zip(bytes).for_each(|(own, &byte)| *own = byte != 0)
            }
            Self::Strings(own) => own.clone_from_slice(strings),
        }
    }
}
