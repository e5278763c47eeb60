//! Driving a selector without a replay.

use std::collections::VecDeque;

use stepwell_streams::Rng;

use super::{ItemId, Items, LiveItems, Selector};
use crate::error::{Error, Result, require};

/// Stands in for a replay in the unit tests of a [`Selector`]. It makes the calls that a replay would,
/// and like one it gives a removed item's id to a later item.
///
/// ```
/// use stepwell_replay::{Lifo, SelectorTester};
///
/// let mut tester = SelectorTester::new(Lifo::new())?;
/// let [older, newer] = [tester.insert(None), tester.insert(None)];
/// assert_eq!(tester.draw(2)?, [newer, newer]);
/// tester.remove(newer)?;
/// assert_eq!(tester.draw(1)?, [older]);
/// tester.check_resumes(Lifo::new())?;
/// # Ok::<(), stepwell_replay::Error>(())
/// ```
pub struct SelectorTester<S> {
    selector: S,
    live: LiveItems,
    oldest_first: VecDeque<ItemId>,
    free_ids: Vec<ItemId>,
    batches_drawn: u64,
}

fn failed(error: impl Into<stepwell_streams::BoxError>) -> Error {
    Error::callback("the selector", error)
}

impl<S: Selector> SelectorTester<S> {
    /// With no items. It fails if [`Selector::validate`] does.
    pub fn new(selector: S) -> Result<Self> {
        selector.validate().map_err(failed)?;
        let (live, oldest_first, free_ids) = Default::default();
        Ok(Self { selector, live, oldest_first, free_ids, batches_drawn: 0 })
    }

    /// The selector, to look at or to call, as with [`set_priority`](Selector::set_priority).
    pub fn selector(&mut self) -> &mut S {
        &mut self.selector
    }

    /// Adds an item, with the priority that a writer might give.
    pub fn insert(&mut self, priority: Option<f64>) -> ItemId {
        let item = self.free_ids.pop().unwrap_or(ItemId::from_index(self.live.len()));
        self.live.insert(&[item]);
        self.oldest_first.push_back(item);
        self.selector.insert(item, priority);
        item
    }

    /// Removes an item that is held.
    pub fn remove(&mut self, item: ItemId) -> Result<()> {
        let place = self.oldest_first.iter().position(|&held| held == item);
        let not_held = || Error::invalid("item", "one that is held", format_args!("{item:?}"));
        self.oldest_first.remove(place.ok_or_else(not_held)?);
        self.live.remove(&mut [item]);
        self.free_ids.push(item);
        self.selector.remove(item);
        Ok(())
    }

    /// Has the selector choose a batch, with the same random numbers in every run. It fails if that has
    /// an item that is not held.
    pub fn draw(&mut self, count: usize) -> Result<Vec<ItemId>> {
        self.batches_drawn += 1;
        draw(&mut self.selector, &self.live, self.batches_drawn, count)
    }

    /// Restores a checkpoint of the selector into a `fresh` one, as a resumed run would. It fails unless
    /// both then give the same 256 draws and weights.
    pub fn check_resumes(&mut self, mut fresh: S) -> Result<()> {
        self.oldest_first.iter().for_each(|&item| fresh.insert(item, None));
        fresh.load(&self.selector.save().map_err(failed)?).map_err(failed)?;
        let expected = self.draw(256)?;
        let resumed = draw(&mut fresh, &self.live, self.batches_drawn, expected.len())?;
        let has_same_weight = |&item: &ItemId| fresh.weight(item) == self.selector.weight(item);
        if resumed == expected && expected.iter().all(has_same_weight) {
            return Ok(());
        }
        Err(failed(
            "it draws or weighs otherwise once restored: `save` and `load` must carry its priorities and all other state",
        ))
    }
}

fn draw(
    selector: &mut impl Selector,
    live: &LiveItems,
    seed: u64,
    count: usize,
) -> Result<Vec<ItemId>> {
    require(live.len() > 0, "draw", "an item to choose", "none")?;
    let items = Items::new(live, live.bits().words().len());
    let mut chosen = crate::mem::filled(ItemId::from_index(0), count)?;
    selector.select_many(items, &mut Rng::new(seed, 0), &mut chosen);
    items.require_held(&chosen).map(|()| chosen)
}

impl<S> std::fmt::Debug for SelectorTester<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SelectorTester").field("items", &self.oldest_first).finish_non_exhaustive()
    }
}
