//! Rows that differ in size, such as strings and compressed frames.

use std::ops::Range;

use super::{collect, push, reserve};
use crate::error::{Error, Result};

/// Where each row ends, among rows that lie end to end.
#[derive(Clone, Default)]
pub(crate) struct RowEnds(Vec<u64>);

impl RowEnds {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The bytes that `rows` take up.
    #[inline]
    pub(crate) fn bytes_of(&self, rows: Range<usize>) -> Range<usize> {
        let start_of = |row: usize| row.checked_sub(1).map_or(0, |row| self.0[row] as usize);
        start_of(rows.start)..start_of(rows.end)
    }

    pub(crate) fn sizes(&self, rows: Range<usize>) -> impl Iterator<Item = u64> {
        rows.map(|row| self.bytes_of(row..row + 1).len() as u64)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

#[derive(Default)]
pub(crate) struct Ragged {
    ends: RowEnds,
    data: Vec<u8>,
}

impl Ragged {
    /// Encodes rows of strings: each string is its length as a little-endian `u64`, and then its UTF-8.
    pub(crate) fn of_strings<'a>(rows: impl Iterator<Item = &'a [String]>) -> Result<Self> {
        let mut encoded = Self::default();
        for row in rows {
            for string in row {
                reserve(&mut encoded.data, size_of::<u64>() + string.len())?;
                encoded.data.extend_from_slice(&(string.len() as u64).to_le_bytes());
                encoded.data.extend_from_slice(string.as_bytes());
            }
            push(&mut encoded.ends.0, encoded.data.len() as u64)?;
        }
        Ok(encoded)
    }

    pub(crate) fn ends(&self) -> &RowEnds {
        &self.ends
    }

    /// All rows, end to end.
    pub(crate) fn data(&self) -> &[u8] {
        &self.data
    }

    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[u8] {
        &self.data[self.ends.bytes_of(row..row + 1)]
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.data.len() + self.ends.memory_bytes()
    }

    pub(crate) fn push(&mut self, row: &[u8]) -> Result<()> {
        reserve(&mut self.data, row.len())?;
        push(&mut self.ends.0, (self.data.len() + row.len()) as u64)?;
        self.data.extend_from_slice(row);
        Ok(())
    }

    /// Appends the rows that `sizes` divides `data` into. `None` unless they add up to it.
    pub(crate) fn push_many(
        &mut self,
        sizes: impl Iterator<Item = u64>,
        mut data: &[u8],
    ) -> Result<Option<()>> {
        for size in sizes {
            let row = usize::try_from(size).ok().and_then(|size| data.split_off(..size));
            let Some(row) = row else { return Ok(None) };
            self.push(row)?;
        }
        Ok(data.is_empty().then_some(()))
    }

    pub(crate) fn truncate(&mut self, rows: usize) {
        self.ends.0.truncate(rows);
        self.data.truncate(self.ends.bytes_of(0..self.ends.len()).end);
    }

    /// Gives up all spare room. It copies, since shrinking in place would leave the heap full of holes.
    pub(crate) fn shrink(&mut self) -> Result<()> {
        self.ends.0 = collect(self.ends.0.iter().copied())?;
        self.data = collect(self.data.iter().copied())?;
        Ok(())
    }
}

/// Undoes [`Ragged::of_strings`] for one row.
pub(crate) fn decode_strings(mut row: &[u8], strings: &mut [String]) -> Result<()> {
    let mut next = || {
        let (len, rest) = row.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
        row = rest;
        str::from_utf8(text).ok()
    };
    for string in strings {
        let text = next().ok_or_else(|| Error::damaged("a stored string does not decode"))?;
        string
            .try_reserve_exact(text.len())
            .map_err(|_| Error::OutOfMemory { bytes: text.len() })?;
        text.clone_into(string);
    }
    Ok(())
}
