//! Setting a replay up.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use stepwell_batch::{Batch, Spec, Tensor};
use stepwell_streams::{BoxError, Checkpoint};

use super::replay::Replay;
use crate::config::{
    Capacity, ItemKind, Offsets, RewardFunction, Role, SamplesPerInsert, Stack, StepPriorities,
    Transitions, Windows, owned_keys,
};
use crate::error::Result;
use crate::ops::Blueprint;
use crate::select::Selector;

/// A replay's settings. With none given it holds any number of single steps and samples them uniformly.
///
/// Where a setting takes keys, each names a leaf or a whole tree, and also the same one under `next/`.
/// A key that the steps lack is an error, at [`build`](Self::build) if a [`spec`](Self::spec) is
/// given and otherwise at the first step.
#[must_use]
pub struct Builder(pub(super) Blueprint);

impl Replay {
    /// The settings, to be ended with [`Builder::build`] or [`Builder::restore`].
    pub fn builder() -> Builder {
        Builder(Blueprint::default())
    }
}

impl Builder {
    /// Makes items windows: of a length, or as a [`Windows`] says.
    pub fn windows(mut self, windows: impl Into<Windows>) -> Self {
        self.0.choices.items = ItemKind::Windows(windows.into());
        self
    }

    /// Makes items transitions.
    pub fn transitions(mut self, transitions: Transitions) -> Self {
        self.0.choices.items = ItemKind::Transitions(transitions);
        self
    }

    /// Replaces the reward function of [`Hindsight`](crate::Hindsight), which [saved settings](crate::SavedReplay::builder) lack.
    pub fn hindsight_reward(
        mut self,
        reward: impl Fn(&Batch) -> Result<Tensor, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.0.choices.hindsight_reward = Some(RewardFunction::new(Arc::new(reward)));
        self
    }

    /// Makes every step an item, with each key read at offsets of its own.
    pub fn offsets(mut self, offsets: Offsets) -> Self {
        self.0.choices.items = ItemKind::Offsets(offsets);
        self
    }

    /// Makes items whole episodes, once they have ended. A batch is `[B, T, ...]`, padded with zeros
    /// to its longest episode, and has a `mask` key, `bool[B, T]`, that is true on real steps.
    pub fn episodes(mut self) -> Self {
        self.0.choices.items = ItemKind::Episodes;
        self
    }

    /// Returns each step of `keys` with the `depth - 1` before it, oldest first, on a new axis after
    /// the batch's own. The first frame of an episode, or the oldest one held, fills in for those
    /// before it. Each frame is stored once.
    pub fn stack(self, keys: impl IntoIterator<Item = impl Into<String>>, depth: usize) -> Self {
        self.stack_with(keys, Stack::new(depth))
    }

    /// Like [`stack`](Self::stack), for frames that start with zeros or are joined along an axis.
    pub fn stack_with(
        mut self,
        keys: impl IntoIterator<Item = impl Into<String>>,
        stack: Stack,
    ) -> Self {
        self.0.choices.stacks.add(keys, stack);
        self
    }

    /// How much is held. Default: everything.
    pub fn capacity(mut self, capacity: Capacity) -> Self {
        self.0.choices.capacity = capacity;
        self
    }

    /// Under [`Capacity::Items`] or [`remove_on_sample`](Self::remove_on_sample), keeps this many steps
    /// before each writer's oldest item, to be read by [position](crate::Positions). Default: 0.
    pub fn history(mut self, steps: usize) -> Self {
        self.0.choices.history = steps;
        self
    }

    /// What chooses the items. Default: [`Uniform`](crate::Uniform).
    pub fn selector(mut self, selector: impl Selector) -> Self {
        (self.0.selector, self.0.lacks_selector) = (Box::new(selector), false);
        self
    }

    /// Gives priorities to steps, and not to items.
    pub fn step_priorities(mut self, priorities: StepPriorities) -> Self {
        self.0.choices.step_priorities = Some(priorities);
        self
    }

    /// Removes each item that is sampled for training. A sample then waits for a whole batch of items.
    ///
    /// A full replay still evicts its oldest; use [`rate_limit`](Self::rate_limit) to hold writers back.
    /// A removed item's steps go once its writer's older items have. Under [`Capacity::Items`], the
    /// oldest is also evicted when more removed items than that wait so.
    pub fn remove_on_sample(mut self) -> Self {
        self.0.choices.remove_on_sample = true;
        self
    }

    /// Makes samples wait until this many items are held. Default: 1.
    pub fn min_items(mut self, items: usize) -> Self {
        self.0.choices.min_items = items.max(1);
        self
    }

    /// Makes adds and training samples wait for each other.
    pub fn rate_limit(mut self, limiter: SamplesPerInsert) -> Self {
        self.0.limiter = Some(limiter);
        self
    }

