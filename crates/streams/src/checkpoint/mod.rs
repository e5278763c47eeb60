//! Atomic, checksummed, incremental checkpoints in one directory.
//!
//! Most programs need only [`Checkpoints`] to write and [`Checkpoint`] to read. Something large
//! that changes little between saves implements [`Part`], and is restored through a [`PartReader`].
//! [`save_part`] writes such a part to a file of its own.

mod checksum;
mod directory;
mod disk;
mod draft;
mod kept;
mod lock;
mod manifest;
mod pack;
mod part;
mod part_reader;
mod range;
mod read;
mod save;
mod saving;
mod single;
mod upkeep;

pub use directory::{Checkpoints, CheckpointsBuilder};
pub use disk::Operation;
pub use draft::Draft;
pub use manifest::FORMAT_VERSION;
pub use part::{Lineage, Part, Snapshot};
pub use part_reader::PartReader;
pub use range::FileRange;
pub use read::Checkpoint;
pub use saving::{Saved, Saving};
pub use single::{save_part, write_part};
