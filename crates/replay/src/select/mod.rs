//! Selectors decide which item is sampled next. They see ids, never steps.

mod ages;
mod by_age;
mod guarded;
mod live;
mod mixture;
mod prioritized;
mod saved;
mod shares;
mod shuffled;
mod tester;
mod tree;

use std::fmt;

pub use by_age::{Fifo, Lifo, Recency};
pub(crate) use guarded::SelectorPanic;
pub(crate) use live::LiveItems;
pub use mixture::Mixture;
pub use prioritized::Prioritized;
pub(crate) use saved::restore_selector;
pub use shuffled::Shuffled;
use stepwell_streams::{BoxError, Rng};
pub use tester::SelectorTester;

use crate::error::Error;
use crate::format::BuiltInSelector;
use crate::id::ItemId;
use crate::mem::Frozen;

/// The items that a [`Selector`] chooses from. There is at least one.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    live: &'a LiveItems,
    /// The pages that the index has, in use or not.
    pages: usize,
}

impl<'a> Items<'a> {
    pub(crate) fn new(live: &'a LiveItems, pages: usize) -> Self {
        Self { live, pages }
    }

    /// Fails unless all that a selector has `chosen` are among them.
    #[inline]
    pub(crate) fn require_held(self, chosen: &[ItemId]) -> Result<(), Error> {
        let Some(gone) = chosen.iter().find(|&&item| !self.contains(item)) else { return Ok(()) };
        Err(Error::callback("the selector", format!("it chose {gone:?}, which is not held")))
    }
}

impl Items<'_> {
    /// How many there are.
    pub fn count(self) -> usize {
        self.live.len()
    }

    /// Whether `item` is one of them.
    #[inline]
    pub fn contains(self, item: ItemId) -> bool {
        self.live.bits().get(item.into())
    }

    /// One of them, each as likely as any other.
    #[inline]
    pub fn uniform(self, rng: &mut Rng) -> ItemId {
        let mut chosen = [ItemId::from_index(0)];
        self.live.draw_uniformly(self.pages, rng, &mut chosen);
        chosen[0]
    }
}

impl fmt::Debug for Items<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Items").field("count", &self.count()).finish()
    }
}

/// How a selector weighs its items, in sum: what it takes to sample several replays as one.
///
/// Choose a replay in proportion to `infinite`, or where all are zero, to `total`. Multiply its
/// importance weights by `(the smallest least of all / its least)^β`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Masses {
    /// The sum of the finite masses.
    pub total: f64,
    /// The smallest of them that is not zero, or infinity.
    pub least: f64,
    /// The items of infinite mass.
    pub infinite: usize,
    /// The priority at which a new item enters.
    pub entry_priority: f64,
}

