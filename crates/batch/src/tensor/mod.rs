//! [`Tensor`]: construction and access. Its operations are in the submodules.

mod axes;
mod cast;
mod convert;
mod indexing;
mod join;

use std::fmt;

use ndarray::{ArrayView, ArrayViewMut, Dimension, IxDyn, ShapeBuilder};

use crate::buffer::{Buffer, Builder, check_byte_count, copy};
use crate::dtype::with_element;
use crate::layout::{Dims, Layout, checked_size, dims};
use crate::{DType, Element, Error, ErrorKind, Result};

/// An n-dimensional array of bools, numbers or strings. Rank 0 is a scalar.
///
/// Clones and slices share memory, and a write to shared memory copies it
/// first, so a tensor behaves as a value. Memory that this crate allocates is
/// aligned to 64 bytes, except that up to 24 bytes are held in the tensor itself.
///
/// Scalars, arrays, slices, `Vec`s, strings and ndarrays convert with `From`.
/// A `Vec` or an owned ndarray gives up its memory with no copy. The others are
/// copied, and abort without memory as a `Vec` does: [`from_slice`](Self::from_slice) does not.
///
/// ```
/// use stepwell_batch::ndarray::{ArrayViewMut2, array};
/// use stepwell_batch::{DType, Tensor};
///
/// let original = Tensor::from(array![[1.0f32, 2.0], [3.0, 4.0]]);
/// assert_eq!((original.dtype(), original.shape()), (DType::F32, &[2, 2][..]));
///
/// let mut doubled = original.clone();
/// let mut view: ArrayViewMut2<f32> = doubled.view_mut()?;
/// view *= 2.0;
/// assert_eq!(doubled.as_slice::<f32>()?, [2.0, 4.0, 6.0, 8.0]);
/// assert_eq!(original.as_slice::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), stepwell_batch::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    /// Spans exactly the elements that `layout` reaches.
    buffer: Buffer,
    layout: Layout,
}

impl Tensor {
    #[inline]
    pub(crate) fn contiguous(buffer: Buffer, shape: Dims) -> Self {
        debug_assert_eq!(buffer.len(), shape.iter().product::<usize>());
        let layout = Layout::contiguous(shape);
        Self { buffer, layout }
    }

    /// A new tensor whose elements `fill` appends in row-major order.
    #[inline]
    fn build(dtype: DType, shape: Dims, fill: impl FnOnce(&mut Builder)) -> Result<Self> {
        let size = checked_size(&shape)?;
        let mut builder = Builder::new(dtype, size).ok_or_else(|| Error::too_large(&shape))?;
        if size > 0 {
            fill(&mut builder);
        }
        let buffer = builder.finish().ok_or_else(|| Error::too_large(&shape))?;
        Ok(Self::contiguous(buffer, shape))
    }

    /// Gives a buffer of bytes a dtype and a shape, if they fit it.
    #[inline]
    pub(crate) fn from_byte_buffer(dtype: DType, shape: &[usize], bytes: Buffer) -> Result<Self> {
        let buffer = bytes.reinterpret(dtype, checked_size(shape)?)?;
        Ok(Self::contiguous(buffer, dims(shape)))
    }

