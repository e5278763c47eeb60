//! Where rows live: chunks, from their opening to their spilling. Only this module changes a chunk's
//! form or counts its bytes.
//!
//! A *chunk* is rows in the order in which one writer added them, and has a *segment* for each group of
//! columns. A vector writer has one for each environment, or if its steps are small, one that they *share*,
//! time step after time step. A chunk goes through these stages:
//!
//! 1. **Open.** Its writer appends rows through an [`OpenChunk`], while others read the earlier ones.
//!    Frames are compressed one by one as they come.
//! 2. **Sealed.** It is compacted: unused room is given up, and frames that did not shrink become raw.
//! 3. **Spilled**, if memory is short and the replay has a directory for that.
//! 4. **Freed**, once the index has released all its rows.
//!
//! The [`Store`] is the table of chunks, which is used under the replay's lock. The [`Storage`] does the
//! slow work, on a detached chunk and without that lock.

mod budget;
mod chunks;
mod codec;
mod open;
mod owners;
mod pieces;
mod reader;
mod save;
mod save_buffer;
mod segment;
mod spill;
mod storage;

pub(crate) use budget::{Budget, may_share_chunks, rows_of_next_chunk};
pub(crate) use chunks::{Segments, Store};
pub(crate) use open::{OpenChunk, Placement};
pub(crate) use owners::Owners;
pub(crate) use reader::RowReader;
pub(crate) use save::{Save, UnsavedPiece};
pub(crate) use segment::Segment;
pub(crate) use storage::{RawGroups, SpillTurn, Storage};
