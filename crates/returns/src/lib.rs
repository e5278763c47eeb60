//! Discounted returns and advantages for reinforcement learning, at the speed of a copy.
//!
//! ```
//! use stepwell_returns::ndarray::{Axis, array};
//! use stepwell_returns::{Steps, discounted_cumsum_right, gae};
//!
//! let returns = discounted_cumsum_right(&[1.0, 0.0, 4.0], 0.5, Axis(0))?;
//! assert_eq!(returns, array![2.0, 2.0, 4.0]);
//!
//! let reward = array![1.0f32, 2.0, 3.0, 4.0];
//! let value = array![2.0, 4.0, 6.0, 8.0];
//! let next_value = array![4.0, 10.0, 8.0, 12.0];
//! let terminated = array![false, false, false, false];
//! let truncated = array![false, true, false, false];
//! let steps = Steps::new(&reward, &next_value, &terminated, &truncated, Axis(0))?;
//! assert_eq!(gae(&steps, &value, 0.5, 0.5)?, array![1.75, 3.0, 1.5, 2.0]);
//! # Ok::<(), stepwell_returns::Error>(())
//! ```
//!
//! | To get | Call |
//! |---|---|
//! | a discounted sum with no episodes | [`discounted_cumsum_right`], [`discounted_cumsum_left`] |
//! | its gradients | [`discounted_cumsum_right_grad`], [`discounted_cumsum_left_grad`] |
//! | on-policy targets from [`Steps`] | [`discounted_returns`], [`lambda_returns`], [`n_step_returns`] |
//! | advantages | [`gae`], [`gae_and_returns`] |
//! | off-policy targets | [`vtrace`], [`retrace`] |
//! | advantages for a language model | [`masked_gae`], [`group_advantages`], [`masked_whiten`] |
//! | `next_value` from a `[T + 1, N]` rollout | [`bootstrap`] |
//!
//! An input is an ndarray view, a reference to an array, or a slice, of `f32` or `f64`, with any
//! number of axes and any strides. It is fastest when time, or else one other axis, is contiguous
//! in every array. Each function but [`group_advantages`] has an `_into` form that fills the
//! caller's arrays and allocates nothing; a call that fails leaves them as they were.
//!
//! Discounts and running sums are `f64` whatever the data's type. Nothing crosses the end of an
//! episode, not even a NaN. Inside an episode a NaN spreads to the steps that depend on it, and so
//! does an infinity, possibly as a NaN.
//!
//! # Features
//!
//! - `cuda`: the module `cuda`, with the sums, their gradients, GAE and masked GAE on a GPU.
//! - `parallel`: shares the sequences of a large input among rayon's threads. The result has the
//!   same bits for any number of threads.

mod allocate;
mod autoreset;
#[cfg(feature = "cuda")]
pub mod cuda;
mod cumsum;
mod error;
mod float;
mod gae;
mod gamma;
mod lambda;
mod level;
mod masked_gae;
mod math;
mod n_step;
mod normalize;
mod off_policy;
#[doc(hidden)]
pub mod reference;
mod scan;
mod steps;

pub use ndarray;

pub use crate::autoreset::{Autoreset, Bootstrap, FinalValue, bootstrap, bootstrap_into};
pub use crate::cumsum::{
    CumsumGrad, discounted_cumsum_left, discounted_cumsum_left_grad,
    discounted_cumsum_left_grad_into, discounted_cumsum_left_into, discounted_cumsum_right,
    discounted_cumsum_right_grad, discounted_cumsum_right_grad_into, discounted_cumsum_right_into,
};
pub use crate::error::{Error, Result};
pub use crate::float::Float;
pub use crate::gae::{gae, gae_and_returns, gae_and_returns_into, gae_into};
pub use crate::gamma::Gamma;
pub use crate::lambda::{
    discounted_returns, discounted_returns_into, lambda_returns, lambda_returns_into,
};
pub use crate::level::SimdLevel;
pub use crate::masked_gae::{masked_gae, masked_gae_into};
pub use crate::n_step::{n_step_returns, n_step_returns_into};
pub use crate::normalize::{GroupMethod, group_advantages, masked_whiten, masked_whiten_into};
pub use crate::off_policy::{VTrace, VTraceOptions, retrace, retrace_into, vtrace, vtrace_into};
pub use crate::steps::Steps;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
