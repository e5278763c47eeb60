//! The handle that users hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use stepwell_batch::{Batch, Spec, Tensor};
use stepwell_streams::checkpoint::{Lineage, Part, Snapshot};

use crate::config::{Capacity, Role};
use crate::core::{Stats, Usage};
use crate::error::Result;
use crate::index::{Episode, Index};
use crate::ops::{Description, Shared};
use crate::schema::Schema;
use crate::select::Masses;

/// A store of experience. Clones are handles to the same one, and every method takes `&self`.
#[derive(Clone)]
pub struct Replay(pub(super) Arc<Shared>);

impl Replay {
    /// The items that can be sampled.
    pub fn len(&self) -> usize {
        self.0.core().ask(Index::len)
    }

    /// Whether there is no item. There may be steps that have not made one yet.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The windows in the [online queue](crate::Windows::online), which training samples take first.
    ///
    /// ```
    /// use stepwell_replay::{Replay, Windows, batch};
    ///
    /// let replay = Replay::builder().windows(Windows::new(2).online()).build()?;
    /// replay.writer().add_many(&batch! { "x" => [0u8, 1, 2, 3, 4] })?;
    /// assert_eq!(replay.online_len(), 2);
    /// assert_eq!(replay.sample(1)?.as_slice::<u8>("x")?, [1, 2]);
    /// assert_eq!(replay.online_len(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn online_len(&self) -> usize {
        self.0.core().ask(Index::online_len)
    }

    /// The spec of one step, once it has been given or a step has come.
    pub fn spec(&self) -> Option<&Spec> {
        self.0.schema().map(Schema::spec)
    }

    /// How much it holds.
    pub fn capacity(&self) -> Capacity {
        self.0.core().settings().choices().capacity
    }

    /// The key that has `role`: the role's own [name](Role::name), or what [`Builder::key`](crate::Builder::key) was given.
    /// `None` after [`Builder::without_role`](crate::Builder::without_role).
    ///
    /// ```
    /// use stepwell_replay::{Replay, Role};
    ///
    /// let replay = Replay::builder().key(Role::Reward, "rew").without_role(Role::IsLast).build()?;
    /// assert_eq!([Role::Reward, Role::IsLast].map(|role| replay.key(role)), [Some("rew"), None]);
    /// # Ok::<(), stepwell_replay::Error>(())
    /// ```
    pub fn key(&self, role: Role) -> Option<&str> {
        Some(self.0.core().settings().key(role)).filter(|&key| key != Role::NO_KEY)
    }

    /// Whether it was given a [rate limit](crate::Builder::rate_limit).
    pub fn has_rate_limit(&self) -> bool {
        self.0.core().has_rate_limit()
    }

    /// Whether it [stores `k` and `next/k` once](crate::Builder::share_observations), and so checks that
    /// each step continues the one before.
    pub fn shares_observations(&self) -> bool {
        self.0.core().settings().choices().share_observations
    }

    /// What [`Builder::note`](crate::Builder::note) was given.
    pub fn note(&self) -> &str {
        &self.0.core().settings().choices().note
    }

    /// Its keys, counts, settings and bytes by key, for a person to read.
    pub fn describe(&self) -> Description {
        self.0.describe()
    }

    /// The fewest steps that make an item: for unpadded windows, their length.
    pub fn min_item_steps(&self) -> usize {
        self.0.core().settings().windowing().fewest_steps() as usize
    }

    /// The number that its step ids carry.
    pub fn identity(&self) -> u32 {
        self.0.core().identity()
    }

    /// Draws a batch of `items` for training, and waits until it can.
    ///
    /// The batch has the steps' keys and `step_id`, in fresh, contiguous and writable tensors whose
    /// memory goes back to the replay when they are dropped. To choose the keys or the memory, see
    /// [`request`](Self::request). For a stream of batches, or batches gathered ahead, see [`sampler`](Self::sampler).
    pub fn sample(&self, items: usize) -> Result<Batch> {
        self.request(items).sample()
    }

    /// Like [`sample`](Self::sample), but gives up with [`Error::Timeout`](crate::Error::Timeout) after waiting this long.
    pub fn sample_timeout(&self, items: usize, timeout: Duration) -> Result<Batch> {
        self.request(items).timeout(timeout).sample()
    }

    /// Sets priorities, and returns how many were dropped because their step or item is gone.
    ///
    /// `ids` is a batch's `step_id`, with one priority for each of its items. Under
    /// [`step_priorities`](crate::Builder::step_priorities) it is any step ids, with one priority for
    /// each in row-major order. Padding is skipped, and of repeated ids the last wins.
    pub fn update_priorities<P: Copy + Into<f64>>(
        &self,
        ids: &Tensor,
        priorities: &[P],
    ) -> Result<usize> {
        self.0.update_priorities(ids, priorities)
    }

    /// The priorities that [`update_priorities`](Self::update_priorities) would set for `ids`, to within
    /// rounding. They are NaN for padding and for what is gone. It fails if the selector keeps none.
    ///
    /// ```
    /// use stepwell_replay::{Prioritized, Replay, batch};
    ///
    /// let replay = Replay::builder().selector(Prioritized::new(0.5)).build()?;
    /// replay.writer().add_many_with_priorities(&batch! { "x" => [1u8, 2] }, &[4.0, 9.0])?;
    /// assert_eq!(replay.priorities(replay.positions().all()?.get("step_id")?)?, [4.0, 9.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn priorities(&self, ids: &Tensor) -> Result<Vec<f64>> {
        self.0.priorities(ids)
    }

    /// For each of `ids` in row-major order, whether its step is still held.
    pub fn holds(&self, ids: &Tensor) -> Result<Vec<bool>> {
        self.0.holds(ids)
    }

    /// Overwrites stored steps, and returns how many were dropped because they are gone.
    ///
    /// `ids` is a batch's `step_id` or any part of it, and `values` has some of the
    /// [updatable](crate::Builder::updatable) keys, with the same leading axes. Padding is skipped, and of
    /// repeated ids the last wins. The call first waits for batches that were selected before it, and
    /// for a [save that has fallen behind](crate::Builder::save_buffer).
    ///
    /// ```
    /// use stepwell_replay::{Replay, batch};
    ///
    /// let replay = Replay::builder().windows(3).updatable(["state"]).build()?;
    /// replay.writer().add_many(&batch! { "state" => [0u8, 0, 0] })?;
    ///
    /// let ids = replay.sample(1)?.get("step_id")?.slice(1, 1..)?;
    /// replay.update(&ids, &batch! { "state" => [[7u8, 8]] })?;
    /// assert_eq!(replay.sample(1)?.as_slice::<u8>("state")?, [0, 7, 8]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn update(&self, ids: &Tensor, values: &Batch) -> Result<usize> {
        self.0.update(ids, values, None)
    }

    /// Like [`update`](Self::update), but gives up with [`Error::Timeout`](crate::Error::Timeout) after waiting this long for a save.
    pub fn update_timeout(&self, ids: &Tensor, values: &Batch, timeout: Duration) -> Result<usize> {
        self.0.update(ids, values, Some(timeout))
    }

    /// Changes the exponent of the importance weights, for batches selected from now on.
    pub fn set_beta(&self, beta: f64) -> Result<()> {
        self.0.set_beta(beta)
    }

    /// The selector's masses, if it has such, as [`Prioritized`](crate::Prioritized) does.
    ///
    /// ```
    /// use stepwell_replay::{Prioritized, Replay, batch};
    ///
    /// let replay = Replay::builder().selector(Prioritized::new(0.5)).build()?;
    /// replay.writer().add_many_with_priorities(&batch! { "x" => [1u8, 2] }, &[4.0, 9.0])?;
    /// let masses = replay.masses().expect("it is prioritized");
    /// assert_eq!((masses.total, masses.least, masses.entry_priority), (5.0, 2.0, 9.0));
    /// # Ok::<(), stepwell_replay::Error>(())
    /// ```
    pub fn masses(&self) -> Option<Masses> {
        self.0.core().with_selector(|selector| selector.masses())
    }

    /// Copies in the steps that `other` holds, as single frames and with their episode ends.
    ///
    /// Each of its writers gets a new writer here, which is then closed. Priorities start afresh. A
    /// rate limit counts the steps but does not hold them up. If it fails, the steps copied so far stay.
    pub fn append(&self, other: &Replay) -> Result<()> {
        self.0.append(&other.0)
    }

    /// What it holds and has done.
    pub fn stats(&self) -> Stats {
        self.0.core().stats()
    }

    /// The memory and the disk that it takes.
    pub fn usage(&self) -> Usage {
        self.0.usage()
    }

    /// The episodes that have ended since the last call, oldest first, up to the latest 4,096. Those
    /// that ended only because their writer was closed are left out.
    ///
    /// ```
    /// use stepwell_replay::{Replay, batch};
    ///
    /// let replay = Replay::builder().build()?;
    /// replay.writer().add_many(&batch! { "reward" => [1.0f32, 2.0, 4.0], "terminated" => [false, true, false] })?;
    /// let [episode] = replay.take_finished_episodes()[..] else { panic!("one has ended") };
    /// assert_eq!((episode.length, episode.reward), (2, 3.0));
    /// # Ok::<(), stepwell_replay::Error>(())
    /// ```
    pub fn take_finished_episodes(&self) -> Vec<Episode> {
        self.0.take_finished_episodes()
    }

    /// Evicts every step and gives the memory back. Writers stay open, and the counts go on.
    pub fn clear(&self) {
        self.0.clear();
    }

    /// Makes every add and sample fail with [`Error::Closed`](crate::Error::Closed), those that are
    /// waiting too, which ends the streams of its samplers. A replay that
    /// [removes on sampling](crate::Builder::remove_on_sample) first hands out the whole batches that it has.
    /// Reading by position, updating and saving still work.
    pub fn close(&self) {
        self.0.core().close();
    }
}

impl Part for Replay {
    fn lineage(&self) -> &Lineage {
        self.0.lineage()
    }

    fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> stepwell_streams::Result<()> {
        self.0.snapshot(snapshot)
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("spec", &self.spec()).field("stats", &self.stats()).finish()
    }
}
