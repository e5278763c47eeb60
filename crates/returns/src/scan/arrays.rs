//! Arrays of one shape and any strides, seen as sheets of time by sequences.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use ndarray::{ArrayRef, Axis, Dimension};

use crate::allocate::stride_rank;
use crate::error::{Result, check_axis, check_shape};
use crate::float::{Float, MAX_LANES, MIN_LANES};

/// The slots of the float arrays: up to four inputs, the discount, and up to two outputs.
pub(super) const DISCOUNT: usize = 4;
pub(super) const OUTPUT: usize = 5;
pub(super) const FLOATS: usize = 7;
/// The slots of the flag arrays.
pub(super) const TERMINATED: usize = 0;
pub(super) const TRUNCATED: usize = 1;
pub(super) const MASK: usize = 2;
pub(super) const FLAGS: usize = 3;

/// The most sequences in a sheet. Each break in a time-major row restarts the prefetcher, which
/// costs more than carries that outgrow the first-level cache.
pub(super) const MAX_SEQUENCES: usize = 4096;

/// One array's first element, and its strides.
#[derive(Clone, Copy)]
struct Operand<'a, T> {
    start: *mut T,
    strides: &'a [isize],
}

/// The arrays of one call.
///
/// Every operand has been checked to have `shape`, and is borrowed for `'a`: the outputs and
/// `totals` uniquely, the others shared.
pub(crate) struct Arrays<'a, F> {
    shape: &'a [usize],
    time: usize,
    floats: [Option<Operand<'a, F>>; FLOATS],
    flags: [Option<Operand<'a, bool>>; FLAGS],
    /// One number a row.
    totals: Option<Operand<'a, f64>>,
}

// SAFETY: threads read the inputs, and write the outputs only through sheets, which do not overlap.
unsafe impl<F: Float> Sync for Arrays<'_, F> {}

impl<'a, F: Float> Arrays<'a, F> {
    /// Starts with the first input, whose shape the others must have.
    pub(crate) fn new<D: Dimension>(first: &'a ArrayRef<F, D>, time: Axis) -> Result<Self> {
        check_axis(time, first.ndim())?;
        let mut floats = [None; FLOATS];
        floats[0] = Some(Operand { start: first.as_ptr().cast_mut(), strides: first.strides() });
        Ok(Self {
            shape: first.shape(),
            time: time.index(),
            floats,
            flags: [None; FLAGS],
            totals: None,
        })
    }

    pub(crate) fn input<D: Dimension>(
        mut self,
        name: &'static str,
        array: &'a ArrayRef<F, D>,
    ) -> Result<Self> {
        *vacancy(&mut self.floats[..DISCOUNT]) = self.operand(name, array)?;
        Ok(self)
    }

    pub(crate) fn discount<D: Dimension>(mut self, array: &'a ArrayRef<F, D>) -> Result<Self> {
        self.floats[DISCOUNT] = self.operand("discount", array)?;
        Ok(self)
    }

    pub(crate) fn terminated<D: Dimension>(mut self, array: &'a ArrayRef<bool, D>) -> Result<Self> {
        self.flags[TERMINATED] = self.operand("terminated", array)?;
        Ok(self)
    }

    pub(crate) fn truncated<D: Dimension>(mut self, array: &'a ArrayRef<bool, D>) -> Result<Self> {
        self.flags[TRUNCATED] = self.operand("truncated", array)?;
        Ok(self)
    }

    pub(crate) fn mask<D: Dimension>(mut self, array: &'a ArrayRef<bool, D>) -> Result<Self> {
        self.flags[MASK] = self.operand("mask", array)?;
        Ok(self)
    }

    pub(crate) fn output<D: Dimension>(
        mut self,
        name: &'static str,
        array: &'a mut ArrayRef<F, D>,
    ) -> Result<Self> {
        check_shape(name, self.shape, array.shape())?;
        let operand = Operand { start: array.as_mut_ptr(), strides: array.strides() };
        *vacancy(&mut self.floats[OUTPUT..]) = Some(operand);
        Ok(self)
    }

    /// Adds the array that gets each row's total, which is zero for a row with no steps.
    pub(crate) fn totals(
        mut self,
        name: &'static str,
        array: &'a mut ArrayRef<f64, ndarray::Ix1>,
    ) -> Result<Self> {
        check_shape(name, &[self.rows()], array.shape())?;
        self.totals = Some(Operand { start: array.as_mut_ptr(), strides: array.strides() });
        Ok(self)
    }

    fn operand<T, D: Dimension>(
        &self,
        name: &'static str,
        array: &'a ArrayRef<T, D>,
    ) -> Result<Option<Operand<'a, T>>> {
        check_shape(name, self.shape, array.shape())?;
        Ok(Some(Operand { start: array.as_ptr().cast_mut(), strides: array.strides() }))
    }

    /// The number of sequences.
    pub(crate) fn rows(&self) -> usize {
        self.row_axes(0..self.shape.len()).map(|axis| self.shape[axis]).product()
    }

    pub(super) fn has_discount(&self) -> bool {
        self.floats[DISCOUNT].is_some()
    }

    fn row_axes(&self, axes: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        axes.filter(|&axis| axis != self.time && self.shape[axis] != 1)
    }

    fn all_strides(&self) -> impl Iterator<Item = &'a [isize]> {
        let floats = self.floats.iter().flatten().map(|operand| operand.strides);
        floats.chain(self.flags.iter().flatten().map(|operand| operand.strides))
    }

    /// The run of axes that a sheet's sequences lie on: the one with the smallest stride, and those
    /// before it that continue it in every array.
    fn plan(&self) -> Plan {
        let strides = self.all_strides().next().expect("there is a first input");
        let span = |axis: usize| stride_rank(strides[axis]);
        let Some(inner) = self.row_axes(0..self.shape.len()).rev().min_by_key(|&axis| span(axis))
        else {
            return Plan { axes: 0..0, sequences: 1, along_time: true };
        };
        let (mut axes, mut sequences) = (inner..inner + 1, self.shape[inner]);
        for axis in self.row_axes(0..inner).rev() {
            let continues =
                |of: &[isize]| of[inner].checked_mul(sequences as isize) == Some(of[axis]);
            if !self.all_strides().all(continues) {
                break;
            }
            axes.start = axis;
            sequences *= self.shape[axis];
        }
        let time_is_closer = self.shape[self.time] > 1 && span(self.time) < span(inner);
        Plan { axes, sequences, along_time: time_is_closer || sequences < MIN_LANES }
    }

    /// Calls `work` on sheets that hold every sequence once.
    ///
    /// Sheets start at multiples of [`MAX_LANES`] sequences, so no result depends on their sizes.
    pub(crate) fn for_each_sheet(self, work: &(dyn Fn(Sheet<'_, F>) + Sync)) {
        let rows = self.rows();
        if rows == 0 || (self.shape[self.time] == 0 && self.totals.is_none()) {
            return;
        }
        let plan = self.plan();
        let planes = rows / plan.sequences;
        let threads = threads(rows * self.shape[self.time]);
        let share = plan.sequences.div_ceil(threads.div_ceil(planes));
        let size = if plan.along_time {
            share.min(64)
        } else {
            share.next_multiple_of(MAX_LANES).min(MAX_SEQUENCES)
        };
        let per_plane = plan.sequences.div_ceil(size);
        let run = |index: usize| {
            let first = index % per_plane * size;
            work(self.sheet(&plan, index / per_plane, first..plan.sequences.min(first + size)));
        };
        #[cfg(feature = "parallel")]
        if threads > 1 {
            use rayon::prelude::*;
            return (0..planes * per_plane).into_par_iter().for_each(run);
        }
        (0..planes * per_plane).for_each(run);
    }

    fn sheet(&self, plan: &Plan, plane: usize, sequences: Range<usize>) -> Sheet<'a, F> {
        // The offset of the sheet's first sequence and the step to the next, given axes' strides.
        let locate = |stride: &dyn Fn(usize) -> isize| {
            let step = plan.axes.clone().next_back().map_or(0, stride);
            let (mut offset, mut rest) = (sequences.start as isize * step, plane);
            for axis in self.row_axes(0..self.shape.len()).rev() {
                if !plan.axes.contains(&axis) {
                    offset += (rest % self.shape[axis]) as isize * stride(axis);
                    rest /= self.shape[axis];
                }
            }
            (offset, step)
        };
        fn grid<T>(of: Operand<'_, T>, time: usize, (offset, step): (isize, isize)) -> Grid<T> {
            Grid { start: of.start.wrapping_offset(offset), time: of.strides[time], sequence: step }
        }
        let rows_after = |axis: usize| {
            let later = self.row_axes(axis + 1..self.shape.len());
            later.map(|axis| self.shape[axis] as isize).product()
        };
        let (first_row, row_step) = locate(&rows_after);
        Sheet {
            steps: self.shape[self.time],
            sequences: sequences.len(),
            along_time: plan.along_time,
            floats: self
                .floats
                .map(|slot| slot.map(|of| grid(of, self.time, locate(&|axis| of.strides[axis])))),
            flags: self
                .flags
                .map(|slot| slot.map(|of| grid(of, self.time, locate(&|axis| of.strides[axis])))),
            first_row: first_row as usize,
            row_step: row_step as usize,
            totals: self.totals.map(|of| (of.start, of.strides[0])),
            borrow: PhantomData,
        }
    }
}

