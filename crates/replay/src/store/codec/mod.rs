//! Compressed frames, as functions over bytes. A *frame* is one row of a compressed key, whatever it holds.
//!
//! `delta` is what `compress` does. docs/replay-format.md specifies it, and version 1's frames in LZ4.

mod delta;
mod lz4;
mod patch;
#[cfg(test)]
mod tests;

pub(super) use delta::{Decoder, Encoder, KEY_INTERVAL, needed_for};

use crate::error::{Error, Result};
use crate::mem::Ragged;

pub(super) fn undecodable() -> Error {
    Error::damaged("a compressed row does not decode")
}

pub(super) fn new_encoder(frame_size: usize) -> Result<Encoder> {
    Encoder::new(frame_size).map_err(|_| Error::OutOfMemory { bytes: frame_size })
}

pub(super) fn new_decoder(frame_size: usize) -> Result<Decoder> {
    Decoder::new(frame_size).map_err(|_| Error::OutOfMemory { bytes: frame_size })
}

/// Whether `compressed` saves enough, an eighth, to pay for decoding it.
pub(super) fn is_worth_keeping(compressed: &Ragged, frame_size: usize) -> bool {
    let raw = compressed.ends().len() * frame_size;
    compressed.memory_bytes() < raw - raw / 8
}

/// Compresses frames that lie end to end. `None` if that is not worth it, which for noise the last two
/// frames tell.
pub(super) fn compress(frames: &[u8], frame_size: usize) -> Result<Option<Ragged>> {
    let mut encoder = new_encoder(frame_size)?;
    let mut encode = |frames: &[u8]| -> Result<Ragged> {
        let mut rows = Ragged::default();
        for (row, frame) in frames.chunks_exact(frame_size).enumerate() {
            rows.push(encoder.encode(&|row| rows.row(row), row, frame).ok_or_else(undecodable)?)?;
        }
        Ok(rows)
    };
    let last_two = &frames[frames.len().saturating_sub(2 * frame_size)..];
    if encode(last_two)?.data().len() == last_two.len() {
        return Ok(None);
    }
    let mut rows = encode(frames)?;
    rows.shrink()?;
    Ok(is_worth_keeping(&rows, frame_size).then_some(rows))
}

/// Decodes a row of [`Codec::Lz4`](crate::format::Codec::Lz4).
pub(super) fn decode_lz4_row(row: &[u8], frame: &mut [u8]) -> Result<()> {
    if row.len() == frame.len() {
        frame.copy_from_slice(row);
        return Ok(());
    }
    lz4::decode(row, frame).ok_or_else(undecodable)
}
