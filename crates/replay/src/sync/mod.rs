//! Waiting. Every wait takes a [`Deadline`], and answers the thread's `Interrupt`.
//!
//! A thread takes the replay's locks in this order, and may skip any:
//!
//! 1. the turn to spill, in `store::Storage`;
//! 2. the [`UpdateLock`];
//! 3. the state, in `core::Core`;
//! 4. a piece that a save has yet to write;
//! 5. one segment's bytes, the save buffer's level, or a pool. Nothing is locked under these.

mod monitor;
mod threads;
mod update_lock;

pub(crate) use monitor::{Deadline, Monitor};
pub(crate) use threads::run_on_threads;
pub(crate) use update_lock::{ReadPermit, UpdateLock, UpdatePermit};
