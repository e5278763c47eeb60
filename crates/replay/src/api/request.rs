//! One batch, with options.

use std::time::Duration;

use stepwell_batch::{Batch, Spec};

use super::replay::Replay;
use crate::config::owned_keys;
use crate::error::Result;
use crate::ops::SampleOptions;

/// [`Replay::sample`] with options: which keys, into whose memory, and how long to wait. Keep one to
/// draw many batches.
///
/// ```
/// use stepwell_replay::{Replay, batch};
///
/// let replay = Replay::builder().windows(2).build()?;
/// replay.writer().add_many(&batch! { "x" => [1u8, 2], "y" => [3u8, 4] })?;
///
/// let request = replay.request(3).keys(["x"]);
/// let mut batch = request.sample()?;
/// assert_eq!(batch.keys().paths(), ["x"]);
/// for _ in 0..10 {
///     request.sample_into(&mut batch)?;
///     assert_eq!(batch.as_slice::<u8>("x")?, [1, 2, 1, 2, 1, 2]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SampleRequest<'a> {
    replay: &'a Replay,
    options: SampleOptions,
}

impl Replay {
    /// The options for batches of `items`. They use the same random numbers as [`sample`](Self::sample).
    pub fn request(&self, items: usize) -> SampleRequest<'_> {
        SampleRequest { replay: self, options: SampleOptions::new(items) }
    }
}

impl SampleRequest<'_> {
    /// Returns only these keys, or trees of keys, and spares copying the others. `step_id`, `weight`,
    /// `mask` and what is under `next` come only if they are listed. The same items are drawn either way.
    pub fn keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.keys = Some(owned_keys(keys));
        self
    }

    /// Gives up with [`Error::Timeout`](crate::Error::Timeout) after waiting this long.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// As [`Sampler::threads`](crate::Sampler::threads).
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = threads;
        self
    }

    /// As [`Sampler::for_evaluation`](crate::Sampler::for_evaluation).
    pub fn for_evaluation(mut self) -> Self {
        self.options.request.is_training = false;
        self
    }

    /// The dtypes and whole shapes of a batch, to make memory for [`sample_into`](Self::sample_into).
    /// `None` before the replay has a spec, and for keys that span whole episodes.
    pub fn spec(&self) -> Result<Option<Spec>> {
        self.replay.0.batch_spec(&self.options)
    }

    /// Draws a batch, and waits until it can.
    pub fn sample(&self) -> Result<Batch> {
        self.replay.0.sample(&self.options)
    }

    /// Draws a batch into the tensors of `out`, whose keys choose what is returned.
    ///
    /// Each has the dtype and the shape that [`sample`](Self::sample) would give it, though ids may have
    /// [any of their forms](crate::StepId::from_tensor). Otherwise nothing is drawn. For memory of your
    /// own, such as pinned pages, use [`Tensor::from_owner`](crate::Tensor::from_owner) and keep no
    /// clone: as with any write, a tensor that is shared or strided gets new memory first.
    ///
    /// Numbers go straight from the store to `out`, except under hindsight. Whole episodes are
    /// refused, since their batches differ in length.
    pub fn sample_into(&self, out: &mut Batch) -> Result<()> {
        self.replay.0.sample_into(&self.options, out)
    }
}
