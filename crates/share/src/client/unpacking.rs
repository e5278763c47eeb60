//! Making batches of the owner's parcels, and telling it which memory it may fill again.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use stepwell_batch::{Batch, Tensor, TensorSpec};

use super::connection::Connection;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Segment;
use crate::process::forks;
use crate::protocol::{Leaf, Parcel, Stock};

/// Beyond this many, the oldest segments are freed when their tensors are dropped, and not used again.
const MOST_SEGMENTS: usize = 1024;
/// Free segments are kept for this many batches like the last.
const SPARE_BATCHES: usize = 4;

/// The segments of one connection.
#[derive(Default)]
pub(super) struct Segments {
    by_number: BTreeMap<u64, Known>,
    in_last_batch: usize,
    /// What the last request said, until its batch has come.
    told: Option<Stock>,
}

struct Known {
    segment: Arc<Segment>,
    /// The process's count of forks when a tensor last got the segment.
    forks: u64,
}

impl Segments {
    /// What to tell the owner now. To repeat an unanswered request, that is what it was told then.
    pub(super) fn stock(&mut self, connection: &Connection) -> Stock {
        if let Some(told) = self.told.as_ref().filter(|_| connection.is_unanswered()) {
            return told.clone();
        }
        let (mut stock, mut newest_first) = (Stock::default(), BTreeMap::new());
        for (number, mut known) in std::mem::take(&mut self.by_number).into_iter().rev() {
            let is_free = Arc::get_mut(&mut known.segment).is_some();
            let is_spare = is_free && stock.free.len() >= SPARE_BATCHES * self.in_last_batch;
            // A child that was forked meanwhile may have the tensor, and must not see it change.
            if known.forks == forks() && !is_spare && newest_first.len() < MOST_SEGMENTS {
                if is_free { &mut stock.free } else { &mut stock.held }.push(number);
                newest_first.insert(number, known);
            }
        }
        self.by_number = newest_first;
        self.told.insert(stock).clone()
    }

    pub(super) fn unpack(&mut self, parcel: Parcel, files: &[OwnedFd]) -> Result<Batch> {
        let Parcel { spec, leaves, new_segments } = parcel;
        (self.told, self.in_last_batch) = (None, 0);
        if files.len() < new_segments.len() {
            let message = "cannot receive a batch: this process has too many open files";
            return Err(Error::new(ErrorKind::Io, message));
        }
        for (number, file) in new_segments.into_iter().zip(files) {
            self.by_number
                .insert(number, Known { segment: Arc::new(Segment::open(file)?), forks: 0 });
        }
        let tensors = leaves.into_iter().zip(spec.leaves()).map(|(leaf, spec)| match leaf {
            Leaf::Enclosed(tensor) => Ok(tensor),
            Leaf::InSegment(number) => self.tensor_in(number, spec),
        });
        Ok(Batch::from_parts(spec.keys().clone(), tensors.collect::<Result<_>>()?)?)
    }

    fn tensor_in(&mut self, number: u64, spec: &TensorSpec) -> Result<Tensor> {
        let loan = self.by_number.get_mut(&number).and_then(|known| {
            known.forks = forks();
            known.segment.lend(spec.byte_size()?)
        });
        let loan = loan.ok_or_else(|| Error::protocol("it filled memory that was not free"))?;
        self.in_last_batch += 1;
        Ok(Tensor::from_owner(spec.dtype(), spec.shape(), loan)?)
    }
}
