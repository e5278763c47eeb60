//! Devices and streams.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use cust::context::Context;
use cust::error::CudaError;
use cust::module::Module;
use cust::stream::StreamFlags;
use cust::sys::{self, CUcontext, CUresult};

use super::memory::{Buffer, SliceMut};
use crate::error::{Error, Result};

const PTX: &str = include_str!("scan.ptx");

pub(super) fn check(action: &'static str, code: CUresult) -> Result<()> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        code => Err(failed(action)(code)),
    }
}

/// `Debug`, because `cust` asks the driver for its `Display` and panics if there is none.
pub(super) fn failed<E: std::fmt::Debug>(action: &'static str) -> impl Fn(E) -> Error {
    move |code| Error::Cuda { action, code: format!("{code:?}") }
}

/// Puts back the context that this thread had, which may be another library's.
pub(super) struct Restore(CUcontext);

impl Restore {
    fn new() -> Result<Self> {
        let mut current = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        check("read the current context", unsafe { sys::cuCtxGetCurrent(&mut current) })?;
        Ok(Self(current))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the driver gave this handle, and takes null as no context.
        unsafe { sys::cuCtxSetCurrent(self.0) };
    }
}

/// A CUDA device with the kernels loaded. Clones share them.
///
/// It uses the device's primary context, as other CUDA libraries do, so their memory and streams
/// work here. No call changes which context is current on the caller's thread.
#[derive(Clone, Debug)]
pub struct Device(Arc<Loaded>);

#[derive(Debug)]
struct Loaded {
    module: ManuallyDrop<Module>,
    context: Context,
    ordinal: usize,
    name: String,
}

impl Loaded {
    fn enter(&self) -> Result<Restore> {
        let restore = Restore::new()?;
        // SAFETY: `self` keeps the context alive.
        check("enter the context", unsafe { sys::cuCtxSetCurrent(self.context.as_raw()) })?;
        Ok(restore)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Ok(_context) = self.enter() {
            // SAFETY: no kernel is left running, and the module is not used again.
            unsafe {
                sys::cuCtxSynchronize();
                ManuallyDrop::drop(&mut self.module);
            }
        }
    }
}

impl Device {
    /// Opens a device, counted from 0. Without a driver or that device: [`Error::NoDevice`].
    ///
    /// The driver compiles the kernels on the first call on a machine, and caches them.
    pub fn new(ordinal: usize) -> Result<Self> {
        let absent = |reason| Error::NoDevice { ordinal, reason };
        let count = cust::init(cust::CudaFlags::empty())
            .and_then(|()| cust::device::Device::num_devices())
            .map_err(|code| match code {
                CudaError::NoDevice => absent("there is no CUDA driver, or it sees no GPU".into()),
                code => absent(format!("the CUDA driver does not start ({code:?})")),
            })?;
        if ordinal >= count as usize {
            return Err(absent(format!("the CUDA driver sees {count}, counted from 0")));
        }
        let opening = failed("open the device");
        let device = cust::device::Device::get_device(ordinal as u32).map_err(&opening)?;
        let name = device.name().map_err(&opening)?;
        let _restore = Restore::new()?;
        let context = Context::new(device).map_err(&opening)?;
        let loading = failed("load the kernels, which need compute capability 7.5 and CUDA 11");
        let module = ManuallyDrop::new(Module::from_ptx(PTX, &[]).map_err(loading)?);
        Ok(Self(Arc::new(Loaded { module, context, ordinal, name })))
    }

    /// The name that the driver gives it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The number that it was opened by.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        let _context = self.enter()?;
        let owned = cust::stream::Stream::new(StreamFlags::DEFAULT, None);
        let owned = owned.map_err(failed("create a stream"))?;
        let raw = owned.as_inner();
        Ok(Stream { raw, owned: Some(owned), scratch: None, device: self.clone() })
    }

    /// Wraps another library's `CUstream` or `cudaStream_t`, so that work here is in order with
    /// its own. Null is the default stream.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream of this device's primary context, and outlive the result.
    pub unsafe fn stream_from_raw(&self, raw: *mut c_void) -> Stream {
        Stream { raw: raw.cast(), owned: None, scratch: None, device: self.clone() }
    }

    /// Makes the device's context current until the result is dropped.
    pub(super) fn enter(&self) -> Result<Restore> {
        self.0.enter()
    }

    pub(super) fn module(&self) -> &Module {
        &self.0.module
    }
}

/// A queue of work on a [`Device`], with the scratch memory that its scans reuse.
///
/// Calls take effect in order. To use a buffer on another stream, [`synchronize`](Self::synchronize)
/// this one first.
#[derive(Debug)]
pub struct Stream {
    pub(super) raw: sys::CUstream,
    owned: Option<cust::stream::Stream>,
    pub(super) scratch: Option<Scratch>,
    pub(super) device: Device,
}

/// Where the blocks that share a row leave each other their carries.
#[derive(Debug)]
pub(super) enum Scratch {
    Own(Buffer<f64>),
    Borrowed(SliceMut<'static, f64>),
}

// SAFETY: the driver lets any thread use a stream, and each call enters the context itself.
unsafe impl Send for Stream {}

impl Stream {
    /// Waits for all the work that was queued, and reports a failure in it.
    pub fn synchronize(&self) -> Result<()> {
        let _context = self.device.enter()?;
        // SAFETY: the stream is alive.
        check("finish the stream's work", unsafe { sys::cuStreamSynchronize(self.raw) })
    }

    /// The `CUstream`, for another library to queue its work on.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.cast()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _context = self.device.enter();
        self.owned = None;
    }
}
