//! A batch between its selection and the caller.

use std::io::ErrorKind;
use std::sync::Arc;

use stepwell_batch::Batch;

use super::buffer::Elements;
use super::finish::Gathered;
use super::gather::{Memory, gather, gather_into};
use crate::core::{Plan, Request};
use crate::error::{Error, Result};
use crate::ops::reading::Reading;
use crate::ops::shared::Shared;

/// A step that fails leaves it as it was, to be tried again.
pub(super) enum Selected {
    Planned(Arc<Reading>, Plan),
    Gathered(Gathered),
}

impl Selected {
    /// Copies the rows, unless that has been done.
    pub(super) fn gather(&mut self, shared: &Shared, threads: usize) -> Result<&mut Gathered> {
        if let Self::Planned(reading, plan) = self {
            *self = Self::Gathered(gather(shared, reading, plan, Memory::Pool { threads })?);
        }
        let Self::Gathered(gathered) = self else { unreachable!("it was gathered above") };
        Ok(gathered)
    }

    /// Hands the batch over, after which this is spent.
    pub(super) fn take(&mut self, shared: &Shared, threads: usize) -> Result<Batch> {
        self.gather(shared, threads)?.with_new_rewards()
    }

    /// Like [`Self::take`], into tensors that the reading has checked.
    pub(super) fn take_into(
        &mut self,
        shared: &Shared,
        threads: usize,
        out: &mut Batch,
    ) -> Result<()> {
        match self {
            // The function for new rewards is shown a batch of the replay's own.
            Self::Planned(reading, plan) if reading.relabelling.is_none() => {
                gather_into(shared, reading, plan, threads, out)
            }
            _ => copy_into(out, &self.take(shared, threads)?),
        }
    }
}

/// Overwrites each tensor of `out` with that of `batch`, which is contiguous and has its size.
pub(super) fn copy_into(out: &mut Batch, batch: &Batch) -> Result<()> {
    for (path, target) in out.iter_mut() {
        let source = batch.get(path)?;
        let bytes = source.as_bytes();
        let strings = if bytes.is_some() { &[] } else { source.as_slice()? };
        Elements::of(target)?.overwrite(bytes.unwrap_or_default(), strings);
    }
    Ok(())
}

/// Whether a batch that failed with `error` is kept for the caller's next try.
///
/// One whose wait was cut short always is. So is a queue's, whose items would be lost, unless its rows are.
pub(super) fn is_tried_again(shared: &Shared, request: Request, error: &Error) -> bool {
    match error {
        Error::Interrupted | Error::Timeout { .. } => true,
        Error::Damaged { .. } => false,
        Error::Io { error, .. }
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::UnexpectedEof | ErrorKind::InvalidData
            ) =>
        {
            false
        }
        _ => shared.core().consumes(request),
    }
}