fn vacancy<T>(slots: &mut [Option<T>]) -> &mut Option<T> {
    slots.iter_mut().find(|slot| slot.is_none()).expect("no estimator has that many arrays")
}

/// How many threads an input of this many steps is worth.
fn threads(steps: usize) -> usize {
    const STEPS_PER_THREAD: usize = 1 << 17;
    match steps / STEPS_PER_THREAD {
        #[cfg(feature = "parallel")]
        worth @ 2.. => worth.min(rayon::current_num_threads()),
        _ => 1,
    }
}

struct Plan {
    axes: Range<usize>,
    sequences: usize,
    along_time: bool,
}

/// One array's part of a sheet.
#[derive(Clone, Copy)]
pub(super) struct Grid<T> {
    start: *mut T,
    pub(super) time: isize,
    pub(super) sequence: isize,
}

impl<T> Grid<T> {
    #[inline]
    pub(super) fn at(self, step: usize, sequence: usize) -> *mut T {
        self.start.wrapping_offset(step as isize * self.time + sequence as isize * self.sequence)
    }
}

/// All the steps of some sequences.
///
/// Every grid is valid for `steps` by `sequences` elements, and no other sheet has its outputs.
pub(crate) struct Sheet<'a, F> {
    steps: usize,
    sequences: usize,
    along_time: bool,
    floats: [Option<Grid<F>>; FLOATS],
    flags: [Option<Grid<bool>>; FLAGS],
    first_row: usize,
    row_step: usize,
    totals: Option<(*mut f64, isize)>,
    borrow: PhantomData<&'a mut F>,
}

