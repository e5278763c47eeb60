//! A batch's leaves as a framework's tensors.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use stepwell::batch::{DType, Tensor};

use super::array::{to_array, to_array_of_bits};
use crate::error::Result;
use crate::lifetime::callback;

/// What the leaves of a batch become. By default, NumPy arrays.
#[derive(Clone, Default)]
pub(crate) struct Output(Option<Arc<Converter>>);

struct Converter {
    /// A `Convert` of `_outputs.py`.
    function: Py<PyAny>,
    id_key: String,
}

impl Output {
    pub(crate) fn new(function: Py<PyAny>, id_key: &str) -> Self {
        Self(Some(Arc::new(Converter { function, id_key: id_key.to_owned() })))
    }

    /// The leaf at `path`, over the tensor's memory. No framework has strings, so they stay arrays.
    #[inline]
    pub(super) fn leaf<'py>(
        &self,
        py: Python<'py>,
        path: &str,
        tensor: Tensor,
    ) -> Result<Bound<'py, PyAny>> {
        let Some(converter) = self.0.as_ref().filter(|_| tensor.dtype() != DType::Str) else {
            return to_array(py, tensor);
        };
        let content = match tensor.dtype() {
            DType::BF16 => intern!(py, "bfloat16"),
            DType::U64 if path == converter.id_key => intern!(py, "ids"),
            _ => intern!(py, "values"),
        };
        let array = to_array_of_bits(py, tensor)?;
        Ok(callback(|_| converter.function.bind(py).call1((array, content)))?)
    }
}
