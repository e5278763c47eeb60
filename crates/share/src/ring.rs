//! A writer's steps on their way to the owner: records of one size, in a ring of shared memory.
//!
//! The client copies a record into the next slot and then *publishes* it, by storing the number of
//! records so far. The owner reads no record beyond that number, so a client that is killed in the
//! middle of a copy leaves nothing torn. The number is all the state that they share. That the owner has
//! emptied the ring, the client learns from a reply on its socket.
//!
//! ```text
//! | published: u64, padding | slot 0 | slot 1 | ... |
//!                           | priority: f64, or NaN | each key's bytes, in the spec's order |
//! ```

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;

use stepwell_batch::Spec;

use crate::error::{Error, Result};
use crate::memory::Segment;

const CACHE_LINE: usize = 64;
/// Enough that a round trip to the owner costs little beside the copies, and small enough for a cache.
const USUAL_BYTES: usize = 2 << 20;
const MOST_SLOTS: usize = 4096;
const PRIORITY_BYTES: usize = size_of::<f64>();

/// Where records lie. Both ends derive it from the spec.
#[derive(Clone, Copy)]
struct Layout {
    record_bytes: usize,
    stride: usize,
    slots: usize,
}

impl Layout {
    /// `None` for steps that have strings, and so no one size.
    fn of(spec: &Spec) -> Option<Self> {
        let mut sizes = spec.leaves().iter().map(|leaf| leaf.byte_size());
        let record_bytes = sizes.try_fold(PRIORITY_BYTES, |sum, size| sum.checked_add(size?))?;
        let stride = record_bytes.checked_next_multiple_of(CACHE_LINE)?;
        Some(Self { record_bytes, stride, slots: (USUAL_BYTES / stride).clamp(1, MOST_SLOTS) })
    }

    fn bytes(self) -> usize {
        (self.slots * self.stride).saturating_add(CACHE_LINE)
    }

    fn offset(self, record: u64) -> usize {
        CACHE_LINE + (record % self.slots as u64) as usize * self.stride
    }
}

/// The client's end.
pub(crate) struct Publisher {
    segment: Segment,
    layout: Layout,
    published: u64,
    /// The records that the owner is known to have taken.
    taken: u64,
}

impl Publisher {
    pub(crate) fn open(file: &OwnedFd, spec: &Spec) -> Result<Self> {
        let segment = Segment::open(file)?;
        let layout = Layout::of(spec).filter(|layout| layout.bytes() == segment.len());
        let layout = layout.ok_or_else(|| Error::protocol("the ring does not fit the steps"))?;
        Ok(Self { segment, layout, published: 0, taken: 0 })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.published - self.taken == self.layout.slots as u64
    }

    /// Notes that the owner has taken all that was published.
    pub(crate) fn emptied(&mut self) {
        self.taken = self.published;
    }

    /// `values` are those of a step that fits the spec, and the ring is not full.
    pub(crate) fn publish<'a>(
        &mut self,
        priority: Option<f64>,
        values: impl Iterator<Item = &'a [u8]>,
    ) {
        let mut offset = self.layout.offset(self.published);
        self.segment.write(offset, &priority.unwrap_or(f64::NAN).to_le_bytes());
        offset += PRIORITY_BYTES;
        for value in values {
            self.segment.write(offset, value);
            offset += value.len();
        }
        self.published += 1;
        self.segment.counter().store(self.published, Ordering::Release);
    }
}

/// The owner's end, which believes nothing that it reads.
pub(crate) struct Collector {
    segment: Segment,
    layout: Layout,
    taken: u64,
    /// A private copy of one record, which the client cannot change between its check and its use.
    record: Vec<u8>,
}

impl Collector {
    /// A new ring, and the file to send to the client. `None` if the steps or the system allow none.
    pub(crate) fn create(spec: &Spec) -> Option<(Self, OwnedFd)> {
        let layout = Layout::of(spec)?;
        let (segment, file) = Segment::create(layout.bytes()).ok()?;
        let mut record = Vec::new();
        record.try_reserve_exact(layout.record_bytes).ok()?;
        record.resize(layout.record_bytes, 0);
        Some((Self { segment, layout, taken: 0, record }, file))
    }

    /// How many records have been published and not yet taken.
    pub(crate) fn waiting(&mut self) -> Result<usize> {
        let published = self.segment.counter().load(Ordering::Acquire);
        let waiting = published.checked_sub(self.taken).filter(|&n| n <= self.layout.slots as u64);
        let impossible = || Error::protocol("its count of published steps is impossible");
        waiting.map(|waiting| waiting as usize).ok_or_else(impossible)
    }

    /// The priority and the bytes of the oldest waiting record.
    pub(crate) fn oldest(&mut self) -> (Option<f64>, &[u8]) {
        self.segment.read(self.layout.offset(self.taken), &mut self.record);
        let (priority, values) = self.record.split_first_chunk().expect("it has a priority");
        (Some(f64::from_le_bytes(*priority)).filter(|priority| !priority.is_nan()), values)
    }

    pub(crate) fn take_oldest(&mut self) {
        self.taken += 1;
    }
}
