//! How the rows of a segment are encoded. A new codec is a variant here, and a name in `format`.

mod lz4;

use crate::error::{Error, Result};
use crate::mem::{self, Ragged};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    /// Rows of one size, as they were added.
    Raw,
    /// Strings, as [`Ragged::of_strings`] writes them.
    Strings,
    /// Each row is one LZ4 block, or is as it was added where that is no longer.
    Lz4,
}

/// Compresses rows of `stride` bytes. `None` if they would take no less room.
pub(super) fn compress(raw: &[u8], stride: usize) -> Result<Option<(Codec, Ragged)>> {
    let mut block = mem::filled(0, lz4_flex::block::get_maximum_output_size(stride))?;
    let mut compressed = Ragged::default();
    for row in raw.chunks_exact(stride) {
        match lz4_flex::block::compress_into(row, &mut block) {
            Ok(len) if len < stride => compressed.push(&block[..len])?,
            _ => compressed.push(row)?,
        }
    }
    if compressed.memory_bytes() >= raw.len() {
        return Ok(None);
    }
    compressed.shrink()?;
    Ok(Some((Codec::Lz4, compressed)))
}

/// Undoes [`compress`] for one row.
pub(super) fn decompress(encoded: &[u8], row: &mut [u8]) -> Result<()> {
    if encoded.len() == row.len() {
        row.copy_from_slice(encoded);
        return Ok(());
    }
    lz4::decode(encoded, row).ok_or_else(|| Error::damaged("a compressed row does not decode"))
}
