//! Pools, logs, tables and copies. This module knows only bytes, and has all of the crate's `unsafe`.

mod arena;
mod bits;
pub(crate) mod copy;
mod frozen;
mod hints;
mod log;
#[cfg(test)]
mod log_model;
mod pool;
mod ragged;
mod table;
pub(crate) mod uncached;
pub(crate) mod words;

// `log` takes its atomic from here, so that `log_model` can give it another.
use std::sync::atomic::AtomicUsize;

pub(crate) use arena::{Arena, Handle};
pub(crate) use bits::Bits;
pub(crate) use frozen::{Frozen, Section};
pub(crate) use hints::{expect_temporary_lists, prefetch, prefetch_start, stay_in_background};
pub(crate) use log::{Appender, Log};
pub(crate) use pool::{Block, Pool, SlabSizes};
pub(crate) use ragged::{Ragged, RowEnds, decode_strings};
use stepwell_batch::internal::Large;
pub(crate) use table::Table;

use crate::error::{Error, Result};

/// Makes room for `more` values, or fails where `Vec::reserve` would end the process.
#[inline]
pub(crate) fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    let refused = |_| Error::OutOfMemory { bytes: more.saturating_mul(size_of::<T>()) };
    values.try_reserve(more).map_err(refused)
}

/// As `Vec::with_capacity`, with an error in place of the end of the process.
#[inline]
pub(crate) fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, capacity)?;
    Ok(values)
}

/// As `vec![value; len]`, with an error in place of the end of the process.
#[inline]
pub(crate) fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut values = with_capacity(len)?;
    values.resize(len, value);
    Ok(values)
}

/// As `collect`, with an error in place of the end of the process.
#[inline(always)]
pub(crate) fn collect<T>(source: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    extend(&mut values, source).map(|()| values)
}

/// As `Vec::extend`, with an error in place of the end of the process.
///
/// The loop is inlined, unlike that of `Vec::extend`, so that what `source` borrows stays in registers.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn extend<T>(
    values: &mut Vec<T>,
    source: impl ExactSizeIterator<Item = T>,
) -> Result<()> {
    reserve(values, source.len())?;
    let mut len = values.len();
    for (place, value) in values.spare_capacity_mut().iter_mut().zip(source) {
        place.write(value);
        len += 1;
    }
    // SAFETY: the values up to there have been written.
    unsafe { values.set_len(len) };
    Ok(())
}

/// As `Vec::push`, with an error in place of the end of the process.
#[inline(always)]
pub(crate) fn push<T>(values: &mut Vec<T>, value: T) -> Result<()> {
    reserve(values, 1)?;
    values.push(value);
    Ok(())
}

/// Fails unless the system would give `bytes` more now.
///
/// The index grows in the middle of an add, where nothing can fail any more. So this is asked beforehand.
pub(crate) fn require_headroom(bytes: usize) -> Result<()> {
    /// For the small allocations that no one counts, and for rounding a slab up to an aligned huge page.
    const MARGIN: usize = (2 << 20) + 2 * Large::HUGE_PAGE;
    Large::mapped(bytes.saturating_add(MARGIN)).map(drop).ok_or(Error::OutOfMemory { bytes })
}
