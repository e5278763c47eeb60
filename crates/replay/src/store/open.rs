//! The writer's side of an open chunk, which it fills without a lock.
//!
//! Rows are *staged* past the published ones, where no reader looks, and then *published* under the
//! replay's lock. An add that fails in between leaves no trace.

use std::sync::Arc;

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::chunks::{Segments, Store};
use super::codec::{self, Encoder};
use super::segment::{Bytes, Segment};
use crate::error::Result;
use crate::format::Codec;
use crate::mem::copy::{self, Field};
use crate::mem::{self, Appender, Ragged, uncached};
use crate::schema::{CheckedSteps, Group, Schema};

pub(crate) struct OpenChunk {
    number: u32,
    segments: SmallVec<[OpenSegment; 1]>,
    /// The published rows, and the rows that it has room for.
    rows: usize,
    capacity: usize,
}

pub(super) enum OpenSegment {
    Numbers(Appender),
    Strings(Arc<RwLock<Ragged>>),
    /// The one column of a compressed group.
    Frames(Arc<RwLock<Ragged>>, Box<Encoder>),
}

/// Consecutive ones of the steps being added, and the consecutive rows of a chunk that they go to.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub step: usize,
    pub row: u32,
    pub len: u32,
}

impl Placement {
    /// Each step with its row.
    #[inline(always)]
    fn one_by_one(&self) -> impl Iterator<Item = (usize, u32)> + use<> {
        (self.step..).zip(self.row..self.row + self.len)
    }
}

impl OpenSegment {
    /// Goes on from the compressed `rows`.
    pub(super) fn frames(group: &Group, rows: Arc<RwLock<Ragged>>) -> Result<Self> {
        Ok(Self::Frames(rows, Box::new(codec::new_encoder(group.stride())?)))
    }

    pub(super) fn segment(&self) -> Segment {
        match self {
            Self::Numbers(appender) => Segment::raw(appender.log()),
            Self::Strings(rows) => {
                Segment { codec: Codec::Strings, bytes: Bytes::Ragged(rows.clone()) }
            }
            Self::Frames(rows, _) => {
                Segment { codec: Codec::Delta, bytes: Bytes::Ragged(rows.clone()) }
            }
        }
    }
}

impl OpenChunk {
    pub(super) fn new(
        number: u32,
        segments: Vec<OpenSegment>,
        rows: usize,
        capacity: usize,
    ) -> Self {
        Self { number, segments: segments.into(), rows, capacity }
    }

    pub(super) fn segments_of(open: &[OpenSegment]) -> Segments {
        open.iter().map(OpenSegment::segment).collect()
    }

    #[inline(always)]
    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    /// The first row that is not published.
    #[inline(always)]
    pub(crate) fn end(&self) -> u32 {
        self.rows as u32
    }

    /// How many more rows it takes. Strings fill it early if they are longer than expected.
    #[inline(always)]
    pub(crate) fn room(&self, schema: &Schema) -> usize {
        if schema.has_strings() && self.has_too_many_strings(schema) {
            return 0;
        }
        self.capacity - self.rows
    }

    fn has_too_many_strings(&self, schema: &Schema) -> bool {
        self.segments.iter().zip(schema.groups()).any(|(segment, group)| match segment {
            OpenSegment::Strings(strings) => {
                strings.read().ends().bytes_of(0..self.rows).len() > self.capacity * group.stride()
            }
            OpenSegment::Numbers(_) | OpenSegment::Frames(..) => false,
        })
    }

    /// The published rows of a group, or nothing if they are encoded or can change.
    #[inline(always)]
    pub(crate) fn published_rows(&self, group: usize) -> &[u8] {
        match &self.segments[group] {
            OpenSegment::Numbers(appender) => appender.published(),
            OpenSegment::Strings(_) | OpenSegment::Frames(..) => &[],
        }
    }

    /// A row of a compressed group, if it is the last that was encoded.
    pub(crate) fn last_frame(&self, group: usize, row: usize) -> Option<&[u8]> {
        match &self.segments[group] {
            OpenSegment::Frames(_, encoder) => encoder.last_frame(row),
            OpenSegment::Numbers(_) | OpenSegment::Strings(_) => None,
        }
    }

