//! The rows of a compressed segment, against a plain reader written from docs/replay-format.md.
//!
//! The codec is private to the replay, and a checkpoint for each input would make this a thousand
//! times as slow. So its source, which needs nothing else of that crate, is compiled in here.

#[path = "../../../crates/replay/src/store/codec"]
#[allow(dead_code, reason = "the store uses more of it")]
mod codec {
    pub(super) mod delta;
    mod lz4;
    mod patch;
}

use anyhow::Result;

use self::codec::delta::{Decoder, Encoder};
use crate::{sections, seed};

/// An input's first byte times this, plus one, is the size of a frame.
const SIZE_STEP: usize = 19;

pub(crate) fn seeds() -> Result<Vec<Vec<u8>>> {
    let film = |(size_byte, count): (u8, usize)| {
        let size = usize::from(size_byte) * SIZE_STEP + 1;
        // Stripes, a bar of noise that grows, and a spot that moves.
        let pixel = |time: usize, at: usize| match at {
            _ if at / 3 == time => 255,
            _ if at < size / 4 && time % 5 == 4 => (at.pow(3) / 7) as u8,
            _ if at > size / 2 && time % 3 == 2 => 9,
            _ => (at.pow(2) / 11 % 64) as u8,
        };
        let frame = |time| (0..size).map(|at| pixel(time, at)).collect();
        let rows = encode(&Vec::from_iter((0..count).map(frame)));
        seed(size_byte, &Vec::from_iter(rows.iter().map(Vec::as_slice)))
    };
    Ok([(1, 140), (4, 10), (40, 6), (230, 3)].map(film).into())
}

/// The sections after the first byte are the rows.
pub(crate) fn run(input: &[u8]) -> bool {
    let Some((&size_byte, rows)) = input.split_first() else { return false };
    let (size, rows) = (usize::from(size_byte) * SIZE_STEP + 1, Vec::from_iter(sections(rows)));
    let mut expected = Vec::new();
    for row in &rows {
        expected.push(read_plainly(row, size, &expected));
    }
    let mut decoder = Decoder::new(size).unwrap();
    for row in (0..rows.len()).chain((0..rows.len()).rev()) {
        assert_eq!(decoder.frame(&|row| rows[row], row), expected[row].as_deref(), "row {row}");
    }

    let Some(frames) = expected.into_iter().collect::<Option<Vec<_>>>() else { return false };
    let mut again = Vec::new();
    for (row, frame) in encode(&frames).iter().zip(&frames) {
        again.push(read_plainly(row, size, &again));
        assert_eq!(again.last().unwrap().as_ref(), Some(frame));
    }
    true
}

fn encode(frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let (mut encoder, mut rows) = (Encoder::new(frames[0].len()).unwrap(), Vec::<Vec<u8>>::new());
    for frame in frames {
        let encoded = encoder.encode(&|row| &rows[row], rows.len(), frame).unwrap();
        rows.push(encoded.to_vec());
    }
    rows
}

/// The frame in `row`, which comes after the frames `before`. `None` stands for a damaged one.
fn read_plainly(row: &[u8], size: usize, before: &[Option<Vec<u8>>]) -> Option<Vec<u8>> {
    let lz4 = |block| lz4_flex::block::decompress(block, size).ok();
    let mut patch = match row {
        _ if row.len() == size => return Some(row.to_vec()),
        [0, block @ ..] => return lz4(block).filter(|frame| frame.len() == size),
        [1, patch @ ..] => patch.to_vec(),
        [2, block @ ..] => lz4(block)?,
        _ => return None,
    }
    .into_iter();
    let reference = match before.len() {
        number if number % 128 == 0 => return None,
        number if number % 8 == 0 => number / 128 * 128,
        number => number - 1,
    };
    let (mut frame, mut at) = (before[reference].clone()?, 0);
    while let Some(low) = patch.next() {
        let header = usize::from(u16::from_le_bytes([low, patch.next()?]));
        at += header / 16;
        for _ in 0..=header % 16 {
            *frame.get_mut(at)? = patch.next()?;
            at += 1;
        }
    }
    Some(frame)
}