/// Chooses what to replay.
///
/// The replay makes every call under its one lock, so a selector needs none of its own, should be
/// quick, and must not call the replay. To resume exactly, take all randomness from `rng`.
/// If it panics it is never called again: adds, samples and saves then fail, and reading by position works.
///
/// A selector with no state of its own needs only [`insert`](Self::insert), [`remove`](Self::remove) and
/// [`select`](Self::select). One that keeps priorities, or anything else that inserting the held items again
/// does not bring back, also needs [`save`](Self::save) and [`load`](Self::load). A [`SelectorTester`] checks that.
///
/// ```
/// use std::collections::BTreeMap;
/// use stepwell_replay::{BoxError, ItemId, Items, Rng, Selector, SelectorTester};
///
/// /// Draws two items and takes the one with the higher priority.
/// #[derive(Default)]
/// struct Tournament(BTreeMap<ItemId, f64>);
///
/// impl Selector for Tournament {
///     fn insert(&mut self, item: ItemId, priority: Option<f64>) {
///         self.set_priority(item, priority.unwrap_or(0.0));
///     }
///     fn set_priority(&mut self, item: ItemId, priority: f64) {
///         self.0.insert(item, priority);
///     }
///     fn remove(&mut self, item: ItemId) {
///         self.0.remove(&item);
///     }
///     fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
///         let (a, b) = (items.uniform(rng), items.uniform(rng));
///         if self.0[&a] >= self.0[&b] { a } else { b }
///     }
///     fn save(&self) -> Result<Vec<u8>, BoxError> {
///         Ok(rmp_serde::to_vec(&self.0)?)
///     }
///     fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
///         self.0 = rmp_serde::from_slice(state)?;
///         Ok(())
///     }
/// }
///
/// let mut tester = SelectorTester::new(Tournament::default())?;
/// let [_, better] = [1.0, 2.0].map(|priority| tester.insert(Some(priority)));
/// let wins = tester.draw(1000)?.into_iter().filter(|&item| item == better).count();
/// assert!((700..800).contains(&wins));
/// tester.check_resumes(Tournament::default())?;
/// # Ok::<(), stepwell_replay::Error>(())
/// ```
pub trait Selector: Send + 'static {
    /// A new item, with the priority that its writer gave, if any. Items come oldest first.
    fn insert(&mut self, item: ItemId, priority: Option<f64>);

    /// An item is gone. It need not be the oldest.
    fn remove(&mut self, item: ItemId);

    /// New items, with a priority for each or for none. Override it if many at once can be faster.
    fn insert_many(&mut self, items: &[ItemId], priorities: Option<&[f64]>) {
        for (place, &item) in items.iter().enumerate() {
            self.insert(item, priorities.map(|priorities| priorities[place]));
        }
    }

    /// Items that are gone. Override it if many at once can be faster than one at a time.
    fn remove_many(&mut self, items: &[ItemId]) {
        items.iter().for_each(|&item| self.remove(item));
    }

    /// Chooses one item.
    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId;

    /// Fills `chosen`. Override it if many draws at once can be faster than one at a time.
    fn select_many(&mut self, items: Items<'_>, rng: &mut Rng, chosen: &mut [ItemId]) {
        chosen.fill_with(|| self.select(items, rng));
    }

    /// A new priority for a held item: zero or more, possibly infinite, never NaN.
    fn set_priority(&mut self, item: ItemId, priority: f64) {
        _ = (item, priority);
    }

    /// New priorities, in order. Override it if many at once can be faster than one at a time.
    fn set_priorities(&mut self, priorities: &[(ItemId, f64)]) {
        priorities.iter().for_each(|&(item, priority)| self.set_priority(item, priority));
    }

    /// A held item's priority, if it keeps such, for [`Replay::priorities`](crate::Replay::priorities).
    fn priority(&self, item: ItemId) -> Option<f64> {
        _ = item;
        None
    }

    /// Whether batches get a `weight` key. Asked once, when the replay is built.
    fn has_weights(&self) -> bool {
        false
    }

    /// The importance weight of an item that was just chosen.
    fn weight(&self, item: ItemId) -> f64 {
        _ = item;
        1.0
    }

    /// A new exponent for the importance weights, from [`Replay::set_beta`](crate::Replay::set_beta).
    fn set_beta(&mut self, beta: f64) {
        _ = beta;
    }

    /// Its masses, if it draws in proportion to such, for [`Replay::masses`](crate::Replay::masses).
    fn masses(&self) -> Option<Masses> {
        None
    }

    /// The replay was cleared. Every item has been removed already.
    fn reset(&mut self) {}

    /// Checks the selector's settings. An error fails [`Builder::build`](crate::Builder::build).
    fn validate(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// The most memory that it needs for each [index](ItemId::index), which a byte budget counts.
    fn bytes_per_item(&self) -> usize {
        32
    }

    /// Names the selector and the format of its saved state.
    fn name(&self) -> &str {
        "custom"
    }

    /// What it takes to make it again, if it is one of this crate's.
    #[doc(hidden)]
    fn built_in_settings(&self) -> Option<BuiltInSelector> {
        None
    }

    /// What a checkpoint must hold, beyond which items exist, for the same draws to follow.
    /// An error fails the checkpoint's `commit`.
    fn save(&self) -> Result<Vec<u8>, BoxError> {
        Ok(Vec::new())
    }

    /// What [`load`](Self::load) takes, as tables that are neither copied nor written again unless they change.
    #[doc(hidden)]
    fn freeze(&mut self) -> Result<Frozen, BoxError> {
        self.save().map(Frozen::of_bytes)
    }

    /// Takes up what [`save`](Self::save) gave, if the saved selector had this one's
    /// [`name`](Self::name). Every restored item has been inserted before, under its old id.
    fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        _ = state;
        Ok(())
    }
}

