//! Add, read, update and checkpoint: each a short sequence of calls on `core`, with the copying between them.

mod add;
mod append;
mod checkpoint;
mod describe;
mod read;
mod reading;
mod shared;
mod update;

pub(crate) use add::{Adder, Input};
pub(crate) use checkpoint::Saved;
pub use describe::{ColumnDescription, Description};
pub(crate) use read::{BatchStream, Direction, HeldSteps, SampleOptions, Steps};
pub(crate) use shared::{Blueprint, Shared};
