//! Device memory: our own, or borrowed from another library.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use cust::sys;

use super::driver::{Device, Stream, check, failed};
use crate::error::{Error, Result, check_shape};
use crate::float::Float;

/// What device memory can hold: `f32`, `f64` or `bool`.
pub trait Plain: sealed::Sealed {}

impl<F: Float> Plain for F {}
impl Plain for bool {}

mod sealed {
    /// Zero bytes are a value of each, and they have no padding.
    pub trait Sealed: Copy + Default {}

    impl<F: crate::Float> Sealed for F {}
    impl Sealed for bool {}
}

/// Elements in a device's memory. Dropping it waits for the device's queued work.
#[derive(Debug)]
pub struct Buffer<T> {
    address: u64,
    len: usize,
    device: Device,
    element: PhantomData<T>,
}

impl<T> Buffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `CUdeviceptr`, for another library to use.
    pub fn as_raw(&self) -> u64 {
        self.address
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if self.len > 0
            && let Ok(_context) = self.device.enter()
        {
            // SAFETY: the memory is this buffer's, and no queued work is left to use it.
            unsafe {
                sys::cuCtxSynchronize();
                sys::cuMemFree_v2(self.address);
            }
        }
    }
}

/// Device memory to read: a `&Buffer`, or another library's.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a, T> {
    address: u64,
    len: usize,
    /// The device, where it is known.
    ordinal: Option<usize>,
    borrow: PhantomData<&'a [T]>,
}

/// Device memory to write: a `&mut Buffer`, or another library's.
#[derive(Debug)]
pub struct SliceMut<'a, T>(pub(super) Slice<'a, T>);

impl<T> Slice<'_, T> {
    /// Borrows `len` elements at a `CUdeviceptr`, such as a tensor's `data_ptr()`.
    ///
    /// # Safety
    ///
    /// They must be aligned, valid values that the stream's device can read, and stay allocated and
    /// unchanged until the work that reads them has finished.
    pub unsafe fn from_raw(address: u64, len: usize) -> Self {
        Self { address, len, ordinal: None, borrow: PhantomData }
    }

    /// The first `len` elements, or all if there are fewer.
    pub(super) fn take(&self, len: usize) -> Self {
        Self { len: len.min(self.len), ..*self }
    }

    /// The address, if this is `len` elements that `stream` can reach.
    pub(super) fn address(
        &self,
        argument: &'static str,
        len: usize,
        stream: &Stream,
    ) -> Result<u64> {
        check_shape(argument, &[len], &[self.len])?;
        let expected = stream.device.ordinal();
        match self.ordinal {
            Some(got) if got != expected => Err(Error::OtherDevice { argument, expected, got }),
            _ => Ok(self.address),
        }
    }
}

impl<T> SliceMut<'_, T> {
    /// Borrows `len` elements at a `CUdeviceptr` to write them.
    ///
    /// # Safety
    ///
    /// They must be aligned, writable by the stream's device, and stay allocated and otherwise
    /// unused, by the same call too, until the work that writes them has finished.
    pub unsafe fn from_raw(address: u64, len: usize) -> Self {
        // SAFETY: the caller promises more than reading needs.
        Self(unsafe { Slice::from_raw(address, len) })
    }
}

impl<'a, T> From<&'a Buffer<T>> for Slice<'a, T> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        let ordinal = Some(buffer.device.ordinal());
        Self { address: buffer.address, len: buffer.len, ordinal, borrow: PhantomData }
    }
}

impl<'a, T> From<&'a mut Buffer<T>> for SliceMut<'a, T> {
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        Self(Slice::from(&*buffer))
    }
}

impl Stream {
    /// A new buffer of zeros, or of `false`.
    pub fn zeros<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        let (buffer, _context) = (self.allocate(len)?, self.device.enter()?);
        // SAFETY: those are the buffer's bytes.
        unsafe { self.clear(buffer.address, len * size_of::<T>())? };
        Ok(buffer)
    }

    /// Copies `values` to a new buffer, and waits for that.
    pub fn upload<T: Plain>(&self, values: &[T]) -> Result<Buffer<T>> {
        let buffer = self.allocate(values.len())?;
        // SAFETY: both sides hold that many bytes, and the copy ends before the borrow does.
        self.transfer("copy to the device", size_of_val(values), |bytes| unsafe {
            sys::cuMemcpyHtoDAsync_v2(buffer.address, values.as_ptr().cast(), bytes, self.raw)
        })?;
        Ok(buffer)
    }

    /// Waits for the queued work, and copies `values` from the device.
    pub fn download<'a, T: Plain + 'a>(&self, values: impl Into<Slice<'a, T>>) -> Result<Vec<T>> {
        let values = values.into();
        let address = values.address("values", values.len, self)?;
        let mut copy = vec![T::default(); values.len];
        // SAFETY: as in `upload`. Nothing here writes a `bool` that is not 0 or 1.
        self.transfer("copy from the device", size_of_val(copy.as_slice()), |bytes| unsafe {
            sys::cuMemcpyDtoHAsync_v2(copy.as_mut_ptr().cast(), address, bytes, self.raw)
        })?;
        Ok(copy)
    }

    fn transfer(
        &self,
        action: &'static str,
        bytes: usize,
        queue: impl FnOnce(usize) -> sys::CUresult,
    ) -> Result<()> {
        let _context = self.device.enter()?;
        if bytes > 0 {
            check(action, queue(bytes))?;
        }
        self.synchronize()
    }

    /// A buffer of unspecified bytes, which the caller fills before anything reads it.
    pub(super) fn allocate<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        const ACTION: &str = "allocate device memory";
        let too_large = || failed(ACTION)(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(too_large)?;
        let (_context, mut address) = (self.device.enter()?, 0);
        if bytes > 0 {
            // SAFETY: the pointer is to a local.
            check(ACTION, unsafe { sys::cuMemAlloc_v2(&mut address, bytes) })?;
        }
        Ok(Buffer { address, len, device: self.device.clone(), element: PhantomData })
    }

    /// Queues the zeroing of some bytes. The device's context must be current.
    ///
    /// # Safety
    ///
    /// They must be device memory that this stream may write.
    pub(super) unsafe fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        check("zero device memory", unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.raw) })
    }
}
