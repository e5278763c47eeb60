//! A stream of batches from another process's replay.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use stepwell_batch::Batch;
use stepwell_streams::{State, Stream};

use super::connection::{Connection, Deadline};
use super::unpacking::Segments;
use crate::error::Result;
use crate::protocol::{Request, SamplerOptions, SamplerRequest};

/// The settings of a [`Sampler`], from [`Client::sampler`](crate::Client::sampler). Each means what it does
/// for the replay's own [`Sampler`](stepwell_replay::Sampler).
#[derive(Clone, Debug)]
#[must_use]
pub struct SamplerBuilder {
    folder: PathBuf,
    options: SamplerOptions,
    timeout: Option<Duration>,
}

impl SamplerBuilder {
    pub(super) fn new(folder: &Path, items: usize) -> Self {
        let options = SamplerOptions { items, threads: 1, ..SamplerOptions::default() };
        Self { folder: folder.to_owned(), options, timeout: None }
    }

    /// Gathers only these keys.
    pub fn keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.keys = Some(keys.into_iter().map(Into::into).collect());
        self
    }

    /// Has the owner copy each batch on up to this many threads. Default: 1.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = threads;
        self
    }

    /// Makes `next` give up after waiting this long. It may be asked again.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Replaces the seed that it would take from the replay's.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = Some(seed);
        self
    }

    /// Samples past the rate limit and the online queue, without removing or counting anything.
    pub fn for_evaluation(mut self) -> Self {
        self.options.is_for_evaluation = true;
        self
    }

    /// Has the owner make the sampler.
    pub fn open(self) -> Result<Sampler> {
        let mut connection = Connection::open(&self.folder)?;
        let state =
            connection.call(&Request::OpenSampler(self.options), &Deadline::after(self.timeout))?;
        Ok(Sampler { connection, segments: Segments::default(), state, timeout: self.timeout })
    }
}

/// An endless [`Stream`] of batches. It ends when the replay is closed, and fails when the owner is gone.
///
/// The owner gathers each large tensor straight into shared memory. It is yours to keep and to write to,
/// also after the owner has ended, and is filled again once you drop it. To have batches gathered while
/// you work, use [`prefetch`](Stream::prefetch).
///
/// Its state is that of the replay's own [`Sampler`](stepwell_replay::Sampler), so either loads the other's.
pub struct Sampler {
    connection: Connection,
    segments: Segments,
    /// That of the owner's sampler, after the last batch that was handed out.
    state: State,
    timeout: Option<Duration>,
}

impl Stream for Sampler {
    type Item = Batch;

    fn next(&mut self) -> stepwell_streams::Result<Batch> {
        let request = Request::Sampler(SamplerRequest::Next(self.segments.stock(&self.connection)));
        let (parcel, state) = self.connection.call(&request, &Deadline::after(self.timeout))?;
        self.state = state;
        Ok(self.segments.unpack(parcel, &self.connection.take_files())?)
    }

    fn save(&self) -> stepwell_streams::Result<State> {
        Ok(self.state.clone())
    }

    fn load(&mut self, state: &State) -> stepwell_streams::Result<()> {
        state.check_fits(&self.state)?;
        let request = Request::Sampler(SamplerRequest::Load(state.clone()));
        self.connection.call::<()>(&request, &Deadline::after(self.timeout))?;
        self.state = state.clone();
        Ok(())
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sampler").field("state", &self.state).finish_non_exhaustive()
    }
}
