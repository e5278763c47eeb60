//! Rectangles of a sheet as lines of whole vectors, which is all that the kernels see.
//!
//! An array that is not contiguous along the lines, or a rectangle that is not a whole number of
//! vectors wide, goes through a padded copy on the stack.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use fearless_simd::prelude::*;

use super::arrays::{DISCOUNT, FLAGS, FLOATS, Grid, MASK, OUTPUT, Sheet, TERMINATED, TRUNCATED};
use super::{Ends, Estimator, Scan};
use crate::float::{Float, LANES, Mask, Vector, splat};

/// The most elements of a tile that needs a copy, padding included.
pub(super) const STAGE: usize = 512;

/// One array's part of a tile.
#[derive(Clone, Copy)]
struct Lines<T> {
    start: *mut T,
    pitch: isize,
}

/// Every array is valid for `lines` lines of `vectors` vectors, and the outputs are unshared.
pub(super) struct Tile<'a, F> {
    lines: usize,
    vectors: usize,
    along_time: bool,
    /// The lanes, a byte each, that hold the step at which the scan starts: of each line's first
    /// vector along time, else of the first line's every vector.
    pub(super) opening: u64,
    floats: [Option<Lines<F>>; FLOATS],
    flags: [Option<Lines<bool>>; FLAGS],
    borrow: PhantomData<&'a mut F>,
}

/// Whether a tile of whole vectors needs no copy, and so may have any size.
pub(super) fn is_contiguous<F: Float>(sheet: &Sheet<'_, F>) -> bool {
    let (floats, flags) = (sheet.floats(), sheet.flags());
    floats.iter().flatten().all(|&grid| strides(grid, sheet.along_time()).1 == 1)
        && flags.iter().flatten().all(|&grid| strides(grid, sheet.along_time()).1 == 1)
}

/// The stride from line to line, and the stride inside a line.
fn strides<T>(grid: Grid<T>, along_time: bool) -> (isize, isize) {
    if along_time { (grid.sequence, grid.time) } else { (grid.time, grid.sequence) }
}

