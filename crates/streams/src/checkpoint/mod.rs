//! Atomic, checksummed, incremental checkpoints in one directory.
//!
//! Most programs need only [`Checkpoints`] to write and [`Checkpoint`] to read. Something large
//! that changes little between saves implements [`Part`], and is restored through a [`PartReader`].

mod directory;
mod disk;
mod draft;
mod kept;
mod lock;
mod manifest;
mod pack;
mod part;
mod range;
mod read;
mod save;
mod saving;
mod upkeep;

pub use directory::{Checkpoints, CheckpointsBuilder};
pub use disk::Operation;
pub use draft::Draft;
pub use manifest::FORMAT_VERSION;
pub use part::{Lineage, Part, Snapshot};
pub use range::FileRange;
pub use read::{Checkpoint, PartReader};
pub use saving::{Saved, Saving};
