//! A stream of batches, which can be gathered ahead.

use std::fmt;
use std::time::Duration;

use stepwell_batch::{Batch, Spec};
use stepwell_streams::{State, Stream};

use super::replay::Replay;
use crate::config::owned_keys;
use crate::error::Result;
use crate::ops::BatchStream;

/// An endless [`Stream`] of batches, each as [`Replay::sample`] would give it. It ends when the replay
/// is closed.
///
/// ```
/// use stepwell_replay::{Replay, Stream, batch};
///
/// let replay = Replay::builder().windows(2).seed(7).build()?;
/// replay.writer().add_many(&batch! { "x" => (0..100).collect::<Vec<u8>>() })?;
///
/// let mut batches = replay.sampler(16).ahead(2);
/// assert_eq!(batches.next()?.get("x")?.shape(), [16, 2]);
///
/// let state = batches.save()?;
/// let next = batches.next()?;
/// batches.load(&state)?;
/// assert_eq!(batches.next()?, next);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Sampler(BatchStream);

impl Replay {
    /// A stream of batches of `items` each, with random numbers of its own.
    pub fn sampler(&self, items: usize) -> Sampler {
        Sampler(BatchStream::new(&self.0, items))
    }
}

impl Sampler {
    /// Keeps up to `depth` more batches on their way, gathered by a background thread.
    ///
    /// They are still selected inside [`next`](Stream::next), on the caller's thread, and show the
    /// replay as it was then. So for one seed and depth, batches do not depend on timing. Those on
    /// their way are part of the stream's state, and are lost if it is dropped. With a depth
    /// above 65,536, `next` fails.
    pub fn ahead(mut self, depth: usize) -> Self {
        self.0.options().ahead = depth;
        self
    }

    /// Copies each batch on up to this many threads, where it is large enough to gain. Default: 1.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.options().batches.threads = threads;
        self
    }

    /// Makes `next` give up with [`Error::Timeout`](crate::Error::Timeout) after waiting this long. It may be asked again.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.options().batches.timeout = Some(timeout);
        self
    }

    /// Replaces the seed that it took from the replay's.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.options().seed = seed;
        self
    }

    /// Samples for a report or an evaluation: past the rate limit and the online queue, without
    /// removing items or zeroing priorities, and uncounted in the statistics.
    pub fn for_evaluation(mut self) -> Self {
        self.0.options().batches.request.is_training = false;
        self
    }

    /// As [`SampleRequest::keys`](crate::SampleRequest::keys). A saved state fits only a sampler with the same list.
    pub fn keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.options().batches.keys = Some(owned_keys(keys));
        self
    }

    /// As [`SampleRequest::spec`](crate::SampleRequest::spec).
    pub fn spec(&self) -> Result<Option<Spec>> {
        self.0.batch_spec()
    }

    /// Like [`next`](Stream::next), into the tensors of `out` as for [`SampleRequest::sample_into`](crate::SampleRequest::sample_into).
    ///
    /// `out` has some or all of the sampler's [`keys`](Self::keys). A batch that was gathered
    /// [ahead](Self::ahead) is copied once more.
    pub fn next_into(&mut self, out: &mut Batch) -> stepwell_streams::Result<()> {
        Ok(self.0.next_into(out)?)
    }
}

impl Stream for Sampler {
    type Item = Batch;

    fn next(&mut self) -> stepwell_streams::Result<Batch> {
        Ok(self.0.next()?)
    }

    fn save(&self) -> stepwell_streams::Result<State> {
        Ok(self.0.save())
    }

    fn load(&mut self, state: &State) -> stepwell_streams::Result<()> {
        self.0.load(state)
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
