//! Frames stored as their differences from earlier frames of the same segment.
//!
//! Every 128th row is a *key frame*, which stands alone. Every 8th starts a *chain*, and its
//! *reference* is the last key frame. The reference of any other row is the row before. So reading
//! row 147 decodes rows 128, 144, 145, 146 and 147, and no read decodes more than nine. Row 148 then
//! takes one more step, since a [`Decoder`] keeps the last frame and the last key frame.
//!
//! A row that is as long as a frame is that frame. Any other starts with a byte that says what
//! follows: the frame in LZ4, a [`patch`] to its reference, or such a patch in LZ4.

use std::collections::TryReserveError;
use std::ops::Range;

use super::{lz4, patch};

pub(crate) const KEY_INTERVAL: usize = 128;
const CHAIN_ROWS: usize = 8;

const FRAME_IN_LZ4: u8 = 0;
const PATCH: u8 = 1;
const PATCH_IN_LZ4: u8 = 2;

/// A patch of up to this many bytes has too little to gain from LZ4 to pay for decoding it.
const SHORT_PATCH: usize = 256;

fn key_of(row: usize) -> usize {
    row - row % KEY_INTERVAL
}

fn chain_of(row: usize) -> usize {
    row - row % CHAIN_ROWS
}

fn reference_of(row: usize) -> Option<usize> {
    if row == chain_of(row) { Some(key_of(row)).filter(|&key| key < row) } else { Some(row - 1) }
}

/// The stored rows that decoding `rows` may read: a key frame, unless the chains start with it, and
/// the chains.
pub(crate) fn needed_for(rows: Range<usize>) -> [Range<usize>; 2] {
    let (key, chain) = (key_of(rows.start), chain_of(rows.start));
    [key..chain.min(key + 1), chain..rows.end]
}

/// An empty buffer that a frame of `size` bytes fits into, in any form.
fn buffer(size: usize) -> Result<Vec<u8>, TryReserveError> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(1 + lz4_flex::block::get_maximum_output_size(size))?;
    Ok(buffer)
}

/// A decoded frame, and the row that it is.
struct Held {
    row: Option<usize>,
    frame: Vec<u8>,
}

impl Held {
    fn set(&mut self, row: usize, frame: &[u8]) {
        self.row = Some(row);
        frame.clone_into(&mut self.frame);
    }
}

/// Reads the frames of one segment, in any order but fastest forwards.
pub(crate) struct Decoder {
    frame_size: usize,
    key: Held,
    last: Held,
    /// Room for a patch that was in LZ4.
    patch: Vec<u8>,
}

impl Decoder {
    pub(crate) fn new(frame_size: usize) -> Result<Self, TryReserveError> {
        let held = || buffer(frame_size).map(|frame| Held { row: None, frame });
        Ok(Self { frame_size, key: held()?, last: held()?, patch: buffer(frame_size)? })
    }

    /// Makes it ready for another segment.
    pub(crate) fn forget(&mut self) {
        (self.key.row, self.last.row) = (None, None);
    }

    /// The frame at `row`, where `stored` gives each row as it is kept. `None` if one
    /// of those is damaged.
    pub(crate) fn frame<'a>(
        &mut self,
        stored: &impl Fn(usize) -> &'a [u8],
        row: usize,
    ) -> Option<&[u8]> {
        if self.key.row == Some(row) {
            return Some(&self.key.frame);
        }
        self.move_to(stored, row)?;
        Some(&self.last.frame)
    }

    /// Makes `row` the last frame, by way of the references that it needs.
    fn move_to<'a>(&mut self, stored: &impl Fn(usize) -> &'a [u8], row: usize) -> Option<()> {
        if self.last.row == Some(row) {
            return Some(());
        }
        if self.key.row == Some(row) {
            self.last.set(row, &self.key.frame);
            return Some(());
        }
        match stored(row) {
            frame if frame.len() == self.frame_size => frame.clone_into(&mut self.last.frame),
            [FRAME_IN_LZ4, block @ ..] => {
                self.last.row = None;
                self.last.frame.resize(self.frame_size, 0);
                lz4::decode(block, &mut self.last.frame)?;
            }
            [PATCH, patch @ ..] => {
                self.move_to(stored, reference_of(row)?)?;
                self.last.row = None;
                patch::apply(patch, &mut self.last.frame)?;
            }
            [PATCH_IN_LZ4, block @ ..] => {
                self.move_to(stored, reference_of(row)?)?;
                self.last.row = None;
                self.patch.resize(self.frame_size, 0);
                let length = lz4::decode_within(block, &mut self.patch)?;
                patch::apply(&self.patch[..length], &mut self.last.frame)?;
            }
            _ => return None,
        }
        self.name_last(row);
        Some(())
    }

    /// Records that the last frame is `row`.
    fn name_last(&mut self, row: usize) {
        self.last.row = Some(row);
        if row == key_of(row) {
            self.key.set(row, &self.last.frame);
        }
    }
}

