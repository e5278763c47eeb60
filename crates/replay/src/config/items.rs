//! What one sample is, as users describe it. `kind` turns that into offsets.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use stepwell_batch::{Batch, Tensor};
use stepwell_streams::BoxError;

use super::keys::{NEXT, owned_keys};
use super::view::View;
use crate::error::Error;

/// Runs of consecutive steps of one writer, sampled as `[B, T, ...]`.
///
/// By default every run is a window and windows cross episodes, with DreamerV3's annotation: in the
/// batch, `is_first` is set on each window's first step, and `is_last` before each `is_first`.
///
/// ```
/// use stepwell_replay::{Fifo, Replay, Windows, batch};
///
/// let r2d2 = Windows::new(3).stride(2).burn_in(1).padded().first_step_only(["state"]);
/// let queue = Replay::builder().windows(r2d2).selector(Fifo::new()).remove_on_sample().build()?;
/// let ends = [false, false, false, true];
/// queue.writer().add_many(&batch! { "x" => [1u8, 2, 3, 4], "state" => [5u8, 6, 7, 8], "is_last" => ends })?;
///
/// let batch = queue.sample(2)?;
/// assert_eq!(batch.as_slice::<u8>("x")?, [0, 1, 2, 3, /**/ 2, 3, 4, 0]);
/// assert_eq!(batch.as_slice::<bool>("mask")?, [false, true, true, true, /**/ true, true, true, false]);
/// assert_eq!(batch.as_slice::<u8>("state")?, [5, 6]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Windows {
    pub(super) length: usize,
    pub(super) stride: usize,
    pub(super) burn_in: usize,
    pub(super) within_episodes: bool,
    pub(super) padded: bool,
    pub(super) online: bool,
    pub(super) first_step_only: Vec<String>,
}

impl Windows {
    /// Windows of `length` steps.
    pub fn new(length: usize) -> Self {
        let first_step_only = Vec::new();
        Self {
            length,
            stride: 1,
            burn_in: 0,
            within_episodes: false,
            padded: false,
            online: false,
            first_step_only,
        }
    }

    /// The steps from one window's start to the next one's. Default: 1.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Puts `steps` more steps before each window, so that `T` is `steps + length`.
    ///
    /// Without [padding](Self::padded), a window needs all of them. With it, windows start at an
    /// episode's first step, and whatever of the prefix lies before that or has been evicted is masked.
    #[must_use]
    pub fn burn_in(self, steps: usize) -> Self {
        Self { burn_in: steps, ..self }
    }

    /// Confines each window to one episode, and leaves its flags as stored. An episode shorter than
    /// a window gives none.
    #[must_use]
    pub fn within_episodes(self) -> Self {
        Self { within_episodes: true, ..self }
    }

    /// Like [`within_episodes`](Self::within_episodes), with one more window wherever an episode
    /// ends in steps that none covers. It is filled with zeros, and batches get a `mask` key,
    /// `bool[B, T]`, that is true on real steps.
    #[must_use]
    pub fn padded(self) -> Self {
        Self { padded: true, ..self.within_episodes() }
    }

    /// DreamerV3's online mode: a writer's windows that start at its steps 1, 1 + T, 1 + 2T and so on
    /// also enter a queue, which training samples empty before they ask the selector.
    #[must_use]
    pub fn online(self) -> Self {
        Self { online: true, ..self }
    }

    /// Returns these keys, such as a recurrent state, for each window's first real step alone: `[B, ...]`.
    #[must_use]
    pub fn first_step_only(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { first_step_only: owned_keys(keys), ..self }
    }
}

impl From<usize> for Windows {
    fn from(length: usize) -> Self {
        Self::new(length)
    }
}

/// Single steps, sampled as `[B, ...]`. These are the default items.
///
/// ```
/// use stepwell_replay::{Fifo, Replay, Transitions, batch};
///
/// let replay = Replay::builder().transitions(Transitions::new().n_step(2, 0.5)).selector(Fifo::new()).build()?;
/// replay.writer().add_many(&batch! {
///     "obs" => [0u8, 1, 2],
///     "reward" => [1.0f32, 4.0, 8.0],
///     "terminated" => [false, false, true],
///     "next/obs" => [1u8, 2, 3],
/// })?;
///
/// let batch = replay.sample(1)?;
/// assert_eq!(batch.as_slice::<f32>("reward")?, [1.0 + 0.5 * 4.0]);
/// assert_eq!(batch.as_slice::<f32>("discount")?, [0.25]);
/// assert_eq!(batch.as_slice::<u8>("next/obs")?, [2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Transitions {
    pub(super) n_step: Option<(usize, f64)>,
    pub(super) hindsight: Option<Hindsight>,
}

