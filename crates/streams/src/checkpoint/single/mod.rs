//! One [`Part`](super::Part) in a file of its own: a header, the blobs end to end, and a table of them.
//!
//! The table comes last, so that a blob is written as it is produced. `docs/formats.md` specifies the file.

mod read;
mod write;

use std::collections::BTreeMap;

pub(super) use read::SingleFile;
use serde::{Deserialize, Serialize};
pub use write::{save_part, write_part};

const MAGIC: &[u8; 8] = b"steppart";
const VERSION: u32 = 1;
/// The magic and the version.
const HEADER_BYTES: usize = 12;
/// The table's length and the checksum.
const TRAILER_BYTES: usize = 12;

/// The offset, length and checksum of a run of bytes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Extent(u64, u64, u32);

#[derive(Debug, Serialize, Deserialize)]
struct Table {
    metadata: Extent,
    blobs: BTreeMap<String, Extent>,
}
