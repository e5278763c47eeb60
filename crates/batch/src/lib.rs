//! Nested dictionaries of tensors, at the cost of the copy.
//!
//! ```
//! use stepwell_batch::ndarray::{ArrayView2, array};
//! use stepwell_batch::{Batch, batch};
//!
//! let steps = [
//!     batch! { "obs" => { "position" => [0.0f32, 0.5] }, "reward" => 1.0f32 },
//!     batch! { "obs" => { "position" => [1.0f32, 1.5] }, "reward" => 2.0f32 },
//!     batch! { "obs" => { "position" => [2.0f32, 2.5] }, "reward" => 4.0f32 },
//! ];
//! let episode = Batch::stack(&steps, 0)?;
//! assert_eq!(episode.as_slice::<f32>("reward")?, [1.0, 2.0, 4.0]);
//!
//! let picked = episode.gather(&[2, 0])?;
//! let position: ArrayView2<f32> = picked.view("obs/position")?;
//! assert_eq!(position, array![[2.0, 2.5], [0.0, 0.5]]);
//! # Ok::<(), stepwell_batch::Error>(())
//! ```
//!
//! - A [`Tensor`] is a [`DType`], a shape and a shared buffer. Clones and slices
//!   share the buffer; a write to a shared buffer copies it first.
//! - A [`Batch`] is a tree of tensors addressed by paths such as `"obs/image"`.
//! - A [`Spec`] is that structure without data, and a [`Key`] is a path resolved
//!   once, for hot loops.
//!
//! Nothing is cast or padded unasked, and a call that fails changes nothing.
//! There is no arithmetic here: take an [`ndarray`] view and use ndarray's.
//!
//! Tensors, batches and specs implement serde's traits, with tensor data as raw
//! bytes. These features, all off by default, add more:
//!
//! | Feature | Adds |
//! |---|---|
//! | `npz` | NumPy's files: `Tensor::read_npy`, `Batch::read_npz` and their writers |
//! | `safetensors` | `Batch::to_safetensors` and `from_safetensors` |
//! | `candle` | `to_candle` and `from_candle`, on tensors and batches |
//! | `approx` | `AbsDiffEq` and `RelativeEq`, for `assert_relative_eq!` |

#[cfg(target_endian = "big")]
compile_error!("stepwell-batch supports little-endian targets only");

mod batch;
mod buffer;
mod display;
mod dtype;
mod error;
mod fallible;
mod index;
mod interop;
mod key;
mod keys;
mod layout;
mod limits;
#[doc(hidden)]
pub mod literal;
mod selection;
mod slice;
mod spec;
mod tensor;

pub use half::{bf16, f16};
pub use ndarray;

pub use crate::batch::{Batch, Split, Value};
pub use crate::dtype::{DType, Element};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::index::Index;
pub use crate::key::{AsKey, Key};
pub use crate::keys::Keys;
pub use crate::limits::{MAX_DEPTH, MAX_RANK};
pub use crate::slice::Slice;
pub use crate::spec::{Spec, SpecBuilder, TensorSpec};
pub use crate::tensor::Tensor;

/// What `stepwell-replay` shares with this crate. It is not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::buffer::copy::elements as copy_short;
    pub use crate::buffer::large::Large;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
