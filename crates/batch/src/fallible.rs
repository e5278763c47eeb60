//! Lists whose length the caller chose, so that a lack of memory is an error and not an abort.

use smallvec::SmallVec;

use crate::{Error, Result};

/// An empty vector with room for `len` values.
pub(crate) fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::too_large(&[len]))?;
    Ok(values)
}

/// The values of `results`, or the first error.
pub(crate) fn collect<T>(results: impl ExactSizeIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut values = with_capacity(results.len())?;
    for result in results {
        values.push(result?);
    }
    Ok(values)
}

/// The inputs of a join. The usual few need no allocation.
#[inline]
pub(crate) fn inputs<'a, T>(
    items: impl IntoIterator<Item = &'a T>,
) -> Result<SmallVec<[&'a T; 8]>> {
    let (mut list, mut items) = (SmallVec::new(), items.into_iter());
    while let Some(item) = items.next() {
        if list.len() == list.capacity() {
            let more = items.size_hint().0.saturating_add(1);
            list.try_reserve(more).map_err(|_| Error::too_large(&[list.len()]))?;
        }
        list.push(item);
    }
    Ok(list)
}

/// Checks that `bytes` could be allocated now, before code that would abort without them.
pub(crate) fn expect_room(bytes: usize) -> Result<()> {
    with_capacity::<u8>(bytes).map(|room| drop(std::hint::black_box(room)))
}
