//! Gathering batches on a background thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;
use stepwell_batch::Batch;
use stepwell_streams::PendingBatch;

use super::finish::Gathered;
use super::selected::Selected;
use crate::error::{Error, Result};
use crate::mem;
use crate::ops::shared::Shared;
use crate::sync::{Deadline, Monitor};

/// A batch on its way, which a sampler and its saved states share.
pub(super) struct Pending(Errand);

/// What a thread needs to gather one batch.
#[derive(Clone)]
struct Errand {
    shared: Arc<Shared>,
    threads: usize,
    /// Empty while a thread has the batch out to gather it.
    place: Arc<Monitor<Option<Selected>>>,
}

impl Errand {
    /// Gathers the batch and puts it back, also if that fails.
    fn run(&self, mut selected: Selected) -> Result<()> {
        let gather = || selected.gather(&self.shared, self.threads).map(drop);
        let result = catch_unwind(AssertUnwindSafe(gather));
        *self.place.lock() = Some(selected);
        self.place.wake_all();
        result.unwrap_or_else(|panic| {
            Err(Error::callback("the gather thread", Error::panic_message(&*panic)))
        })
    }
}

impl Pending {
    /// A batch that no background thread works on.
    pub(super) fn new(shared: &Arc<Shared>, threads: usize, selected: Selected) -> Arc<Self> {
        let place = Monitor::new(Some(selected));
        Arc::new(Self(Errand { shared: shared.clone(), threads, place }))
    }

    /// Waits for the batch. If the background thread could not gather it, this one tries.
    pub(super) fn batch(&self, deadline: &mut Deadline) -> Result<Batch> {
        let (Self(errand), monitor) = (self, &self.0.place);
        let mut gathered = loop {
            let mut place = monitor.lock();
            monitor.wait_for_copy(
                &mut place,
                deadline,
                "a batch to be gathered",
                Option::is_some,
            )?;
            if let Some(Selected::Gathered(gathered)) = &*place {
                break gathered.clone();
            }
            let planned = place.take().expect("the wait is over");
            drop(place);
            errand.run(planned)?;
        };
        if !gathered.lacks_rewards() {
            return gathered.with_new_rewards();
        }
        // The user's function runs under no lock. If two threads call it, both get the first answer.
        let batch = gathered.with_new_rewards()?;
        let mut place = monitor.lock();
        let Some(Selected::Gathered(kept)) = &mut *place else { unreachable!("it was gathered") };
        if kept.lacks_rewards() {
            *kept = Gathered::complete(batch);
        }
        kept.clone().with_new_rewards()
    }
}

impl PendingBatch for Pending {
    fn wait(&self) -> stepwell_streams::Result<Batch> {
        Ok(self.batch(&mut Deadline::new(None))?)
    }
}

impl Drop for Pending {
    /// The background thread may not have let go yet, and writing to a batch that it shares would copy that.
    fn drop(&mut self) {
        let _freed_without_the_lock = self.0.place.lock().take();
    }
}

type Job = (Errand, Selected);

/// The background thread, which starts with its first batch. It finishes every batch before it ends, since a
/// saved state may hold any.
#[derive(Default)]
pub(super) struct GatherThread(Option<(Sender<Job>, JoinHandle<()>)>);

impl GatherThread {
    pub(super) fn gather(
        &mut self,
        shared: &Arc<Shared>,
        threads: usize,
        selected: Selected,
    ) -> Arc<Pending> {
        if self.0.is_none() {
            let (errands, queue) = crossbeam_channel::unbounded::<Job>();
            let work = move || {
                mem::stay_in_background();
                queue.into_iter().for_each(|(errand, selected)| _ = errand.run(selected));
            };
            self.0 = Some(errands)
                .zip(thread::Builder::new().name("stepwell-gather".into()).spawn(work).ok());
        }
        let errand = Errand { shared: shared.clone(), threads, place: Monitor::new(None) };
        match &self.0 {
            Some((errands, _)) => {
                let sent = errands.send((errand.clone(), selected));
                assert!(sent.is_ok(), "the thread lives until the sender is dropped");
            }
            // The system has no thread to spare, which costs speed and nothing else.
            None => _ = errand.run(selected),
        }
        Arc::new(Pending(errand))
    }
}

impl Drop for GatherThread {
    fn drop(&mut self) {
        if let Some((errands, thread)) = self.0.take() {
            drop(errands);
            _ = thread.join();
        }
    }
}
