use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stepwell_streams::Rng;

use super::delta::{self, Decoder, Encoder};
use super::patch;

/// Frames in which, from one to the next, nothing, a few spots, a flat area or everything changes.
fn film(size: usize, count: usize, rng: &mut Rng) -> Vec<Vec<u8>> {
    let mut frame = vec![0; size];
    let mut below = |bound: usize| rng.below(bound as u64) as usize;
    let next = |_| {
        let (changes, longest, is_flat) = match below(12) {
            0 => (0, 1, false),
            1 => (4, size, false),
            2 | 3 => (4, size, true),
            _ => (below(6), 40, false),
        };
        for _ in 0..changes {
            let (start, colour) = (below(size).saturating_sub(below(longest)), below(256));
            for byte in frame[start..].iter_mut().take(1 + below(longest)) {
                *byte = if is_flat { colour } else { below(256) } as u8;
            }
        }
        frame.clone()
    };
    (0..count).map(next).collect()
}

/// Encodes `frames` as the rows from `first` on, in the place of any that `rows` has there.
fn encode(encoder: &mut Encoder, rows: &mut Vec<Vec<u8>>, first: usize, frames: &[Vec<u8>]) {
    rows.truncate(first);
    for frame in frames {
        let encoded = encoder.encode(&|row| &rows[row], rows.len(), frame).unwrap();
        rows.push(encoded.to_vec());
    }
}

fn encoded(frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let mut rows = Vec::new();
    encode(&mut Encoder::new(frames[0].len()).unwrap(), &mut rows, 0, frames);
    rows
}

fn any_size() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 1..100usize, 8 => 100..1500usize, 1 => 4000..10_000usize]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frames_come_back_in_any_order(size in any_size(), count in 1..300usize, seed: u64) {
        let rng = &mut Rng::new(seed, 0);
        let frames = film(size, count, rng);
        let (rows, mut decoder) = (encoded(&frames), Decoder::new(size).unwrap());
        prop_assert!(rows.iter().all(|row| row.len() <= size));
        let starts = (0..20).map(|_| rng.below(count as u64) as usize);
        for run in starts.map(|start| start..count.min(start + 5)).chain(Some(0..count)) {
            let needed: [Range<usize>; 2] = delta::needed_for(run.clone());
            let stored = |row| {
                assert!(needed.iter().any(|rows| rows.contains(&row)), "{row} for {run:?}");
                &rows[row][..]
            };
            for row in run.clone() {
                prop_assert!(decoder.frame(&stored, row) == Some(&frames[row]), "row {}", row);
            }
        }
    }

    #[test]
    fn rows_do_not_depend_on_what_the_encoder_did_before(
        size in 1..600usize,
        kept in prop_oneof![1..140usize, 120..130usize],
        taken_back in 0..12usize,
        seed: u64,
    ) {
        let rng = &mut Rng::new(seed, 0);
        let frames = film(size, kept + 20, rng);
        let (mut encoder, mut rows) = (Encoder::new(size).unwrap(), Vec::new());
        encode(&mut encoder, &mut rows, 0, &frames[..kept]);
        encode(&mut encoder, &mut rows, kept, &film(size, taken_back, rng));
        for mut encoder in [encoder, Encoder::new(size).unwrap()] {
            encode(&mut encoder, &mut rows, kept, &frames[kept..]);
            prop_assert!(rows == encoded(&frames));
        }
    }
}

#[test]
fn rows_are_as_the_format_says() {
    let mut frames = vec![vec![0; 5000]; 9];
    frames[1][2..4].copy_from_slice(b"bc");
    frames[1][4900] = b'd';
    frames[2] = frames[1].clone();
    frames[3][..1000].fill(7);
    let rows = encoded(&frames);
    assert_eq!(lz4_flex::block::decompress(&rows[0][1..], 5000).unwrap(), frames[0]);
    // Skip 2 and write 2; skip 4,095 and write a byte as it was; skip 800 and write 1.
    assert_eq!(rows[1], [1, 0x21, 0, b'b', b'c', 0xF0, 0xFF, 0, 0, 0x32, b'd']);
    assert_eq!((rows[0][0], &rows[2][..], &rows[8][..]), (0, &[1][..], &[1][..]));
}

#[test]
fn a_long_patch_is_compressed_and_noise_is_kept_as_it_is() {
    let mut rng = Rng::new(3, 0);
    let mut noise = || Vec::from_iter((0..100_000).map(|_| rng.u64() as u8));
    let mut frames = vec![noise(); 2];
    frames[1][70_000..].fill(7);
    frames.push(noise());
    let rows = encoded(&frames);
    assert!(rows[0] == frames[0] && rows[2] == frames[2]);
    assert!(rows[1][0] == 2 && rows[1].len() < 1000);
    assert!(Decoder::new(100_000).unwrap().frame(&|row| &rows[row], 1) == Some(&frames[1]));
}

#[test]
fn a_patch_that_is_cut_short_or_reaches_past_the_frame_is_refused() {
    for size in [4, 40] {
        let header = |skip: u16, length: u16| (skip << 4 | (length - 1)).to_le_bytes().to_vec();
        let apply = |parts: &[&[u8]]| patch::apply(&parts.concat(), &mut vec![0; size.into()]);
        assert_eq!(apply(&[&header(size - 2, 2), b"ab"]), Some(()));
        assert_eq!(apply(&[&header(size - 1, 2), b"ab"]), None);
        assert_eq!(apply(&[&header(size + 1, 1), b"a"]), None);
        assert_eq!(apply(&[&header(0, 2), b"a"]), None);
        assert_eq!(apply(&[&header(0, 1), b"a", &[0]]), None);
    }
}

#[test]
fn a_damaged_row_is_refused_and_does_not_spoil_the_others() {
    let (frame, mut decoder) = ([5; 20], Decoder::new(20).unwrap());
    for damaged in [&[][..], &[3], &[0], &[2, 0xF0], &[1, 0, 0, 9, 0xF0, 0xFF, 9], &[0; 21]] {
        let rows = [&frame[..], &[1], damaged, &[1]];
        decoder.forget();
        assert_eq!(decoder.frame(&|row| rows[row], 3), None, "{damaged:?}");
        assert_eq!(decoder.frame(&|row| rows[row], 1), Some(&frame[..]));
    }
    decoder.forget();
    assert_eq!(decoder.frame(&|_| &[1], 0), None, "a key frame has no reference");
}
