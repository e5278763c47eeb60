//! The safetensors format.

use std::collections::HashMap;

use safetensors::tensor::{TensorInfo, TensorView};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::reserved;
use crate::error::AtKey;
use crate::{Batch, DType, Error, Result, Tensor, fallible};

const DTYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
];

/// The name under which the format keeps its free text.
const METADATA: &str = "__metadata__";

impl Batch {
    /// Encodes the batch as a safetensors file, with paths as names. Strings are an error.
    ///
    /// ```
    /// use stepwell_batch::{Batch, batch};
    ///
    /// let batch = batch! { "obs/x" => [1.0f32, 2.0], "done" => [false, true] };
    /// assert_eq!(Batch::from_safetensors(&batch.to_safetensors()?)?, batch);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn to_safetensors(&self) -> Result<Vec<u8>> {
        if self.keys().position(METADATA).is_some() {
            return Err(Error::unsupported("safetensors keeps this name for itself").at(METADATA));
        }
        let batch = self.to_contiguous()?;
        let data = batch.tensors().iter().filter_map(Tensor::as_bytes).map(<[u8]>::len);
        fallible::expect_room(data.fold(0, usize::saturating_add))?;
        let views = batch.iter().map(|(path, tensor)| Ok((path, view(tensor).at(path)?)));
        let metadata = reserved::encode(self.keys())
            .map(|text| HashMap::from([(reserved::LABEL.to_owned(), text)]));
        safetensors::serialize(views.collect::<Result<Vec<_>>>()?, metadata).map_err(malformed)
    }

    /// Decodes a safetensors file, with names as paths.
    pub fn from_safetensors(file: &[u8]) -> Result<Self> {
        let (header_len, header) = SafeTensors::read_metadata(file).map_err(malformed)?;
        let data = &file[size_of::<u64>() + header_len..];
        let text = header.metadata().as_ref().and_then(|metadata| metadata.get(reserved::LABEL));
        let mut entries = reserved::decode(text.map(String::as_str));
        for (path, info) in header.tensors() {
            let tensor = decode(info, data).at(&path)?;
            entries.push((path, Some(tensor)));
        }
        Self::from_entries(entries)
    }
}

fn view(tensor: &Tensor) -> Result<TensorView<'_>> {
    let dtype = DTYPES.iter().find(|(ours, _)| *ours == tensor.dtype());
    let (Some(&(_, dtype)), Some(bytes)) = (dtype, tensor.as_bytes()) else {
        return Err(Error::unsupported(format_args!(
            "safetensors has no dtype {}",
            tensor.dtype()
        )));
    };
    TensorView::new(dtype, tensor.shape().to_vec(), bytes).map_err(malformed)
}

fn decode(info: &TensorInfo, data: &[u8]) -> Result<Tensor> {
    let Some(&(dtype, _)) = DTYPES.iter().find(|(_, theirs)| *theirs == info.dtype) else {
        return Err(Error::unsupported(format_args!("the dtype {} is not supported", info.dtype)));
    };
    let (start, end) = info.data_offsets;
    let bytes = data.get(start..end).ok_or_else(|| Error::length("bytes", end, data.len()))?;
    Tensor::from_bytes(dtype, &info.shape, bytes)
}

fn malformed(error: SafeTensorError) -> Error {
    Error::invalid(format_args!("safetensors: {error}"))
}
