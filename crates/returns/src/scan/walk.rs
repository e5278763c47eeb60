//! Cutting sheets into tiles, in the order of the scan.

use std::ops::Range;

use super::arrays::{Arrays, Sheet};
use super::order::{chunks, take};
use super::tile::{PerSequence, STAGE, Tile, is_contiguous, with_tile};
use crate::float::{Float, MIN_LANES};
use crate::gamma::{Gamma, Rates};

/// What each of a tile's sequences brings along from the tiles before.
pub(super) struct State<'a> {
    pub(super) carries: &'a mut [f64],
    pub(super) decays: &'a [f64],
    pub(super) totals: &'a mut [f64],
}

type Kernel<'a, F> = &'a (dyn Fn(Tile<'_, F>, State<'_>) + Sync);

/// Calls `kernel` on tiles that hold every step once. Its widest vector has `lanes` lanes.
pub(super) fn walk<F: Float>(
    arrays: Arrays<'_, F>,
    decay: Gamma<'_>,
    backward: bool,
    lanes: usize,
    kernel: Kernel<'_, F>,
) {
    arrays.for_each_sheet(&|mut sheet| {
        let mut buffers = [const { PerSequence::uninit() }; 3];
        let len = sheet.sequences().next_multiple_of(MIN_LANES);
        let [carries, decays, totals] = buffers.each_mut().map(|buffer| buffer.zeros(len));
        match decay.0 {
            Rates::Shared(decay) => decays.fill(decay),
            Rates::PerRow(of_row) => {
                (0..sheet.sequences()).for_each(|i| decays[i] = of_row[sheet.row(i)]);
            }
        }
        for strip in strips(&sheet, backward, lanes) {
            for sequences in chunks(strip.sequences, strip.tile_sequences, false) {
                for steps in chunks(strip.steps.clone(), strip.tile_steps, backward) {
                    let state = State {
                        carries: &mut carries[sequences.start..],
                        decays: &decays[sequences.start..],
                        totals: &mut totals[sequences.start..],
                    };
                    let sequences = sequences.clone();
                    with_tile(&mut sheet, steps, sequences, backward, |tile| kernel(tile, state));
                }
            }
        }
        sheet.set_totals(totals);
    });
}

/// A rectangle of a sheet, and the size of the tiles that cover it.
struct Strip {
    steps: Range<usize>,
    sequences: Range<usize>,
    tile_steps: usize,
    tile_sequences: usize,
}

/// The shortest lines that repay a strip of their own for one vector of eight.
const LONG_LINE: usize = 64;

/// Three strips, any of which may be empty: what is too narrow for any vector; one vector of eight,
/// if that leaves the rest a multiple of `lanes`; and the rest.
///
/// No sequence's `tile_steps` depends on the number of sequences, which the thread count sets.
fn strips<F: Float>(sheet: &Sheet<'_, F>, backward: bool, lanes: usize) -> [Strip; 3] {
    let along_time = sheet.along_time();
    let mut rest = 0..if along_time { sheet.steps() } else { sheet.sequences() };
    // Steps go in the scan's order. Sequences are taken from the end, so that the rest's carries
    // start on a cache line.
    let from_end = backward || !along_time;
    let odd = rest.len() % MIN_LANES;
    let odd = take(&mut rest, odd, from_end);
    let eight = if rest.len() >= LONG_LINE { rest.len() % lanes } else { 0 };
    let eight = take(&mut rest, eight, from_end);

    [odd, eight, rest].map(|range| {
        let is_odd = !range.len().is_multiple_of(MIN_LANES);
        let (lines, width) = match (is_odd, is_contiguous(sheet), along_time) {
            (true, ..) => (STAGE / MIN_LANES, MIN_LANES),
            (false, true, _) => (usize::MAX, usize::MAX),
            (false, false, false) => (MIN_LANES, STAGE / MIN_LANES),
            (false, false, true) => {
                let width = range.len().clamp(MIN_LANES, STAGE);
                (STAGE / width, width)
            }
        };
        if along_time {
            let sequences = 0..sheet.sequences();
            Strip { steps: range, sequences, tile_steps: width, tile_sequences: lines }
        } else {
            let steps = 0..sheet.steps();
            Strip { steps, sequences: range, tile_steps: lines, tile_sequences: width }
        }
    })
}
