//! Indices, with NumPy's rules.

use std::borrow::Cow;

use ndarray::{ArrayView, Axis, Dimension, IntoDimension};
use smallvec::{SmallVec, smallvec};

use crate::slice::saturate;
use crate::{Error, Result, Slice, fallible};

/// What to select from the leading axes, as in NumPy's `x[...]`. Made with `From`:
///
/// | From | Selects |
/// |---|---|
/// | an integer | one position, and drops the axis; negative ones count from the end |
/// | a range or a [`Slice`] | those positions, clamped to the axis |
/// | an array, slice or `Vec` of integers | those positions, which may repeat or be negative |
/// | an array, slice or `Vec` of bools | the positions that are `true`; it must match the axis |
/// | an ndarray view of bools | the same over as many axes, which become one |
/// | a tuple of these, or `collect` | one after the other, from axis 0 on |
/// | `()` | everything |
///
/// As in NumPy, several lists or masks are paired element by element. Their one
/// axis takes their place, or goes first if a range lies between them or between
/// them and an integer.
///
/// ```
/// use stepwell_batch::Tensor;
///
/// let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
/// assert_eq!(x.index(-1)?, Tensor::from([4, 5, 6]));
/// assert_eq!(x.index([false, true])?, Tensor::from([[4, 5, 6]]));
/// assert_eq!(x.index((.., [2, 0]))?, Tensor::from([[3, 1], [6, 4]]));
/// assert_eq!(x.index(([0, 1], [2, 0]))?, Tensor::from([3, 4]));
/// # Ok::<(), stepwell_batch::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Index<'a>(pub(crate) SmallVec<[Part<'a>; 2]>);

/// The index of one axis.
#[derive(Clone, Debug)]
pub(crate) enum Part<'a> {
    At(isize),
    Slice(Slice),
    List(List<'a>),
}

#[derive(Clone, Debug)]
pub(crate) enum List<'a> {
    Unsigned(Cow<'a, [usize]>),
    Signed(Vec<isize>),
    Mask {
        positions: Vec<usize>,
        len: usize,
    },
    /// There was no memory for this many positions. `From` cannot say so, and its use does.
    TooLarge(usize),
}

impl List<'_> {
    /// The positions on an axis of length `len`, all within it.
    pub(crate) fn resolve(&self, len: usize) -> Result<Cow<'_, [usize]>> {
        match self {
            Self::Unsigned(positions) => {
                check_positions(positions, len).map(|()| Cow::Borrowed(&**positions))
            }
            Self::Signed(indices) => {
                fallible::collect(indices.iter().map(|&index| position(index, len))).map(Cow::Owned)
            }
            Self::TooLarge(count) => Err(Error::too_large(&[*count])),
            Self::Mask { positions, len: entries } if *entries == len => Ok(positions.into()),
            Self::Mask { len: entries, .. } => Err(Error::length("mask entries", len, *entries)),
        }
    }
}

/// Succeeds if every position is less than `len`, which is at most `isize::MAX`.
pub(crate) fn check_positions(positions: &[usize], len: usize) -> Result<()> {
    // One that is not has the top bit set in itself or in `last - position`.
    // Unlike a comparison of 64-bit numbers, this vectorizes on any x86-64.
    let last = len.wrapping_sub(1);
    if positions.iter().fold(0, |bits, &p| bits | p | last.wrapping_sub(p)) as isize >= 0 {
        return Ok(());
    }
    let outside = positions.iter().find(|&&position| position >= len);
    outside.map_or(Ok(()), |&position| Err(Error::out_of_range(position as i128, len)))
}

/// The position of `index` on an axis of length `len`; negative ones count from the end.
#[inline]
pub(crate) fn position(index: isize, len: usize) -> Result<usize> {
    let position = if index < 0 { len.wrapping_add_signed(index) } else { index as usize };
    match position < len {
        true => Ok(position),
        false => Err(Error::out_of_range(index as i128, len)),
    }
}

impl<'a> Index<'a> {
    fn list(list: List<'a>) -> Self {
        Self(smallvec![Part::List(list)])
    }
}