impl Transitions {
    /// Steps as they were added.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks `m` steps ahead: `n`, or fewer at an episode's end and at a writer's newest step.
    ///
    /// `reward` becomes `Σ γᵏ·reward[t+k]` over those steps, and the keys under `next/` and the end
    /// flags are the last one's. Batches get a `discount` key, `[B]` in the reward's dtype: `γᵐ`, or
    /// 0 after termination. The target is then `reward + discount · value(next/obs)`.
    #[must_use]
    pub fn n_step(self, n: usize, gamma: f64) -> Self {
        Self { n_step: Some((n, gamma)), ..self }
    }

    /// Relabels goals in hindsight.
    #[must_use]
    pub fn hindsight(self, hindsight: Hindsight) -> Self {
        Self { hindsight: Some(hindsight), ..self }
    }
}

type Function = dyn Fn(&Batch) -> Result<Tensor, BoxError> + Send + Sync;

/// The user's function for the rewards of new goals.
#[derive(Clone)]
pub(crate) struct RewardFunction {
    function: Arc<Function>,
    /// What to say once it has panicked.
    panic: Arc<OnceLock<String>>,
}

impl RewardFunction {
    pub(crate) fn new(function: Arc<Function>) -> Self {
        Self { function, panic: Arc::default() }
    }

    fn call(&self, batch: &Batch) -> Result<Tensor, BoxError> {
        if let Some(message) = self.panic.get() {
            return Err(message.as_str().into());
        }
        catch_unwind(AssertUnwindSafe(|| (self.function)(batch))).unwrap_or_else(|panic| {
            Err(self.panic.get_or_init(|| Error::panic_message(&*panic)).as_str().into())
        })
    }
}

impl fmt::Debug for RewardFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a function")
    }
}

/// Hindsight experience replay (Andrychowicz et al., 2017). Only batches change, never stored steps.
///
/// ```
/// use stepwell_replay::{Hindsight, Replay, Tensor, Transitions, batch};
///
/// let hindsight = Hindsight::future("obs/at", "obs/goal", |batch| {
///     let (at, goal) = (batch.as_slice::<u8>("next/obs/at")?, batch.as_slice::<u8>("obs/goal")?);
///     Ok(Tensor::from(at.iter().zip(goal).map(|(at, goal)| f32::from(at == goal)).collect::<Vec<_>>()))
/// });
/// let replay = Replay::builder().transitions(Transitions::new().hindsight(hindsight.ratio(1.0))).build()?;
/// replay.writer().add(&batch! {
///     "obs" => { "at" => 0u8, "goal" => 9u8 },
///     "reward" => 0.0f32,
///     "next/obs" => { "at" => 1u8, "goal" => 9u8 },
/// })?;
///
/// let batch = replay.sample(1)?;
/// assert_eq!(batch.as_slice::<u8>("obs/goal")?, [1]);
/// assert_eq!(batch.as_slice::<f32>("reward")?, [1.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Hindsight {
    pub(super) achieved: String,
    pub(super) desired: String,
    pub(super) ratio: f64,
    /// Saved settings lack it.
    pub(super) reward: Option<RewardFunction>,
}

impl Hindsight {
    /// The "future" strategy: the goal under `desired`, and under `next/` + `desired` if that is stored,
    /// becomes `next/` + `achieved` of a uniformly chosen step of the same episode, this one or later.
    ///
    /// `reward` gets the batch with its new goals and returns rewards for all its rows, shaped like
    /// the batch's own. Those of the relabelled rows are used. It runs on the thread that takes the
    /// batch, or on one that saves it, and may use the replay. After a panic it is not called again.
    pub fn future(
        achieved: impl Into<String>,
        desired: impl Into<String>,
        reward: impl Fn(&Batch) -> Result<Tensor, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            achieved: achieved.into(),
            desired: desired.into(),
            ratio: 0.8,
            reward: Some(RewardFunction::new(Arc::new(reward))),
        }
    }

    /// The chance that a row is relabelled. Default: 0.8, the paper's four new goals for each real one.
    #[must_use]
    pub fn ratio(self, ratio: f64) -> Self {
        Self { ratio, ..self }
    }

    /// The key whose value at a later step becomes the goal.
    pub(crate) fn reached_key(&self) -> String {
        format!("{NEXT}{}", self.achieved)
    }

    /// The goal's key, and that key under `next/`.
    pub(crate) fn goal_keys(&self) -> [String; 2] {
        [self.desired.clone(), format!("{NEXT}{}", self.desired)]
    }

    /// Where [`Self::reached_key`] is read.
    pub(crate) fn view(&self) -> View {
        View::random_future(self.ratio)
    }

    pub(crate) fn rewards(&self, batch: &Batch) -> Result<Tensor, BoxError> {
        self.reward.as_ref().expect("the settings were checked").call(batch)
    }
}

impl fmt::Debug for Hindsight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { achieved, desired, ratio, .. } = self;
        write!(f, "Hindsight({achieved:?} for {desired:?}, ratio {ratio})")
    }
}
