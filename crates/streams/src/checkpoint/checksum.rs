//! CRC-32C, which covers every byte of a checkpoint.

use crc_fast::{CrcAlgorithm, Digest};

/// So many bytes are still in the second-level cache when they have been read, and are then summed.
pub(super) const BYTES_READ_AT_ONCE: usize = 256 << 10;

/// The checksum of what had the checksum `sum`, followed by `bytes`. That of nothing is 0.
pub(super) fn append(sum: u32, bytes: &[u8]) -> u32 {
    // A checksum is the inverse of the state that it was taken from.
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!sum).into());
    digest.update(bytes);
    digest.finalize() as u32
}