impl<R: Into<Slice>> From<R> for Index<'_> {
    fn from(range: R) -> Self {
        Self(smallvec![Part::Slice(range.into())])
    }
}

macro_rules! from_integers {
    ($($int:ty),*) => {$(
        impl From<$int> for Index<'_> {
            fn from(index: $int) -> Self {
                Self(smallvec![Part::At(saturate(index as i128))])
            }
        }
    )*};
}
from_integers!(i32, i64, isize, usize);

impl<'a> From<&'a [usize]> for Index<'a> {
    fn from(positions: &'a [usize]) -> Self {
        Self::list(List::Unsigned(positions.into()))
    }
}

macro_rules! from_signed_slices {
    ($($int:ty),*) => {$(
        impl From<&[$int]> for Index<'_> {
            fn from(indices: &[$int]) -> Self {
                let signed = fallible::collect(indices.iter().map(|&i| Ok(saturate(i as i128))));
                Self::list(signed.map_or(List::TooLarge(indices.len()), List::Signed))
            }
        }
    )*};
}
from_signed_slices!(i32, i64, isize);

impl From<&[bool]> for Index<'_> {
    fn from(mask: &[bool]) -> Self {
        ArrayView::from(mask).into()
    }
}

impl<D: Dimension> From<ArrayView<'_, bool, D>> for Index<'_> {
    fn from(mask: ArrayView<'_, bool, D>) -> Self {
        if mask.ndim() == 0 {
            // With no axis it would select everything, even if `false`.
            return mask.into_dyn().insert_axis(Axis(0)).into();
        }
        let count = mask.fold(0, |count, &selected| count + usize::from(selected));
        let axes = mask.shape().iter().map(|_| fallible::with_capacity(count));
        let Ok(mut axes) = fallible::collect(axes) else {
            return Self::list(List::TooLarge(count));
        };
        for (point, _) in mask.indexed_iter().filter(|&(_, &selected)| selected) {
            let point = point.into_dimension();
            axes.iter_mut().enumerate().for_each(|(axis, positions)| positions.push(point[axis]));
        }
        let lists = axes.into_iter().zip(mask.shape());
        Self(lists.map(|(positions, &len)| Part::List(List::Mask { positions, len })).collect())
    }
}

macro_rules! from_containers {
    ($($element:ty),*) => {$(
        impl<'a> From<&'a Vec<$element>> for Index<'a> {
            fn from(list: &'a Vec<$element>) -> Self {
                list.as_slice().into()
            }
        }

        impl<'a, const N: usize> From<&'a [$element; N]> for Index<'a> {
            fn from(list: &'a [$element; N]) -> Self {
                list.as_slice().into()
            }
        }

        impl<const N: usize> From<[$element; N]> for Index<'_> {
            fn from(list: [$element; N]) -> Self {
                Vec::from(list).into()
            }
        }
    )*};
}
from_containers!(bool, i32, i64, isize, usize);

impl From<Vec<usize>> for Index<'_> {
    fn from(positions: Vec<usize>) -> Self {
        Self::list(List::Unsigned(positions.into()))
    }
}

macro_rules! from_vecs {
    ($($element:ty),*) => {$(
        impl From<Vec<$element>> for Index<'_> {
            fn from(list: Vec<$element>) -> Self {
                list.as_slice().into()
            }
        }
    )*};
}
from_vecs!(bool, i32, i64, isize);

impl<'a> FromIterator<Index<'a>> for Index<'a> {
    fn from_iter<I: IntoIterator<Item = Self>>(indices: I) -> Self {
        Self(indices.into_iter().flat_map(|index| index.0).collect())
    }
}

macro_rules! from_tuples {
    ($(($($part:ident $type:ident),*))*) => {$(
        impl<'a, $($type: Into<Index<'a>>),*> From<($($type,)*)> for Index<'a> {
            fn from(($($part,)*): ($($type,)*)) -> Self {
                Self::from_iter([$($part.into()),*])
            }
        }
    )*};
}
from_tuples!(() (a A, b B) (a A, b B, c C) (a A, b B, c C, d D));