/// Calls `work` on a rectangle of `sheet`. Padding in time comes where the scan starts.
pub(super) fn with_tile<F: Float>(
    sheet: &mut Sheet<'_, F>,
    steps: Range<usize>,
    sequences: Range<usize>,
    backward: bool,
    work: impl FnOnce(Tile<'_, F>),
) {
    assert!(steps.end <= sheet.steps() && sequences.end <= sheet.sequences());
    let along_time = sheet.along_time();
    let (lines, width) =
        if along_time { (sequences.len(), steps.len()) } else { (steps.len(), sequences.len()) };
    let padded = width.next_multiple_of(LANES);
    let lead = if along_time && !backward { padded - width } else { 0 };
    let corner = (steps.start, sequences.start);
    let frame = Frame { corner, along_time, lines, width, padded, lead };
    let opens = if backward { steps.end == sheet.steps() } else { steps.start == 0 };
    let opening = match (opens, along_time, backward) {
        (false, ..) => 0,
        (true, false, _) => u64::from_le_bytes([1; LANES]),
        (true, true, false) => 1 << (8 * lead),
        (true, true, true) => 1 << (8 * ((width + LANES - 1) % LANES)),
    };

    let mut float_stage = [const { [const { MaybeUninit::uninit() }; STAGE] }; FLOATS];
    let mut flag_stage = [const { [const { MaybeUninit::uninit() }; STAGE] }; FLAGS];
    let (floats, flags) = ([None; FLOATS], [None; FLAGS]);
    let vectors = padded / LANES;
    let mut tile = Tile { lines, vectors, along_time, opening, floats, flags, borrow: PhantomData };
    let (floats, flags) = (sheet.floats(), sheet.flags());
    for (slot, stage) in float_stage.iter_mut().enumerate() {
        // SAFETY: the frame lies inside the sheet, as asserted.
        tile.floats[slot] =
            floats[slot].map(|grid| unsafe { frame.enter(grid, stage, slot < OUTPUT) });
    }
    for (slot, stage) in flag_stage.iter_mut().enumerate() {
        // SAFETY: as above.
        tile.flags[slot] = flags[slot].map(|grid| unsafe { frame.enter(grid, stage, true) });
    }
    let written = tile.floats;
    work(tile);
    for slot in OUTPUT..FLOATS {
        if let (Some(grid), Some(lines)) = (floats[slot], written[slot]) {
            // SAFETY: as above; the grid is an output's, and the stage is still alive.
            unsafe { frame.leave(grid, lines) };
        }
    }
}

/// Where a tile lies in its sheet, and in a copy.
struct Frame {
    corner: (usize, usize),
    along_time: bool,
    lines: usize,
    width: usize,
    padded: usize,
    /// The padding before each line of a copy.
    lead: usize,
}

impl Frame {
    fn is_direct<T>(&self, grid: Grid<T>) -> bool {
        self.width == self.padded && strides(grid, self.along_time).1 == 1
    }

    /// Calls `visit` with each element's address in the sheet and its index in a copy.
    #[inline]
    fn for_each<T: Copy>(&self, grid: Grid<T>, mut visit: impl FnMut(*mut T, usize)) {
        let corner = grid.at(self.corner.0, self.corner.1);
        let (pitch, stride) = strides(grid, self.along_time);
        let mut visit = |line: usize, i: usize| {
            let element = corner.wrapping_offset(line as isize * pitch + i as isize * stride);
            visit(element, line * self.padded + self.lead + i);
        };
        // The longer loop goes inside.
        if self.width >= self.lines {
            (0..self.lines).for_each(|line| (0..self.width).for_each(|i| visit(line, i)));
        } else {
            (0..self.width).for_each(|i| (0..self.lines).for_each(|line| visit(line, i)));
        }
    }

    /// # Safety
    ///
    /// `grid` must be valid throughout the frame.
    unsafe fn enter<T: Copy + Default>(
        &self,
        grid: Grid<T>,
        stage: &mut [MaybeUninit<T>; STAGE],
        is_input: bool,
    ) -> Lines<T> {
        if self.is_direct(grid) {
            let start = grid.at(self.corner.0, self.corner.1);
            return Lines { start, pitch: strides(grid, self.along_time).0 };
        }
        let stage = &mut stage[..self.lines * self.padded];
        stage.fill(MaybeUninit::new(T::default()));
        let start = stage.as_mut_ptr().cast::<T>();
        if is_input {
            // SAFETY: the caller vouches for the element, and the index is below `stage.len()`.
            self.for_each(grid, |element, index| unsafe { start.add(index).write(element.read()) });
        }
        Lines { start, pitch: self.padded as isize }
    }

    /// # Safety
    ///
    /// `grid` must be writable throughout the frame, and `lines` be what `enter` gave for it.
    unsafe fn leave<T: Copy>(&self, grid: Grid<T>, lines: Lines<T>) {
        if !self.is_direct(grid) {
            // SAFETY: the caller vouches for both sides.
            self.for_each(grid, |element, i| unsafe { element.write(lines.start.add(i).read()) });
        }
    }
}

impl<F: Float> Tile<'_, F> {
    pub(super) fn lines(&self) -> usize {
        self.lines
    }

    pub(super) fn vectors(&self) -> usize {
        self.vectors
    }

    pub(super) fn along_time(&self) -> bool {
        self.along_time
    }

    /// The arrays that `E` works on, for one line.
    #[inline(always)]
    pub(super) fn line<E, const I: usize, const O: usize, const DISCOUNTED: bool>(
        &mut self,
        line: usize,
    ) -> Line<'_, F, I, O, DISCOUNTED>
    where
        E: Estimator<F, I, O>,
    {
        #[inline(always)]
        fn start<T>(lines: Option<Lines<T>>, line: usize) -> *mut [T; LANES] {
            let Lines { start, pitch } = lines.expect("the estimator's arrays were given");
            start.wrapping_offset(line as isize * pitch).cast()
        }
        const { assert!(I <= DISCOUNT) };
        assert!(line < self.lines);
        let (floats, flags, len) = (&self.floats, &self.flags, self.vectors);
        // SAFETY: the line is inside the tile. Outputs overlap nothing, and `self` stays borrowed.
        unsafe {
            let float = |slot: usize| slice::from_raw_parts(start(floats[slot], line), len);
            let flag = |slot: usize| slice::from_raw_parts(start(flags[slot], line), len);
            let output = |i| slice::from_raw_parts_mut(start(floats[OUTPUT + i], line), len);
            Line {
                inputs: std::array::from_fn(float),
                discount: if DISCOUNTED { float(DISCOUNT) } else { &[] },
                terminated: if E::EPISODES && !DISCOUNTED { flag(TERMINATED) } else { &[] },
                truncated: if E::EPISODES { flag(TRUNCATED) } else { &[] },
                mask: if E::MASKED { flag(MASK) } else { &[] },
                outputs: std::array::from_fn(output),
            }
        }
    }
}

