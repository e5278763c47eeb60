//! Putting a batch where a client can read it.
//!
//! Each large tensor gets a segment of its own, so a learner that keeps a batch's ids keeps none of its
//! images. The client lists the segments that it has finished with, and they are filled again. Small
//! tensors and strings are enclosed in the reply.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use stepwell_batch::{Batch, DType, Spec, Tensor, TensorSpec};

use crate::error::{Error, Result};
use crate::link::MOST_FILES;
use crate::memory::{Loan, Segment, require_machine_has};
use crate::protocol::{Leaf, Parcel, Stock};

/// Fewer bytes than this cost less to send than a mapping costs to keep.
const LARGE_TENSOR: usize = 16 << 10;

/// The segments that one client has, by number.
#[derive(Default)]
pub(super) struct Segments {
    by_number: BTreeMap<u64, Arc<Segment>>,
    made: u64,
}

/// One batch, while it is packed.
pub(super) struct Packing<'a> {
    segments: &'a mut Segments,
    free: BTreeSet<u64>,
    /// For each leaf so far, its segment if it has one.
    places: Vec<Option<u64>>,
    new: Vec<(u64, OwnedFd)>,
}

impl Segments {
    pub(super) fn begin_packing(&mut self, stock: &Stock) -> Packing<'_> {
        let listed = BTreeSet::from_iter(stock.free.iter().chain(&stock.held));
        self.by_number.retain(|number, _| listed.contains(number));
        let free = stock.free.iter().copied().filter(|number| self.by_number.contains_key(number));
        Packing { free: free.collect(), segments: self, places: Vec::new(), new: Vec::new() }
    }
}

impl Packing<'_> {
    /// Has `gather` fill a batch of this spec, whose large tensors are in shared memory.
    pub(super) fn fill(
        &mut self,
        spec: &Spec,
        gather: impl FnOnce(&mut Batch) -> Result<()>,
    ) -> Result<Batch> {
        let sizes = spec.leaves().iter().filter_map(TensorSpec::byte_size);
        require_machine_has(sizes.fold(0, usize::saturating_add))?;
        let blank = |leaf: &TensorSpec| {
            let Some(mut loan) = self.place(leaf)? else {
                return Ok(Tensor::zeros(leaf.dtype(), leaf.shape())?);
            };
            if leaf.dtype() == DType::Bool {
                loan.as_mut().fill(0);
            }
            Ok(Tensor::from_owner(leaf.dtype(), leaf.shape(), loan)?)
        };
        let tensors = spec.leaves().iter().map(blank).collect::<Result<_>>()?;
        let mut batch = Batch::from_parts(spec.keys().clone(), tensors)?;
        gather(&mut batch).map(|()| batch)
    }

    /// For a batch whose shapes were not known until it was drawn.
    pub(super) fn copy(&mut self, batch: Batch) -> Result<Batch> {
        let (keys, mut tensors) = batch.into_parts();
        for tensor in &mut tensors {
            if let Some(mut loan) = self.place(&TensorSpec::from(&*tensor))? {
                tensor.copy_bytes_to(loan.as_mut())?;
                *tensor = Tensor::from_owner(tensor.dtype(), tensor.shape(), loan)?;
            }
        }
        Ok(Batch::from_parts(keys, tensors)?)
    }

    /// The parcel for what `fill` or `copy` returned, and the files of its new segments.
    pub(super) fn finish(self, batch: Batch) -> (Parcel, Vec<OwnedFd>) {
        let (spec, (_, tensors)) = (batch.spec(), batch.into_parts());
        let leaf = |(tensor, place): (Tensor, Option<u64>)| {
            let holds = |number: &u64| {
                tensor.as_bytes().is_some_and(|bytes| self.segments.by_number[number].starts(bytes))
            };
            place.filter(holds).map_or(Leaf::Enclosed(tensor), Leaf::InSegment)
        };
        let leaves = tensors.into_iter().zip(self.places).map(leaf).collect();
        let (new_segments, files) = self.new.into_iter().unzip();
        (Parcel { spec, leaves, new_segments }, files)
    }

    /// Shared memory for the next leaf, if it is to have any.
    fn place(&mut self, leaf: &TensorSpec) -> Result<Option<Loan>> {
        let bytes = leaf.byte_size().unwrap_or(0);
        let number = if bytes >= LARGE_TENSOR { self.segment_for(bytes)? } else { None };
        self.places.push(number);
        Ok(number.and_then(|number| self.segments.by_number.get_mut(&number)?.lend(bytes)))
    }

    fn segment_for(&mut self, bytes: usize) -> Result<Option<u64>> {
        // Batches of episodes differ in size, and the pages that none of them reaches cost nothing.
        let len = bytes.checked_next_power_of_two().ok_or_else(|| Error::out_of_memory(bytes))?;
        let Segments { by_number, made } = self.segments;
        if let Some(&number) = self.free.iter().find(|number| by_number[number].len() == len) {
            return Ok(self.free.take(&number));
        }
        if self.new.len() == MOST_FILES {
            return Ok(None);
        }
        let (segment, file) = Segment::create(len)?;
        *made += 1;
        by_number.insert(*made, Arc::new(segment));
        self.new.push((*made, file));
        Ok(Some(*made))
    }
}
