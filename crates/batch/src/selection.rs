//! An index resolved against one tensor's layout: which runs of elements it selects.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::index::{Part, position};
use crate::layout::{Dims, Layout, Offsets, Strides, contiguous_tail, dims};
use crate::{Error, Index, Result, fallible};

/// A strided grid, with one more axis if the index has lists or masks.
pub(crate) struct Selection<'a> {
    /// The position of the grid's first point in the buffer.
    pub(crate) origin: usize,
    pub(crate) shape: Dims,
    pub(crate) strides: Strides,
    picks: Option<Picks<'a>>,
}

/// The axis that the lists make: entry `i` lies `positions[i] * stride` from the grid.
struct Picks<'a> {
    /// How many axes of the grid come before this one.
    axis: usize,
    positions: Cow<'a, [usize]>,
    stride: isize,
}

/// Takes the selected elements in row-major order, as runs of `run` from each of `starts`.
pub(crate) trait Visitor {
    fn visit(&mut self, run: usize, starts: impl ExactSizeIterator<Item = usize>);
}

impl<'a> Selection<'a> {
    pub(crate) fn new(layout: &Layout, index: &'a Index<'_>) -> Result<Self> {
        let (parts, shape, strides) = (&index.0, layout.shape(), layout.strides());
        if parts.len() > shape.len() {
            return Err(Error::axis(shape.len(), shape));
        }
        let mut grid = Self {
            origin: layout.origin(),
            shape: Dims::new(),
            strides: Strides::new(),
            picks: None,
        };
        let mut lists = SmallVec::<[_; 2]>::new();
        for (axis, (&len, &stride)) in shape.iter().zip(&strides).enumerate() {
            match parts.get(axis) {
                Some(Part::At(index)) => grid.shift(position(*index, len)?, stride),
                Some(Part::List(list)) => lists.push((list.resolve(len)?, stride)),
                Some(Part::Slice(slice)) => {
                    let (start, count, step) = slice.resolve(len)?;
                    grid.shift(start, stride);
                    grid.push_axis(count, stride * step);
                }
                None => grid.push_axis(len, stride),
            }
        }
        if !lists.is_empty() {
            let (positions, stride) =
                if lists.len() == 1 { lists.remove(0) } else { (pair(&lists)?.into(), 1) };
            grid.picks = Some(Picks { axis: list_axis(parts), positions, stride });
        }
        Ok(grid)
    }

    fn shift(&mut self, steps: usize, stride: isize) {
        self.origin = offset(self.origin, steps, stride);
    }

    fn push_axis(&mut self, len: usize, stride: isize) {
        self.shape.push(len);
        self.strides.push(stride);
    }

    /// Whether the grid is all, so that a view can show it.
    pub(crate) fn is_grid(&self) -> bool {
        self.picks.is_none()
    }

    /// The shape of what is selected.
    pub(crate) fn full_shape(&self) -> Dims {
        let mut shape = dims(&self.shape);
        if let Some(picks) = &self.picks {
            shape.insert(picks.axis, picks.positions.len());
        }
        shape
    }

    /// Shows `visitor` every selected element. There must be at least one.
    pub(crate) fn walk(&self, visitor: &mut impl Visitor) {
        let only = Picks { axis: 0, positions: Cow::Borrowed(&[0]), stride: 0 };
        let Picks { axis, positions, stride } = self.picks.as_ref().unwrap_or(&only);
        let (outer_shape, shape) = self.shape.split_at(*axis);
        let (outer_strides, strides) = self.strides.split_at(*axis);
        let (inner, run) = contiguous_tail(shape, strides);
        let stride = *stride;
        for origin in Offsets::new(self.origin, outer_shape, outer_strides) {
            let starts = positions.iter().map(move |&position| offset(origin, position, stride));
            match inner {
                0 => visitor.visit(run, starts),
                _ => starts.for_each(|start| {
                    visitor.visit(run, Offsets::new(start, &shape[..inner], &strides[..inner]));
                }),
            }
        }
    }
}

/// Sums wrap, so that a `usize` can carry a negative distance.
#[inline]
fn offset(origin: usize, steps: usize, stride: isize) -> usize {
    origin.wrapping_add(steps.wrapping_mul(stride as usize))
}

/// The distances of the points that several lists name together. A list of one repeats.
fn pair(lists: &[(Cow<'_, [usize]>, isize)]) -> Result<Vec<usize>> {
    let count = lists.iter().map(|(list, _)| list.len()).find(|&len| len != 1).unwrap_or(1);
    let mut distances = fallible::with_capacity(count)?;
    distances.resize(count, 0);
    for (list, stride) in lists {
        if list.len() != count && list.len() != 1 {
            return Err(Error::length("positions in each list of the index", count, list.len()));
        }
        for (distance, &position) in distances.iter_mut().zip(list.iter().cycle()) {
            *distance = offset(*distance, position, *stride);
        }
    }
    Ok(distances)
}

/// Where NumPy puts the axis of the lists: in their place, unless a slice
/// separates them. Next to a list, an integer counts as one.
fn list_axis(parts: &[Part<'_>]) -> usize {
    let is_slice = |part: &&Part<'_>| matches!(part, Part::Slice(_));
    let before = parts.iter().take_while(is_slice).count();
    let mut after = parts[before..].iter().skip_while(|part| !is_slice(part));
    if after.all(|part| is_slice(&part)) { before } else { 0 }
}