    /// A tensor filled with 0, `false` or `""`.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let buffer = Buffer::zeros(dtype, checked_size(shape)?);
        let buffer = buffer.ok_or_else(|| Error::too_large(shape))?;
        Ok(Self::contiguous(buffer, dims(shape)))
    }

    /// Takes over `values`, in row-major order, with no copy.
    pub fn from_vec<T: Element>(shape: &[usize], values: Vec<T>) -> Result<Self> {
        check_count(checked_size(shape)?, values.len())?;
        Ok(Self::contiguous(Buffer::from_vec(values), dims(shape)))
    }

    /// Copies `values`, in row-major order.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        check_count(checked_size(shape)?, values.len())?;
        let buffer = Buffer::from_slice(values).ok_or_else(|| Error::too_large(shape))?;
        Ok(Self::contiguous(buffer, dims(shape)))
    }

    /// Copies little-endian `bytes`, in row-major order. They need no alignment.
    ///
    /// A bool must be 0 or 1, and strings are refused.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let buffer = Buffer::from_slice(bytes).ok_or_else(|| Error::too_large(shape))?;
        Self::from_byte_buffer(dtype, shape, buffer)
    }

    /// Wraps the memory of `owner` with no copy, and one small allocation.
    ///
    /// `as_mut` is called once. Its bytes must be exactly the tensor's, in
    /// row-major order and aligned for `dtype`; a bool must be 0 or 1, and
    /// strings are refused. Writes go to that memory while no clone or slice
    /// shares it. The owner is dropped with the last tensor that uses it.
    ///
    /// ```
    /// use stepwell_batch::{DType, Tensor};
    ///
    /// let frame: Box<[u8]> = Box::new([7; 84 * 84]);
    /// let address = frame.as_ptr();
    /// let mut image = Tensor::from_owner(DType::U8, &[84, 84], frame)?;
    /// assert_eq!(image.as_slice_mut::<u8>()?.as_ptr(), address);
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    #[inline]
    pub fn from_owner(
        dtype: DType,
        shape: &[usize],
        owner: impl AsMut<[u8]> + Send + 'static,
    ) -> Result<Self> {
        Self::from_byte_buffer(dtype, shape, Buffer::from_owner(owner))
    }

    /// As [`from_owner`](Self::from_owner), for memory that must not change,
    /// such as a mapped file. The first write copies it.
    pub fn from_read_only(
        dtype: DType,
        shape: &[usize],
        owner: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Self> {
        Self::from_byte_buffer(dtype, shape, Buffer::from_read_only(owner))
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.buffer.dtype()
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape().iter().product()
    }

    /// Whether the elements are adjacent and in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.layout.is_contiguous()
    }

    /// The elements as little-endian bytes, unless they are strided or strings.
    #[inline]
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.buffer.bytes().filter(|_| self.is_contiguous())
    }

    /// Copies the elements in row-major order, whatever the strides.
    ///
    /// `target` must have exactly their size. Strings are refused.
    pub fn copy_bytes_to(&self, target: &mut [u8]) -> Result<()> {
        let source = self.buffer.bytes().ok_or_else(Error::strings_as_bytes)?;
        let width = check_byte_count(self.dtype(), self.size(), target.len())?;
        let (run, starts) = self.layout.runs();
        let pairs = starts.enumerate().map(|(i, start)| (i * run, start));
        copy::runs_to_bytes(target, source, width, run, pairs);
        Ok(())
    }

    /// The elements in row-major order. A strided tensor is an error.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let elements = self.elements()?;
        match self.is_contiguous() {
            true => Ok(elements),
            false => Err(ErrorKind::NotContiguous.into()),
        }
    }

    /// The elements in row-major order, copied first if they are shared, read-only or strided.
    #[inline]
    pub fn as_slice_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect_dtype(T::DTYPE)?;
        self.make_contiguous()?;
        self.buffer.elements_mut().ok_or_else(|| Error::too_large(self.layout.shape()))
    }

    /// A copy of the elements in row-major order, whatever the strides.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let elements = self.elements::<T>()?;
        if T::DTYPE == DType::Str {
            // Each string is an allocation that may fail, and a copy of strings is a vector.
            return self.deep_copy()?.into_vec();
        }
        let mut values = Vec::new();
        let reserved = values.try_reserve_exact(self.size());
        reserved.map_err(|_| Error::too_large(self.shape()))?;
        let (run, starts) = self.layout.runs();
        starts.for_each(|start| values.extend_from_slice(&elements[start..][..run]));
        Ok(values)
    }

    /// The value of a tensor of rank 0.
    #[inline]
    pub fn scalar<T: Element>(&self) -> Result<T> {
        self.expect_shape(&[])?;
        Ok(self.elements::<T>()?[0].clone())
    }

    /// An ndarray view, of a fixed rank or of [`IxDyn`](type@IxDyn). It never copies.
    #[inline]
    pub fn view<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        let (elements, dim) = (self.elements()?, self.dim::<D>()?);
        let view = if self.is_contiguous() {
            ArrayView::from_shape(dim, elements)
        } else {
            let mut strides = dim.clone();
            for (axis, stride) in self.layout.strides().into_iter().enumerate() {
                // ndarray takes negative strides in two's complement.
                strides[axis] = stride as usize;
            }
            ArrayView::from_shape(dim.strides(strides), elements)
        };
        Ok(view.expect("the buffer spans the layout"))
    }

    /// A mutable ndarray view, copied first if the elements are shared, read-only or strided.
    #[inline]
    pub fn view_mut<T: Element, D: Dimension>(&mut self) -> Result<ArrayViewMut<'_, T, D>> {
        let view = ArrayViewMut::from_shape(self.dim::<D>()?, self.as_slice_mut()?);
        Ok(view.expect("the buffer spans the layout"))
    }

    /// A contiguous tensor of the same elements: a clone if this one is, otherwise a copy.
    pub fn to_contiguous(&self) -> Result<Self> {
        match self.is_contiguous() {
            true => Ok(self.clone()),
            false => self.deep_copy(),
        }
    }

    /// A contiguous copy that shares nothing, so it keeps no larger buffer alive.
    pub fn deep_copy(&self) -> Result<Self> {
        Self::build(self.dtype(), dims(self.shape()), |out| self.append_to(out))
    }

    #[inline(always)]
    fn append_to(&self, builder: &mut Builder) {
        match self.is_contiguous() {
            true => builder.append(&self.buffer),
            false => self.append_runs_to(builder),
        }
    }

    #[inline(never)]
    fn append_runs_to(&self, builder: &mut Builder) {
        let (run, starts) = self.layout.runs();
        builder.extend(&self.buffer, run, starts);
    }

    /// Makes the tensor contiguous and the only holder of writable memory.
    #[inline]
    fn make_writable(&mut self) -> Result<()> {
        self.make_contiguous()?;
        self.buffer.make_exclusive().ok_or_else(|| Error::too_large(self.shape()))
    }

    #[inline]
    fn make_contiguous(&mut self) -> Result<()> {
        #[cold]
        fn copy(tensor: &mut Tensor) -> Result<()> {
            tensor.deep_copy().map(|copy| *tensor = copy)
        }
        if self.is_contiguous() { Ok(()) } else { copy(self) }
    }

    #[inline]
    fn elements<T: Element>(&self) -> Result<&[T]> {
        self.buffer.elements().ok_or_else(|| Error::dtype(T::DTYPE, self.dtype()))
    }

    #[inline]
    fn dim<D: Dimension>(&self) -> Result<D> {
        let shape = self.shape();
        if let Some(rank) = D::NDIM.filter(|&rank| rank != shape.len()) {
            return Err(Error::rank(rank, shape));
        }
        let mut dim = D::zeros(shape.len());
        shape.iter().enumerate().for_each(|(axis, &len)| dim[axis] = len);
        Ok(dim)
    }

    /// The length of `axis`, or an error if there is no such axis.
    #[inline]
    pub(crate) fn axis_len(&self, axis: usize) -> Result<usize> {
        let len = self.shape().get(axis).copied();
        len.ok_or_else(|| Error::axis(axis, self.shape()))
    }

    #[inline]
    pub(crate) fn expect_dtype(&self, expected: DType) -> Result<()> {
        match self.dtype() == expected {
            true => Ok(()),
            false => Err(Error::dtype(expected, self.dtype())),
        }
    }

    #[inline]
    pub(crate) fn expect_shape(&self, expected: &[usize]) -> Result<()> {
        // Comparing by iterator avoids a call to `memcmp` for a few words.
        match self.shape().iter().eq(expected) {
            true => Ok(()),
            false => Err(Error::shape(expected, self.shape())),
        }
    }
}

#[inline]
pub(crate) fn check_count(expected: usize, got: usize) -> Result<()> {
    match expected == got {
        true => Ok(()),
        false => Err(Error::length("elements", expected, got)),
    }
}

/// Tensors are equal if their dtypes, shapes and elements are. As for floats, NaN differs from itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape()
            && with_element!(self.dtype(), T => {
                matches!((self.view::<T, IxDyn>(), other.view::<T, IxDyn>()), (Ok(a), Ok(b)) if a == b)
            })
    }
}

/// Shows the dtype and the shape, as `f32[2, 3]`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape())
    }
}

/// Shows the dtype, the shape and the first elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 32;
        write!(f, "{self} [")?;
        with_element!(self.dtype(), T => {
            let view = self.view::<T, IxDyn>().map_err(|_| fmt::Error)?;
            for (i, value) in view.iter().take(SHOWN).enumerate() {
                write!(f, "{}{value:?}", if i == 0 { "" } else { ", " })?;
            }
        });
        f.write_str(if self.size() > SHOWN { ", ..]" } else { "]" })
    }
}
