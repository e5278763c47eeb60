//! Gathering batches on a background thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Receiver, Sender};
use stepwell_batch::Batch;
use stepwell_streams::PendingBatch;

use super::finish::Gathered;
use crate::error::{Error, Result};
use crate::mem;

/// A batch on its way. The gather thread keeps no share of it, so writing to one that was handed out
/// copies nothing.
pub(super) struct Pending {
    coming: Receiver<Result<Gathered>>,
    arrived: OnceLock<Result<Batch>>,
}

impl Pending {
    pub(super) fn arrived(batch: Batch) -> Arc<Self> {
        Arc::new(Self { coming: crossbeam_channel::never(), arrived: Ok(batch).into() })
    }
}

impl PendingBatch for Pending {
    fn wait(&self) -> stepwell_streams::Result<Batch> {
        let panicked = |_| Err(Error::callback("the gather thread", "it panicked"));
        let receive = || self.coming.recv().unwrap_or_else(panicked)?.with_new_rewards();
        Ok(self.arrived.get_or_init(receive).clone()?)
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// The background thread, which starts with its first job. It finishes every job before it ends, since a
/// saved state may hold any.
#[derive(Default)]
pub(super) struct GatherThread(Option<(Sender<Job>, JoinHandle<()>)>);

impl GatherThread {
    pub(super) fn gather(
        &mut self,
        gather: impl FnOnce() -> Result<Gathered> + Send + 'static,
    ) -> Arc<Pending> {
        let (result, coming) = crossbeam_channel::bounded(1);
        let job = move || _ = catch_unwind(AssertUnwindSafe(move || _ = result.send(gather())));
        if self.0.is_none() {
            let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
            let work = move || {
                mem::stay_in_background();
                queue.into_iter().for_each(|job| job());
            };
            self.0 = Some(jobs)
                .zip(thread::Builder::new().name("stepwell-gather".into()).spawn(work).ok());
        }
        match &self.0 {
            Some((jobs, _)) => {
                jobs.send(Box::new(job)).expect("the thread lives until the sender is dropped")
            }
            // The system has no thread to spare, which costs speed and nothing else.
            None => job(),
        }
        Arc::new(Pending { coming, arrived: OnceLock::new() })
    }
}

impl Drop for GatherThread {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}