/// For a selector that is chosen at run time.
impl<S: Selector + ?Sized> Selector for Box<S> {
    fn insert(&mut self, item: ItemId, priority: Option<f64>) {
        (**self).insert(item, priority)
    }

    fn remove(&mut self, item: ItemId) {
        (**self).remove(item)
    }

    fn insert_many(&mut self, items: &[ItemId], priorities: Option<&[f64]>) {
        (**self).insert_many(items, priorities)
    }

    fn remove_many(&mut self, items: &[ItemId]) {
        (**self).remove_many(items)
    }

    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
        (**self).select(items, rng)
    }

    fn select_many(&mut self, items: Items<'_>, rng: &mut Rng, chosen: &mut [ItemId]) {
        (**self).select_many(items, rng, chosen)
    }

    fn set_priority(&mut self, item: ItemId, priority: f64) {
        (**self).set_priority(item, priority)
    }

    fn set_priorities(&mut self, priorities: &[(ItemId, f64)]) {
        (**self).set_priorities(priorities)
    }

    fn priority(&self, item: ItemId) -> Option<f64> {
        (**self).priority(item)
    }

    fn has_weights(&self) -> bool {
        (**self).has_weights()
    }

    fn weight(&self, item: ItemId) -> f64 {
        (**self).weight(item)
    }

    fn set_beta(&mut self, beta: f64) {
        (**self).set_beta(beta)
    }

    fn masses(&self) -> Option<Masses> {
        (**self).masses()
    }

    fn reset(&mut self) {
        (**self).reset()
    }

    fn validate(&self) -> Result<(), BoxError> {
        (**self).validate()
    }

    fn bytes_per_item(&self) -> usize {
        (**self).bytes_per_item()
    }

    fn name(&self) -> &str {
        (**self).name()
    }

    fn built_in_settings(&self) -> Option<BuiltInSelector> {
        (**self).built_in_settings()
    }

    fn save(&self) -> Result<Vec<u8>, BoxError> {
        (**self).save()
    }

    fn freeze(&mut self) -> Result<Frozen, BoxError> {
        (**self).freeze()
    }

    fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        (**self).load(state)
    }
}

/// Every item is equally likely. This is the default, and it keeps no state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uniform;

impl Selector for Uniform {
    fn insert(&mut self, _: ItemId, _: Option<f64>) {}

    fn remove(&mut self, _: ItemId) {}

    #[inline]
    fn select(&mut self, items: Items<'_>, rng: &mut Rng) -> ItemId {
        items.uniform(rng)
    }

    fn select_many(&mut self, items: Items<'_>, rng: &mut Rng, chosen: &mut [ItemId]) {
        items.live.draw_uniformly(items.pages, rng, chosen);
    }

    fn bytes_per_item(&self) -> usize {
        0
    }

    fn name(&self) -> &str {
        "uniform"
    }

    fn built_in_settings(&self) -> Option<BuiltInSelector> {
        Some(BuiltInSelector::Uniform)
    }
}

/// Sets `places[item]`, growing the table as needed.
fn place(places: &mut Vec<usize>, item: ItemId, at: usize) {
    if places.len() <= item.index() {
        places.resize(item.index() + 1, 0);
    }
    places[item.index()] = at;
}

/// Reads a saved order of items, and checks that it lists exactly those in `held`.
fn same_items(
    saved: impl Iterator<Item = u64>,
    held: impl Iterator<Item = ItemId>,
) -> Result<Vec<ItemId>, BoxError> {
    let saved: Vec<ItemId> = saved.map(|index| ItemId::from_index(index as usize)).collect();
    let (mut sorted, mut held) = (saved.clone(), held.collect::<Vec<_>>());
    sorted.sort_unstable();
    held.sort_unstable();
    if sorted == held { Ok(saved) } else { Err("the saved items are not those held".into()) }
}
