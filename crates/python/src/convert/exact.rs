//! Values that are already as a column stores them, which a single step adds without any tensor.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};
use stepwell::batch::{DType, TensorSpec};

use super::array::{Builtin, builtins};

/// Room for one of Python's own numbers.
pub(super) type Word = [u8; 8];

/// What a column takes for one step.
pub(super) struct Column {
    builtin: &'static Builtin,
    shape: Vec<usize>,
    len: usize,
}

impl Column {
    /// `None` for a dtype that NumPy does not have built in.
    pub(super) fn new(py: Python<'_>, leaf: &TensorSpec) -> Option<Self> {
        let builtin = builtins(py).ok()?.iter().find(|own| own.dtype() == leaf.dtype())?;
        Some(Self { builtin, shape: leaf.shape().to_vec(), len: leaf.byte_size()? })
    }

    /// The bytes to store, if `value` has the column's dtype and shape, or is a plain number that
    /// fits. Everything else, right or wrong, is for [`to_tensor`](super::to_tensor) to judge.
    #[inline(always)]
    pub(super) fn bytes<'a>(
        &self,
        value: &'a Bound<'_, PyAny>,
        word: &'a mut Word,
    ) -> Option<&'a [u8]> {
        if self.shape.is_empty() {
            if let Some(bytes) = self.builtin.scalar_bytes(value) {
                return Some(bytes);
            } else if let Some(number) = self.number(value) {
                *word = number;
                return Some(&word[..self.len]);
            }
        }
        let bytes = self.builtin.array_bytes(value, &self.shape)?;
        let is_valid = self.builtin.dtype() != DType::Bool || bytes.iter().all(|&byte| byte <= 1);
        is_valid.then_some(bytes)
    }

    #[inline]
    fn number(&self, value: &Bound<'_, PyAny>) -> Option<Word> {
        let float = || Some(value.cast_exact::<PyFloat>().ok()?.value());
        let int = || value.cast_exact::<PyInt>().ok()?.extract::<i64>().ok();
        Some(match self.builtin.dtype() {
            DType::Bool => padded([u8::from(value.cast_exact::<PyBool>().ok()?.is_true())]),
            DType::F32 => {
                padded(Some(float()? as f32).filter(|own| own.is_finite())?.to_ne_bytes())
            }
            DType::F64 => float()?.to_ne_bytes(),
            DType::I32 => padded(i32::try_from(int()?).ok()?.to_ne_bytes()),
            DType::I64 => int()?.to_ne_bytes(),
            _ => return None,
        })
    }
}

#[inline]
fn padded<const LEN: usize>(bytes: [u8; LEN]) -> Word {
    let mut word = Word::default();
    word[..LEN].copy_from_slice(&bytes);
    word
}
