//! The data path of reinforcement learning: collect experience, store it, sample it, stream it,
//! and turn rewards into returns.
//!
//! This crate only re-exports the others, each behind the feature of its name. All but `dreamer`
//! and `share` are on by default, and the crates' own features have their names here too. To pay for
//! one part alone, depend on its crate.

#[cfg(feature = "batch")]
pub use stepwell_batch as batch;
#[cfg(all(feature = "compile-runner", unix))]
pub use stepwell_compile_runner as compile_runner;
#[cfg(feature = "dreamer")]
pub use stepwell_dreamer as dreamer;
#[cfg(feature = "replay")]
pub use stepwell_replay as replay;
#[cfg(feature = "returns")]
pub use stepwell_returns as returns;
#[cfg(all(feature = "share", target_os = "linux"))]
pub use stepwell_share as share;
#[cfg(feature = "streams")]
pub use stepwell_streams as streams;

#[cfg(all(doctest, feature = "replay"))]
#[doc = include_str!("../README.md")]
struct Readme;