impl<F: Float> Sheet<'_, F> {
    pub(crate) fn steps(&self) -> usize {
        self.steps
    }

    pub(crate) fn sequences(&self) -> usize {
        self.sequences
    }

    /// Whether to go through one sequence at a time, rather than one step of all at a time.
    pub(crate) fn along_time(&self) -> bool {
        self.along_time
    }

    pub(super) fn floats(&self) -> &[Option<Grid<F>>; FLOATS] {
        &self.floats
    }

    pub(super) fn flags(&self) -> &[Option<Grid<bool>>; FLAGS] {
        &self.flags
    }

    /// A sequence's index among all of them, in row-major order.
    pub(super) fn row(&self, sequence: usize) -> usize {
        self.first_row + sequence * self.row_step
    }

    pub(super) fn set_totals(&mut self, totals: &[f64]) {
        let Some((start, stride)) = self.totals else { return };
        for (sequence, &total) in totals[..self.sequences].iter().enumerate() {
            // SAFETY: `totals` has an element for each row, and this row is this sheet's alone.
            unsafe { start.offset(self.row(sequence) as isize * stride).write(total) };
        }
    }

    #[inline]
    fn get<T: Copy>(&self, grid: Option<Grid<T>>, step: usize, sequence: usize) -> Option<T> {
        assert!(step < self.steps && sequence < self.sequences);
        // SAFETY: the grid is this sheet's, and the position lies inside it.
        grid.map(|grid| unsafe { grid.at(step, sequence).read() })
    }

    #[inline]
    pub(crate) fn input(&self, slot: usize, step: usize, sequence: usize) -> f64 {
        self.get(self.floats[slot], step, sequence).expect("the slot is filled").into()
    }

    /// A step's discount, which is zero if it terminates, and whether it ends its episode.
    #[inline]
    pub(crate) fn ending(&self, step: usize, sequence: usize) -> (f64, bool) {
        let flag = |slot: usize| self.get(self.flags[slot], step, sequence) == Some(true);
        let discount = self.get(self.floats[DISCOUNT], step, sequence);
        let discount = discount.map_or(f64::from(!flag(TERMINATED)), Into::into);
        (discount, (discount == 0.0) | flag(TRUNCATED) | (step + 1 == self.steps))
    }

    /// An element of the first output.
    #[inline]
    pub(crate) fn output(&mut self, step: usize, sequence: usize) -> &mut F {
        assert!(step < self.steps && sequence < self.sequences);
        let grid = self.floats[OUTPUT].expect("there is an output");
        // SAFETY: the position lies inside the sheet, whose outputs are borrowed uniquely.
        unsafe { &mut *grid.at(step, sequence) }
    }
}
