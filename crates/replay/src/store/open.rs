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
use crate::mem::copy;
use crate::mem::{self, Appender, Ragged, uncached};
use crate::schema::{CheckedSteps, Group, Member, Schema};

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
    pub len: usize,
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

    /// Stages steps. If they `are_compared`, the next add will soon read their observations.
    #[inline(always)]
    pub(crate) fn stage_steps(
        &mut self,
        schema: &Schema,
        steps: &CheckedSteps<'_>,
        placement: Placement,
        are_compared: bool,
    ) -> Result<()> {
        let Placement { step, row, len } = placement;
        for (segment, group) in self.segments.iter_mut().zip(schema.groups()) {
            match segment {
                OpenSegment::Numbers(appender) if group.stride() < uncached::SHORTEST => {
                    let rows = &mut appender.spare()[(row as usize - self.rows) * group.stride()..];
                    for &Member { column, field, .. } in group.members() {
                        let values = &steps.column(column)[step * field.size..];
                        copy::column_into_rows(values, len, field, rows, group.stride());
                    }
                }
                _ => {
                    for (member, offset) in group
                        .members()
                        .iter()
                        .flat_map(|member| (0..len).map(move |offset| (member, offset)))
                    {
                        let value = steps.value(member.column, member.field.size, step + offset);
                        let is_read_soon =
                            are_compared && member.column_before.is_some() && offset + 1 == len;
                        let target = Target {
                            group,
                            member,
                            row: row as usize + offset,
                            first_spare_row: self.rows,
                        };
                        segment.stage_value(target, value, is_read_soon)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Stages a row that has the step's `k` in the place of each shared `next/k`, and zeros for all else.
    #[inline(never)]
    pub(crate) fn stage_first_observation(
        &mut self,
        schema: &Schema,
        steps: CheckedSteps<'_>,
        step: usize,
        row: u32,
    ) -> Result<()> {
        for (segment, group) in self.segments.iter_mut().zip(schema.groups()) {
            for member in group.members() {
                let target =
                    Target { group, member, row: row as usize, first_spare_row: self.rows };
                match member.column_before {
                    Some(column) => segment.stage_value(
                        target,
                        steps.value(column, member.field.size, step),
                        false,
                    )?,
                    None => segment.stage_zeros(target)?,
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

/// One column of one row that is being staged.
#[derive(Clone, Copy)]
struct Target<'a> {
    group: &'a Group,
    member: &'a Member,
    row: usize,
    first_spare_row: usize,
}

impl Target<'_> {
    #[inline(always)]
    fn bytes_in(self, appender: &mut Appender) -> &mut [u8] {
        let start =
            (self.row - self.first_spare_row) * self.group.stride() + self.member.field.offset;
        &mut appender.spare()[start..][..self.member.field.size]
    }
}

impl OpenSegment {
    #[inline]
    fn stage_value(&mut self, target: Target<'_>, value: &[u8], is_read_soon: bool) -> Result<()> {
        match self {
            // Going past the caches pays only for lines that are not there, and will not be needed.
            Self::Numbers(appender) if is_read_soon || appender.is_fresh() => {
                target.bytes_in(appender).copy_from_slice(value)
            }
            Self::Numbers(appender) => uncached::copy(target.bytes_in(appender), value),
            Self::Strings(strings) => put(strings, target.row, value)?,
            Self::Frames(rows, encoder) => put_frame(rows, encoder, target.row, value)?,
        }
        Ok(())
    }

    fn stage_zeros(&mut self, target: Target<'_>) -> Result<()> {
        match self {
            Self::Numbers(appender) => target.bytes_in(appender).fill(0),
            Self::Strings(strings) => put(strings, target.row, &[])?,
            Self::Frames(rows, encoder) => {
                put_frame(rows, encoder, target.row, &mem::filled(0, target.group.stride())?)?
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn put_frame(rows: &RwLock<Ragged>, encoder: &mut Encoder, row: usize, frame: &[u8]) -> Result<()> {
    let before = rows.read();
    let encoded = encoder.encode(&|row| before.row(row), row, frame);
    drop(before);
    put(rows, row, encoded.ok_or_else(codec::undecodable)?)
}

/// Makes `encoded` the row `row` of `rows`, and the last. So strings and compressed frames are staged in
/// the order of their rows.
fn put(rows: &RwLock<Ragged>, row: usize, encoded: &[u8]) -> Result<()> {
    let mut rows = rows.write();
    rows.truncate(row);
    rows.push(encoded)
}
