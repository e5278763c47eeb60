//! Reading, in three stages:
//!
//! 1. **Select** under the lock, which gives a plan: runs of rows, in chunks that it holds on to.
//! 2. **Gather** without the lock, which copies those rows into the batch's tensors.
//! 3. **Finish** on that copy: ids, masks, flags, n-step sums and new goals.

mod ahead;
mod buffer;
mod finish;
mod gather;
mod join;
mod positions;
mod rows;
mod sample;
mod selected;
mod stream;

pub(super) use gather::{Memory, gather};
pub(crate) use positions::{Direction, HeldSteps, Steps};
pub(super) use sample::FailedBatches;
pub(crate) use sample::SampleOptions;
pub(crate) use stream::BatchStream;