    /// Stages steps. The observations of those from `compared_from` on will soon be read again, to check
    /// the next add.
    #[inline(always)]
    pub(crate) fn stage_steps(
        &mut self,
        schema: &Schema,
        steps: &CheckedSteps<'_>,
        placements: &[Placement],
        compared_from: usize,
    ) -> Result<()> {
        for (segment, group) in self.segments.iter_mut().zip(schema.groups()) {
            for member in group.members() {
                let is_read_soon = |step| member.column_before.is_some() && step >= compared_from;
                let mut target =
                    Target { segment, group, field: member.field, first_row: self.rows };
                target.fill(steps, member.column, placements, is_read_soon)?;
            }
        }
        Ok(())
    }

    /// Stages rows that have each step's `k` in the place of a shared `next/k`, and zeros for all else.
    #[inline(never)]
    pub(crate) fn stage_first_observations(
        &mut self,
        schema: &Schema,
        steps: &CheckedSteps<'_>,
        placements: &[Placement],
    ) -> Result<()> {
        for (segment, group) in self.segments.iter_mut().zip(schema.groups()) {
            for member in group.members() {
                let mut target =
                    Target { segment, group, field: member.field, first_row: self.rows };
                match member.column_before {
                    Some(column) => target.fill(steps, column, placements, |_| false)?,
                    None => target.fill_with_zeros(placements)?,
                }
            }
        }
        Ok(())
    }

    /// Shows readers the staged rows before `end`.
    #[inline(always)]
    pub(crate) fn publish(&mut self, schema: &Schema, store: &mut Store, end: u32) {
        let count = end as usize - self.rows;
        for (segment, group) in self.segments.iter_mut().zip(schema.groups()) {
            if let OpenSegment::Numbers(appender) = segment {
                appender.publish(count * group.stride());
            }
        }
        self.rows += count;
        store.add_rows(self.number, count);
    }
}

/// One column of the rows that are being staged, from the chunk's row `first_row` on.
struct Target<'a> {
    segment: &'a mut OpenSegment,
    group: &'a Group,
    field: Field,
    first_row: usize,
}

impl Target<'_> {
    #[inline(always)]
    fn fill(
        &mut self,
        steps: &CheckedSteps<'_>,
        column: usize,
        placements: &[Placement],
        is_read_soon: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let (Field { size, .. }, stride) = (self.field, self.group.stride());
        let one_by_one = placements.iter().flat_map(Placement::one_by_one);
        match self.segment {
            OpenSegment::Numbers(appender) if size < uncached::SHORTEST => {
                let (rows, first_row) = (appender.spare(), self.first_row);
                let moves = placements
                    .iter()
                    .map(|place| (place.step, place.row as usize - first_row, place.len as usize));
                copy::column_into_rows(steps.column(column), self.field, rows, stride, moves);
            }
            // A column this large is alone in its group.
            OpenSegment::Numbers(appender) => {
                for (step, row) in one_by_one {
                    let target =
                        &mut appender.spare()[(row as usize - self.first_row) * stride..][..stride];
                    let value = steps.value(column, size, step);
                    if is_read_soon(step) {
                        target.copy_from_slice(value);
                    } else {
                        uncached::copy(target, value);
                    }
                }
            }
            OpenSegment::Strings(strings) => {
                for (step, row) in one_by_one {
                    put(strings, row, steps.value(column, size, step))?;
                }
            }
            OpenSegment::Frames(rows, encoder) => {
                for (step, row) in one_by_one {
                    put_frame(rows, encoder, row, steps.value(column, size, step))?;
                }
            }
        }
        Ok(())
    }

    fn fill_with_zeros(&mut self, placements: &[Placement]) -> Result<()> {
        for (_, row) in placements.iter().flat_map(Placement::one_by_one) {
            let start = (row as usize - self.first_row) * self.group.stride();
            match self.segment {
                OpenSegment::Numbers(appender) => {
                    appender.spare()[start + self.field.offset..][..self.field.size].fill(0);
                }
                OpenSegment::Strings(strings) => put(strings, row, &[])?,
                OpenSegment::Frames(rows, encoder) => {
                    put_frame(rows, encoder, row, &mem::filled(0, self.field.size)?)?
                }
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn put_frame(rows: &RwLock<Ragged>, encoder: &mut Encoder, row: u32, frame: &[u8]) -> Result<()> {
    let before = rows.read();
    let encoded = encoder.encode(&|row| before.row(row), row as usize, frame);
    drop(before);
    put(rows, row, encoded.ok_or_else(codec::undecodable)?)
}

/// Makes `encoded` the row `row` of `rows`, and the last. So strings and compressed frames are staged in
/// the order of their rows.
fn put(rows: &RwLock<Ragged>, row: u32, encoded: &[u8]) -> Result<()> {
    let mut rows = rows.write();
    rows.truncate(row as usize);
    rows.push(encoded)
}