/// Encodes the frames of one segment, one at a time.
///
/// A row's bytes follow from its frame and the rows before it alone. So an encoder may take over a
/// segment that another began, or write its last rows again, and the result is the same.
pub(crate) struct Encoder {
    /// Is given each frame, so that it has the next reference without decoding it.
    decoder: Decoder,
    /// Room for the row in each of its forms.
    frame_in_lz4: Vec<u8>,
    patch: Vec<u8>,
    patch_in_lz4: Vec<u8>,
}

impl Encoder {
    pub(crate) fn new(frame_size: usize) -> Result<Self, TryReserveError> {
        Ok(Self {
            decoder: Decoder::new(frame_size)?,
            frame_in_lz4: buffer(frame_size)?,
            patch: buffer(frame_size)?,
            patch_in_lz4: buffer(frame_size)?,
        })
    }

    /// The frame at `row`, if that is the last one encoded.
    pub(crate) fn last_frame(&self, row: usize) -> Option<&[u8]> {
        let Held { row: last_row, frame } = &self.decoder.last;
        (*last_row == Some(row)).then_some(frame)
    }

    /// `frame` as it is to be kept at `row`, where `stored` gives the rows before. `None` if one of
    /// those is damaged.
    pub(crate) fn encode<'a, 'b>(
        &'a mut self,
        stored: &impl Fn(usize) -> &'b [u8],
        row: usize,
        frame: &'a [u8],
    ) -> Option<&'a [u8]> {
        let mut best = frame;
        if let Some(reference) = reference_of(row) {
            let reference = self.decoder.frame(stored, reference)?;
            self.patch.clear();
            self.patch.push(PATCH);
            if patch::encode(reference, frame, &mut self.patch).is_some() {
                best = cheaper(best, &self.patch);
                if self.patch.len() > SHORT_PATCH {
                    let patch = &self.patch[1..];
                    best = cheaper(best, compress(PATCH_IN_LZ4, patch, &mut self.patch_in_lz4));
                }
            }
        }
        // LZ4 takes several times as long as a patch. The key frame shows whether it has a chance.
        if row == key_of(row) || best.len() > stored(key_of(row)).len() / 2 {
            let alone = cheaper(frame, compress(FRAME_IN_LZ4, frame, &mut self.frame_in_lz4));
            best = cheaper(alone, best);
        }
        frame.clone_into(&mut self.decoder.last.frame);
        self.decoder.name_last(row);
        Some(best)
    }
}

/// Of two forms the one that is `quicker` to read, unless the `slower` is an eighth shorter.
fn cheaper<'a>(quicker: &'a [u8], slower: &'a [u8]) -> &'a [u8] {
    if slower.len() < quicker.len() - quicker.len() / 8 { slower } else { quicker }
}

/// The byte `form`, and then `bytes` as an LZ4 block.
fn compress<'a>(form: u8, bytes: &[u8], room: &'a mut Vec<u8>) -> &'a [u8] {
    let longest = 1 + lz4_flex::block::get_maximum_output_size(bytes.len());
    room.resize(room.len().max(longest), 0);
    room[0] = form;
    let length = lz4_flex::block::compress_into(bytes, &mut room[1..]);
    &room[..1 + length.expect("there is room for the longest block")]
}
