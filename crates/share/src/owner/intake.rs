//! A client's writer in the owner's process, with the ring that feeds it.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use stepwell_batch::TensorSpec;
use stepwell_replay::{Replay, Writer};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{LONGEST_WAIT, RingOffer};
use crate::ring::Collector;

/// `None` once the writer is closed. No holder of the lock waits for longer than [`LONGEST_WAIT`].
type Slot = Arc<Mutex<Option<Open>>>;

/// All writers that have a ring, by number, so that any thread can take in their steps.
#[derive(Clone, Default)]
pub(super) struct Intakes(Arc<Mutex<BTreeMap<u64, Slot>>>);

/// A session's writer. Dropping it takes in what was published, and ends the episode.
pub(super) struct Intake {
    all: Intakes,
    number: u64,
    slot: Slot,
}

struct Open {
    replay: Replay,
    writer: Writer,
    ring: Option<Collector>,
    /// Why a published step was lost. Later steps would not follow on, so every call gets this.
    failure: Option<Error>,
}

impl Intakes {
    pub(super) fn open(&self, replay: &Replay, writer: Writer) -> Intake {
        let number = writer.number();
        let open = Open { replay: replay.clone(), writer, ring: None, failure: None };
        Intake { all: self.clone(), number, slot: Arc::new(Mutex::new(Some(open))) }
    }

    pub(super) fn flush(&self) {
        let slots = Vec::from_iter(self.0.lock().values().cloned());
        for slot in slots {
            // A failure is kept for the writer's own client.
            _ = slot.lock().as_mut().map(|open| open.empty_ring(Duration::ZERO));
        }
    }
}

impl Intake {
    fn with_open<T>(&self, work: impl FnOnce(&mut Open) -> T) -> T {
        work(self.slot.lock().as_mut().expect("it is open until it is dropped"))
    }

    /// Takes in the steps that were published, and then does `work`.
    pub(super) fn with_writer<T>(
        &self,
        wait: Duration,
        work: impl FnOnce(&mut Writer) -> stepwell_replay::Result<T>,
    ) -> Result<T> {
        self.with_open(|open| {
            open.empty_ring(wait)?;
            Ok(work(&mut open.writer)?)
        })
    }

    /// Takes in the steps that were published. False if some are left for another try.
    pub(super) fn try_to_empty(&self) -> bool {
        let emptied = self.with_open(|open| open.empty_ring(LONGEST_WAIT));
        !emptied.is_err_and(|error| error.kind() == ErrorKind::Timeout)
    }

    /// A new ring, unless each step needs the replay's permission. Any earlier ring has been emptied.
    pub(super) fn offer_ring(&self) -> Option<(RingOffer, OwnedFd)> {
        let offer = self.with_open(|open| {
            let spec = open.replay.spec().filter(|_| !open.replay.has_rate_limit())?.clone();
            let (ring, file) = Collector::create(&spec)?;
            open.ring = Some(ring);
            Some((RingOffer { spec, shares_observations: open.replay.shares_observations() }, file))
        });
        offer.inspect(|_| _ = self.all.0.lock().insert(self.number, self.slot.clone()))
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        while !std::thread::panicking() && !self.try_to_empty() {}
        *self.slot.lock() = None;
        self.all.0.lock().remove(&self.number);
    }
}

impl Open {
    /// If it gives up waiting, the steps that are left stay in the ring.
    fn empty_ring(&mut self, wait: Duration) -> Result<()> {
        self.writer.set_timeout(Some(wait));
        match self.add_published() {
            Err(error) if error.gave_up() => return Err(error),
            Err(error) if error.kind() == ErrorKind::Closed => self.fail(error),
            Err(error) => {
                let lost =
                    "a step was lost after its add had returned, and all since. Make a new writer";
                self.fail(Error::new(error.kind(), format_args!("{lost}. The cause: {error}")));
            }
            Ok(()) => {}
        }
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn add_published(&mut self) -> Result<()> {
        let (Some(ring), Some(spec)) = (&mut self.ring, self.replay.spec()) else { return Ok(()) };
        for _ in 0..ring.waiting()? {
            let (priority, mut bytes) = ring.oldest();
            let sizes = spec.leaves().iter().filter_map(TensorSpec::byte_size);
            let values =
                SmallVec::<[_; 16]>::from_iter(sizes.filter_map(|size| bytes.split_off(..size)));
            self.writer.add_bytes(&values, priority)?;
            drop(values);
            ring.take_oldest();
        }
        Ok(())
    }

    fn fail(&mut self, error: Error) {
        self.writer.end_episode();
        (self.ring, self.failure) = (None, Some(error));
    }
}
