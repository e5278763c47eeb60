//! Cumulative sums, their gradients, GAE and masked GAE on a CUDA device.
//!
//! The methods of [`Stream`] work on device memory and return before the work is done. Those of
//! [`Device`] take and return ndarray arrays; their two copies are likely to cost more than the
//! whole scan does on the CPU.
//!
//! ```
//! # use stepwell_cuda_forward as _;
//! use stepwell_returns::Error;
//! use stepwell_returns::cuda::{Device, Layout};
//!
//! let device = match Device::new(0) {
//!     Err(Error::NoDevice { .. }) => return Ok(()),
//!     device => device?,
//! };
//! let mut stream = device.stream()?;
//! let (x, mut y) = (stream.upload(&[1.0f32, 0.0, 4.0])?, stream.zeros(3)?);
//! stream.discounted_cumsum_right_into(&x, 0.5, Layout::time_contiguous(1, 3), &mut y)?;
//! assert_eq!(stream.download(&y)?, [2.0, 2.0, 4.0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! As on the CPU, a few steps at a time are summed in the data's type, and γ, λ and every carry are
//! `f64`. Results agree with the CPU's to rounding, and have the same bits on every run.

mod driver;
mod host;
mod launch;
mod layout;
mod memory;
mod ops;
mod plan;

pub use self::driver::{Device, Stream};
pub use self::layout::Layout;
pub use self::memory::{Buffer, Plain, Slice, SliceMut};
pub use self::ops::{Gamma, Steps};
