//! How the result of a background save reaches the caller.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::Mutex;

use crate::{Error, Result, interrupt};

/// What a completed save did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Saved {
    /// The step that it saved.
    pub step: u64,
    /// The bytes that it wrote, with the manifest's.
    pub bytes_written: u64,
    /// The bytes that were on the disk already, in earlier checkpoints or in a part's own files.
    pub bytes_shared: u64,
}

/// Failures whose [`Saving`] was dropped before it was asked, the oldest first.
pub(super) type Unreported = Arc<Mutex<VecDeque<Error>>>;

/// A save that is being written in the background.
///
/// Dropping it does not stop the save. If the save then fails, the next
/// [`commit`](super::Draft::commit) or [`Checkpoints::wait`](super::Checkpoints::wait) says so.
#[derive(Debug)]
pub struct Saving {
    outcome: Arc<Outcome>,
    end: End,
}

/// The end of a save: its thread then drops the other side of this channel.
#[derive(Clone, Debug)]
pub(super) struct End(Receiver<Infallible>);

impl End {
    pub(super) fn has_come(&self) -> bool {
        self.0.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub(super) fn wait(&self) -> Result<()> {
        interrupt::receive(&self.0).map(drop)
    }
}

#[derive(Debug)]
struct Outcome {
    step: u64,
    /// Set when the save ends, and taken out by whoever reports it.
    result: Mutex<Option<Result<Saved>>>,
    unreported: Unreported,
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.result.get_mut().take() {
            tracing::error!(step = self.step, %error, "a checkpoint was not saved");
            self.unreported
                .lock()
                .push_back(Error::EarlierSave { step: self.step, error: Box::new(error) });
        }
    }
}

impl Saving {
    /// A save of `step`, and the function that its thread calls with the result.
    pub(super) fn new(
        step: u64,
        unreported: Unreported,
    ) -> (Self, impl FnOnce(Result<Saved>) + Send) {
        let outcome = Arc::new(Outcome { step, result: Mutex::new(None), unreported });
        let (running, end) = crossbeam_channel::bounded(0);
        let saving = Self { outcome: outcome.clone(), end: End(end) };
        let finish = move |result| {
            *outcome.result.lock() = Some(result);
            drop(outcome);
            drop(running);
        };
        (saving, finish)
    }

    pub(super) fn end(&self) -> End {
        self.end.clone()
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_finished(&self) -> bool {
        self.end.has_come()
    }

    /// Waits until the checkpoint is on the disk. After an error the earlier checkpoints are whole.
    ///
    /// An [`Interrupt`](crate::Interrupt) or [`with_timeout`](crate::with_timeout) ends the wait
    /// and not the save, which goes on as if this had been dropped.
    pub fn wait(self) -> Result<Saved> {
        self.end.wait()?;
        self.outcome.result.lock().take().expect("only this takes the result, and it runs once")
    }
}
