//! An experience store for reinforcement learning: windows, transitions or whole episodes from one
//! copy of each step, at about the cost of that copy.
//!
//! ```
//! use stepwell_replay::{Capacity, Replay, Stream, batch};
//!
//! let replay = Replay::builder().windows(4).capacity(Capacity::Steps(1000)).seed(7).build()?;
//!
//! let mut writer = replay.writer(); // One for each actor. It is `Send`.
//! for step in 0..10u8 {
//!     writer.add(&batch! { "image" => vec![step; 64], "reward" => 1.0f32, "is_first" => step == 0 })?;
//! }
//! assert_eq!(replay.len(), 7);
//!
//! let mut batches = replay.sampler(16).ahead(2);
//! assert_eq!(batches.next()?.get("image")?.shape(), [16, 4, 64]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Builder`] makes four separate choices:
//!
//! | Choice | Options |
//! |---|---|
//! | What one sample is | [`Windows`], [`Transitions`], [`Offsets`], [whole episodes](Builder::episodes), each with [frame stacks](Builder::stack) |
//! | Which comes next | [`Uniform`], [`Prioritized`], [`Recency`], [`Fifo`], [`Lifo`], [`Shuffled`], a [`Mixture`], or your own [`Selector`] |
//! | Where steps live | memory up to a [`Capacity`], [compressed](Builder::compress), or [spilled](Builder::spill) to disk |
//! | When callers wait | for a [minimum size](Builder::min_items), or for [`SamplesPerInsert`] |
//!
//! Steps go in through a [`Writer`] or a [`VectorWriter`], and come out of a [`Sampler`] or by
//! [position](Positions). A [`Replay`] is a part of a checkpoint, which [`Builder::restore`] reads,
//! and [`Replay::save`] writes it to one file.
//!
//! No item joins the steps of two writers, and nothing is cast or padded unasked. There is no server
//! here, and no learning algorithm. Settings that are probably a mistake get a `tracing` warning with
//! the target `stepwell::usage`.

// Each module imports only from those above it, which `cargo xtask ci` checks.
mod error;

mod id;

mod format;

mod mem;

mod sync;

mod config;

mod schema;

mod select;

mod store;

mod index;

mod core;

mod ops;

mod api;

pub use stepwell_batch;
#[doc(no_inline)]
pub use stepwell_batch::{Batch, DType, Spec, Tensor, batch, ndarray};
pub use stepwell_streams;
#[doc(no_inline)]
pub use stepwell_streams::{BoxError, Checkpoint, Checkpoints, Rng, Stream};

pub use crate::api::{
    Builder, Pinned, Positions, Replay, SampleRequest, Sampler, SavedReplay, VectorStep,
    VectorWriter, Writer,
};
pub use crate::config::{
    Autoreset, Capacity, Hindsight, NEXT, Offsets, Padding, Role, SamplesPerInsert, Stack,
    StepPriorities, Transitions, Windows, covers_key,
};
pub use crate::core::{Stats, Usage};
pub use crate::error::{Error, Result};
pub use crate::id::{ItemId, StepId};
pub use crate::index::Episode;
pub use crate::ops::{ColumnDescription, Description};
pub use crate::select::{
    Fifo, Items, Lifo, Masses, Mixture, Prioritized, Recency, Selector, SelectorTester, Shuffled,
    Uniform,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
