//! Conversions between tensors and Rust's and ndarray's types.

use ndarray::{Array, ArrayBase, ArrayView, Data, Dimension};

use crate::buffer::Buffer;
use crate::layout::{Dims, Layout, dims};
use crate::{Element, Result, Tensor};

impl Tensor {
    /// The elements in row-major order.
    ///
    /// There is no copy if the tensor came from a `Vec` or an owned ndarray, and
    /// is still whole, contiguous and unshared.
    #[inline]
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        if !self.is_contiguous() {
            return self.to_vec();
        }
        let Self { buffer, layout } = self;
        buffer.into_vec().or_else(|buffer| Self { buffer, layout }.to_vec())
    }

    /// An owned ndarray, with no copy where [`into_vec`](Self::into_vec) makes none.
    #[inline]
    pub fn into_array<T: Element, D: Dimension>(self) -> Result<Array<T, D>> {
        let array = Array::from_shape_vec(self.dim::<D>()?, self.into_vec()?);
        Ok(array.expect("the vector has the tensor's size"))
    }

    #[inline]
    fn vector(buffer: Buffer) -> Self {
        let shape = dims(&[buffer.len()]);
        Self::contiguous(buffer, shape)
    }
}

/// `From` has no way to fail, so without memory this falls to `Vec`, which aborts.
#[inline]
fn copy<T: Element>(values: &[T]) -> Buffer {
    Buffer::from_slice(values).unwrap_or_else(|| Buffer::from_vec(values.to_vec()))
}

impl<T: Element> From<T> for Tensor {
    #[inline]
    fn from(value: T) -> Self {
        let buffer = match T::DTYPE.size() {
            Some(_) => copy(&[value]),
            None => Buffer::from_vec(vec![value]),
        };
        Self::contiguous(buffer, Dims::new())
    }
}

impl From<&str> for Tensor {
    fn from(value: &str) -> Self {
        value.to_owned().into()
    }
}

impl From<&String> for Tensor {
    fn from(value: &String) -> Self {
        value.clone().into()
    }
}

impl From<&Tensor> for Tensor {
    #[inline]
    fn from(tensor: &Tensor) -> Self {
        tensor.clone()
    }
}

impl<T: Element> From<Vec<T>> for Tensor {
    #[inline]
    fn from(values: Vec<T>) -> Self {
        Self::vector(Buffer::from_vec(values))
    }
}

impl<T: Element> From<&[T]> for Tensor {
    #[inline]
    fn from(values: &[T]) -> Self {
        Self::vector(copy(values))
    }
}

impl<T: Element> From<&Vec<T>> for Tensor {
    #[inline]
    fn from(values: &Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<T: Element, const N: usize> From<&[T; N]> for Tensor {
    #[inline]
    fn from(values: &[T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<T: Element, const N: usize> From<[T; N]> for Tensor {
    #[inline]
    fn from(values: [T; N]) -> Self {
        values.as_slice().into()
    }
}

impl<T: Element, const N: usize, const M: usize> From<[[T; M]; N]> for Tensor {
    #[inline]
    fn from(rows: [[T; M]; N]) -> Self {
        Self::contiguous(copy(rows.as_flattened()), dims(&[N, M]))
    }
}

impl From<&[&str]> for Tensor {
    fn from(values: &[&str]) -> Self {
        Vec::from_iter(values.iter().map(|&value| value.to_owned())).into()
    }
}

impl<const N: usize> From<[&str; N]> for Tensor {
    fn from(values: [&str; N]) -> Self {
        values.as_slice().into()
    }
}

impl From<Vec<&str>> for Tensor {
    fn from(values: Vec<&str>) -> Self {
        values.as_slice().into()
    }
}

/// Takes over the array's memory with no copy, whatever its strides.
impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor {
    #[inline]
    fn from(array: Array<T, D>) -> Self {
        let shape = dims(array.shape());
        let layout = match array.is_standard_layout() {
            true => Layout::contiguous(shape),
            false => Layout::strided(shape, dims(array.strides())),
        };
        let (values, origin) = array.into_raw_vec_and_offset();
        let (mut buffer, span) = (Buffer::from_vec(values), layout.span(origin.unwrap_or(0)));
        if span.len() != buffer.len() {
            buffer = buffer.narrow(span);
        }
        Self { buffer, layout }
    }
}

/// Copies the array.
impl<S: Data<Elem: Element>, D: Dimension> From<&ArrayBase<S, D>> for Tensor {
    fn from(array: &ArrayBase<S, D>) -> Self {
        let buffer = match array.as_slice() {
            Some(values) => copy(values),
            None => copy(&Vec::from_iter(array.iter().cloned())),
        };
        Self::contiguous(buffer, dims(array.shape()))
    }
}

/// Copies the view.
impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Tensor {
    fn from(view: ArrayView<'_, T, D>) -> Self {
        Self::from(&view)
    }
}
