//! Rectangles of a sheet as lines of whole vectors, which is all that the kernels see.
//!
//! An array that is not contiguous along the lines, or a rectangle that is not a whole number of
//! vectors wide, goes through a padded copy on the stack.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use super::arrays::{
    DISCOUNT, FLAGS, FLOATS, Grid, MASK, MAX_SEQUENCES, OUTPUT, Sheet, TERMINATED, TRUNCATED,
};
use super::estimator::Kind;
use super::line::Line;
use crate::float::{Element, Float, MIN_LANES, Vector};

/// The most elements of a tile that needs a copy, padding included.
pub(super) const STAGE: usize = 512;

/// One array's part of a tile.
#[derive(Clone, Copy)]
struct Lines<T> {
    start: *mut T,
    pitch: isize,
}

/// Every array is valid for `lines` lines of `width` elements, and the outputs are unshared.
pub(super) struct Tile<'a, F> {
    lines: usize,
    width: usize,
    along_time: bool,
    opening: Option<usize>,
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
    let padded = width.next_multiple_of(MIN_LANES);
    let lead = if along_time && !backward { padded - width } else { 0 };
    let corner = (steps.start, sequences.start);
    let frame = Frame { corner, along_time, lines, width, padded, lead };
    let opens = if backward { steps.end == sheet.steps() } else { steps.start == 0 };
    let opening = opens.then_some(if along_time { padded - width } else { 0 });

    let mut float_stage = [const { [const { MaybeUninit::uninit() }; STAGE] }; FLOATS];
    let mut flag_stage = [const { [const { MaybeUninit::uninit() }; STAGE] }; FLAGS];
    let (floats, flags) = ([None; FLOATS], [None; FLAGS]);
    let mut tile =
        Tile { lines, width: padded, along_time, opening, floats, flags, borrow: PhantomData };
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

impl<F: Element> Tile<'_, F> {
    pub(super) fn lines(&self) -> usize {
        self.lines
    }

    /// The elements in a line, which are a multiple of [`MIN_LANES`].
    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn along_time(&self) -> bool {
        self.along_time
    }

    /// If the tile holds the step at which the scan starts, the steps of padding before that.
    pub(super) fn opening(&self) -> Option<usize> {
        self.opening
    }

    /// The arrays that an estimator of `kind` works on, for one line.
    #[inline(always)]
    pub(super) fn line<V, const I: usize, const O: usize, const DISCOUNTED: bool>(
        &mut self,
        simd: V::Token,
        kind: Kind,
        line: usize,
    ) -> Line<'_, V, I, O, DISCOUNTED>
    where
        V: Vector<Element = F>,
    {
        const { assert!(I <= DISCOUNT) };
        const { assert!(size_of::<V::Array>() == V::LEN * size_of::<F>()) };
        const { assert!(size_of::<V::Bools>() == V::LEN) };
        assert!(line < self.lines);
        let (floats, flags, len) = (&self.floats, &self.flags, self.width / V::LEN);
        let has_episodes = kind == Kind::Episodes;
        // SAFETY: the line is inside the tile, and both kinds of array are one element a lane.
        // Outputs overlap nothing, and `self` stays borrowed.
        unsafe {
            let float = |slot: usize| slice::from_raw_parts(start(floats[slot], line).cast(), len);
            let flag = |slot: usize| slice::from_raw_parts(start(flags[slot], line).cast(), len);
            let output =
                |i: usize| slice::from_raw_parts_mut(start(floats[OUTPUT + i], line).cast(), len);
            Line {
                simd,
                kind,
                inputs: std::array::from_fn(float),
                discount: if DISCOUNTED { float(DISCOUNT) } else { &[] },
                terminated: if has_episodes && !DISCOUNTED { flag(TERMINATED) } else { &[] },
                truncated: if has_episodes { flag(TRUNCATED) } else { &[] },
                mask: if kind == Kind::Masked { flag(MASK) } else { &[] },
                outputs: std::array::from_fn(output),
            }
        }
    }

    /// One line of the first input and of the first output.
    #[inline(always)]
    pub(super) fn plain_line(&mut self, line: usize) -> (&[F], &mut [F]) {
        assert!(line < self.lines);
        let (x, y) = (start(self.floats[0], line), start(self.floats[OUTPUT], line));
        // SAFETY: the line is inside the tile. The output overlaps nothing, and `self` stays borrowed.
        unsafe { (slice::from_raw_parts(x, self.width), slice::from_raw_parts_mut(y, self.width)) }
    }
}

#[inline(always)]
fn start<T>(lines: Option<Lines<T>>, line: usize) -> *mut T {
    let Lines { start, pitch } = lines.expect("the estimator's arrays were given");
    start.wrapping_offset(line as isize * pitch)
}

/// Room on the stack for a number for each sequence of a sheet, from the start of a cache line.
#[repr(align(64))]
pub(super) struct PerSequence([MaybeUninit<f64>; MAX_SEQUENCES]);

impl PerSequence {
    pub(super) const fn uninit() -> Self {
        Self([const { MaybeUninit::uninit() }; MAX_SEQUENCES])
    }

    /// The first `len`, zeroed. The rest costs nothing, which a small call needs.
    pub(super) fn zeros(&mut self, len: usize) -> &mut [f64] {
        let numbers = &mut self.0[..len];
        numbers.fill(MaybeUninit::new(0.0));
        // SAFETY: every element has just been written.
        unsafe { numbers.assume_init_mut() }
    }
}
