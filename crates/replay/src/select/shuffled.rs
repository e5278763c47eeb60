//! Passes over the items without replacement.

use stepwell_streams::{BoxError, Rng};

use super::{BuiltInSelector, ItemId, Items, Selector, place, same_items};
use crate::mem::{Frozen, Table, words};

/// Draws every item once, in a random order, and then starts again. A new item joins the current pass.
///
/// ```
/// use stepwell_replay::{Replay, Shuffled, batch};
///
/// let replay = Replay::builder().selector(Shuffled::new()).build()?;
/// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3] })?;
/// let mut pass = replay.sample(3)?.as_slice::<u8>("x")?.to_vec();
/// pass.sort();
/// assert_eq!(pass, [1, 2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Shuffled {
    /// Item indexes, of which the first `drawn` have come up in this pass.
    items: Table<u64>,
    drawn: usize,
    places: Vec<usize>,
}

impl Shuffled {
    /// The selector, with no items yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.items.swap(a, b);
        self.places[self.items[a] as usize] = a;
        self.places[self.items[b] as usize] = b;
    }
}

impl Selector for Shuffled {
    fn insert(&mut self, item: ItemId, _: Option<f64>) {
        place(&mut self.places, item, self.items.len());
        self.items.push(item.index() as u64);
    }

    fn remove(&mut self, item: ItemId) {
        if self.places[item.index()] < self.drawn {
            self.drawn -= 1;
            self.swap(self.places[item.index()], self.drawn);
        }
        self.swap(self.places[item.index()], self.items.len() - 1);
        self.items.pop();
    }

    fn select(&mut self, _: Items<'_>, rng: &mut Rng) -> ItemId {
        if self.drawn == self.items.len() {
            self.drawn = 0;
        }
        let left = self.items.len() - self.drawn;
        self.swap(self.drawn, self.drawn + rng.below(left as u64) as usize);
        self.drawn += 1;
        ItemId::from_index(self.items[self.drawn - 1] as usize)
    }

    fn bytes_per_item(&self) -> usize {
        16
    }

    fn name(&self) -> &str {
        "shuffled"
    }

    fn built_in_settings(&self) -> Option<BuiltInSelector> {
        Some(BuiltInSelector::Shuffled)
    }

    fn save(&self) -> Result<Vec<u8>, BoxError> {
        Ok(words::encode(std::iter::once(self.drawn as u64).chain(self.items.iter())))
    }

    fn freeze(&mut self) -> Result<Frozen, BoxError> {
        Ok(Frozen::of_bytes(words::encode([self.drawn as u64])).followed_by(self.items.freeze()))
    }

    fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        let mut words = words::decode(state);
        let drawn = words.next().ok_or("the state is empty")?;
        let held = self.items.iter().map(|index| ItemId::from_index(index as usize));
        let items = same_items(words, held)?;
        *self = Self { drawn: items.len().min(drawn as usize), ..Self::default() };
        items.into_iter().for_each(|item| self.insert(item, None));
        Ok(())
    }
}