pub(super) struct Line<'a, F, const I: usize, const O: usize, const DISCOUNTED: bool> {
    inputs: [&'a [[F; LANES]]; I],
    discount: &'a [[F; LANES]],
    terminated: &'a [[bool; LANES]],
    truncated: &'a [[bool; LANES]],
    mask: &'a [[bool; LANES]],
    outputs: [&'a mut [[F; LANES]]; O],
}

impl<'a, F: Float, const I: usize, const O: usize, const DISCOUNTED: bool>
    Line<'a, F, I, O, DISCOUNTED>
{
    /// The first input and the first output.
    #[inline(always)]
    pub(super) fn into_firsts(self) -> (&'a [[F; LANES]], &'a mut [[F; LANES]]) {
        (self.inputs[0], self.outputs.into_iter().next().expect("there is an output"))
    }

    #[inline(always)]
    pub(super) fn vectors(&self) -> usize {
        self.outputs[0].len()
    }

    /// Loads the vectors at `index`, puts them through `estimator`, and stores what comes out.
    #[inline(always)]
    pub(super) fn apply<S: Simd, E: Estimator<F, I, O>>(
        &mut self,
        index: usize,
        opening: u64,
        simd: S,
        estimator: E,
        scan: &mut impl Scan<F, S>,
    ) {
        let zero = splat::<F, S>(simd, 0.0);
        let mut inputs = [zero; I];
        for (input, line) in inputs.iter_mut().zip(self.inputs) {
            *input = Vector::<F, S>::load_array(simd, line[index]);
        }
        let terminated =
            if E::EPISODES && !DISCOUNTED { bytes(&self.terminated[index]) } else { 0 };
        let truncated = if E::EPISODES { bytes(&self.truncated[index]) } else { 0 };
        let flagged = opening | terminated | truncated;
        let mask = if E::MASKED { Some(F::mask(simd, bytes(&self.mask[index]))) } else { None };
        let mut ends = Ends { terminated: None, end: None, discount: None, mask };
        let mut stopped = Mask::<F, S>::splat(simd, false);
        if DISCOUNTED {
            let discount = Vector::<F, S>::load_array(simd, self.discount[index]);
            (stopped, ends.discount) = (discount.simd_eq(zero), Some(discount));
        }
        let has_end = flagged != 0 || (DISCOUNTED && stopped.any_true());
        let outputs = if has_end && (E::EPISODES || E::ACCUMULATES) {
            ends.terminated = Some(stopped | F::mask(simd, terminated));
            ends.end = Some(stopped | F::mask(simd, flagged));
            estimator.apply(inputs, ends, scan)
        } else {
            estimator.apply(inputs, ends, scan)
        };
        for (line, output) in self.outputs.iter_mut().zip(outputs) {
            line[index] = output.to_array();
        }
    }
}

/// Eight flags as one word, with the first in its lowest byte.
#[inline(always)]
fn bytes(flags: &[bool; LANES]) -> u64 {
    // SAFETY: a `bool` is one initialized byte.
    u64::from_le(unsafe { flags.as_ptr().cast::<u64>().read_unaligned() })
}

/// The first `len` of `buffer`, filled. The rest costs nothing, which a small call needs.
pub(super) fn filled(buffer: &mut [MaybeUninit<f64>], len: usize, value: f64) -> &mut [f64] {
    let buffer = &mut buffer[..len];
    buffer.fill(MaybeUninit::new(value));
    // SAFETY: every element has just been written.
    unsafe { buffer.assume_init_mut() }
}