    /// The seed of all sampling. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.choices.seed = seed;
        self
    }

    /// The keys, dtypes and shapes of one step. Default: those of the first step added.
    pub fn spec(mut self, spec: Spec) -> Self {
        self.0.spec = Some(spec);
        self
    }

    /// Whether a key `k` and the key `next/k` are stored once. Default: true.
    ///
    /// Each step's `k` must then be the `next/k` of the step before it in the episode, and an add
    /// checks that. The observation at an episode's end is kept, so samples never lose it.
    pub fn share_observations(mut self, share: bool) -> Self {
        self.0.choices.share_observations = share;
        self
    }

    /// Gives a role to another key, such as `key(Role::Reward, "rew")`. The steps must have a
    /// key that is given a flag's role or the reward's.
    pub fn key(mut self, role: Role, key: impl Into<String>) -> Self {
        self.0.choices.role_keys[role as usize] = key.into();
        self
    }

    /// Lets no key be this flag, or the reward. A key of that name is then stored like any other.
    pub fn without_role(self, role: Role) -> Self {
        self.key(role, Role::NO_KEY)
    }

    /// Lets [`Replay::update`] overwrite `keys`. They cannot be strings, episode flags, shared
    /// observations or compressed.
    pub fn updatable(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.choices.updatable.extend(owned_keys(keys));
        self
    }

    /// Like [`updatable`](Self::updatable), for values that can be recomputed, such as latent states.
    /// A checkpoint does not write them again after an update, so they may come back older.
    pub fn cache(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.choices.caches.extend(owned_keys(keys));
        self
    }

    /// Makes every key [updatable](Self::updatable) that can be, for steps whose keys are not known yet.
    pub fn all_updatable(mut self) -> Self {
        self.0.choices.all_updatable = true;
        self
    }

    /// Compresses `keys` without loss, by storing what changes from one of a writer's steps to the next.
    ///
    /// Each add compresses its own steps, and the gathering thread decodes a few steps more than it
    /// samples. What does not shrink is kept as it is, as are strings and keys of up to 64 bytes.
    pub fn compress(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.choices.compressed.extend(owned_keys(keys));
        self
    }

    /// Keeps memory within `budget` bytes by moving the oldest chunks to files under `directory`.
    ///
    /// The [`capacity`](Self::capacity) still says what is held, and samples are the same as without
    /// spilling. A writer's thread does the writing. The files go with the replay, or after a crash
    /// when the next replay uses the directory.
    pub fn spill(mut self, directory: impl Into<PathBuf>, budget: usize) -> Self {
        self.0.choices.spill = Some((directory.into(), budget));
        self
    }

    /// Gives every chunk room for this many steps. By default chunks grow with the replay.
    pub fn chunk_steps(mut self, steps: usize) -> Self {
        self.0.choices.chunk_steps = Some(steps);
        self
    }

    /// The most bytes of evicted or overwritten steps that a save in progress may keep before adds
    /// and updates wait for it. Default: 64 MiB, and under a byte budget at most a 32nd of that.
    /// Nothing waits for a checkpoint that has not been committed.
    pub fn save_buffer(mut self, bytes: usize) -> Self {
        self.0.choices.save_buffer = bytes;
        self
    }

    /// The nonzero number in every [`StepId`](crate::StepId) that tells this replay's from others'.
    /// Default: random, so two runs with one seed differ in their ids alone. A restored replay keeps
    /// the saved one's.
    pub fn identity(mut self, identity: u32) -> Self {
        self.0.identity = Some(identity);
        self
    }

    /// Any text, to be saved with the settings: which run or environment the steps are from, say.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.0.choices.note = note.into();
        self
    }

    /// Has [`restore`](Self::restore) leave the writer of this name in the middle of its episode, for
    /// [`Replay::named_writer`] to go on with. Do so only if its environment is restored too.
    pub fn resume_writer(mut self, name: impl Into<String>) -> Self {
        self.0.resumed_writers.push(name.into());
        self
    }

    /// Makes an empty replay. It takes no memory for steps until they come.
    pub fn build(self) -> Result<Replay> {
        Ok(Replay(Arc::new(self.0.build()?)))
    }

    /// Makes a replay with these settings and the steps that `checkpoint` holds as `name`.
    ///
    /// With the saved replay's settings, it is that replay exactly. Any may differ, except for the
    /// spec, `share_observations`, and which keys of up to 64 bytes are updatable. If the items differ,
    /// their priorities start afresh. Open episodes are closed as truncated, but see
    /// [`resume_writer`](Self::resume_writer). Without a byte budget it reads on up to 8 threads.
    ///
    /// ```
    /// use stepwell_replay::{Capacity, Replay, batch};
    /// use stepwell_replay::Checkpoints;
    ///
    /// # let directory = tempfile::tempdir()?;
    /// let replay = Replay::builder().windows(2).build()?;
    /// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3, 4] })?;
    /// let mut checkpoints = Checkpoints::open(&directory)?;
    /// checkpoints.begin(4).part("replay", &replay).commit()?.wait()?;
    ///
    /// let checkpoint = checkpoints.latest()?.expect("one was saved");
    /// let smaller = Replay::builder().windows(3).capacity(Capacity::Steps(3)).restore(&checkpoint, "replay")?;
    /// assert_eq!(smaller.sample(1)?.as_slice::<u8>("x")?, [2, 3, 4]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn restore(self, checkpoint: &Checkpoint, name: &str) -> Result<Replay> {
        Ok(Replay(Arc::new(self.0.restore(&checkpoint.part(name)?)?)))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("options", &self.0.choices)
            .field("selector", &self.0.selector.name())
            .finish_non_exhaustive()
    }
}
