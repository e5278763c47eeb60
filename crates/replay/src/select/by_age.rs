//! Selectors that go by an item's age.

use stepwell_streams::{BoxError, Rng};

use super::ages::Ages;
use super::shares::Shares;
use super::{BuiltInSelector, ItemId, Items, Selector};
use crate::mem::Frozen;

/// Always the oldest item. With [`remove_on_sample`](crate::Builder::remove_on_sample), a queue.
///
/// ```
/// use stepwell_replay::{Fifo, Replay, batch};
///
/// let queue = Replay::builder().selector(Fifo::new()).remove_on_sample().build()?;
/// queue.writer().add_many(&batch! { "x" => [1u8, 2, 3] })?;
/// assert_eq!(queue.sample(2)?.as_slice::<u8>("x")?, [1, 2]);
/// assert_eq!(queue.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Fifo {
    ages: Ages,
}

/// Always the newest item. With [`remove_on_sample`](crate::Builder::remove_on_sample), a stack.
#[derive(Clone, Debug, Default)]
pub struct Lifo {
    ages: Ages,
}

/// Draws an age, where 0 is the newest item, with a weight for each age.
///
/// Items older than the last weight are never drawn. While there are only `n` items, fewer than
/// weights, age `a` becomes `⌊a·n / weights⌋`, as in DreamerV3.
///
/// ```
/// use stepwell_replay::{Recency, Replay, batch};
///
/// let replay = Replay::builder().selector(Recency::new([3.0, 1.0])).build()?;
/// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3] })?;
/// assert!(!replay.sample(100)?.as_slice::<u8>("x")?.contains(&1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Recency {
    ages: Ages,
    shares: Shares,
}

impl Fifo {
    /// The selector, with no items yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn rank(&self, _: &mut Rng) -> usize {
        0
    }
}

impl Lifo {
    /// The selector, with no items yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn rank(&self, _: &mut Rng) -> usize {
        self.ages.len() - 1
    }
}

impl Recency {
    /// `weights` run from the newest item back. They are finite, not negative, and not all zero.
    pub fn new(weights: impl IntoIterator<Item = f64>) -> Self {
        let mut shares = Shares::default();
        weights.into_iter().for_each(|weight| shares.push(weight));
        Self::with_shares(shares)
    }

    pub(super) fn with_shares(shares: Shares) -> Self {
        Self { ages: Ages::default(), shares }
    }

    fn rank(&self, rng: &mut Rng) -> usize {
        let (items, ages) = (self.ages.len() as u128, self.shares.len() as u128);
        let age = self.shares.draw(rng) as u128 * items.min(ages) / ages;
        (items - 1 - age) as usize
    }
}

macro_rules! select_by_rank {
    ($selector:ty, $settings:expr, $($validate:tt)*) => {
        impl Selector for $selector {
            fn insert(&mut self, item: ItemId, _: Option<f64>) {
                self.ages.insert(item);
            }

            fn remove(&mut self, item: ItemId) {
                self.ages.remove(item);
            }

            fn select(&mut self, _: Items<'_>, rng: &mut Rng) -> ItemId {
                self.ages.nth(self.rank(rng))
            }

            fn bytes_per_item(&self) -> usize {
                Ages::BYTES_PER_ITEM
            }

            fn name(&self) -> &str {
                "ages"
            }

            fn save(&self) -> Result<Vec<u8>, BoxError> {
                Ok(self.ages.save())
            }

            fn freeze(&mut self) -> Result<Frozen, BoxError> {
                Ok(self.ages.freeze())
            }

            fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
                self.ages.load(state)
            }

            fn built_in_settings(&self) -> Option<BuiltInSelector> {
                Some($settings(self))
            }

            $($validate)*
        }
    };
}

select_by_rank!(Fifo, |_| BuiltInSelector::Fifo,);
select_by_rank!(Lifo, |_| BuiltInSelector::Lifo,);
select_by_rank!(
    Recency,
    |own: &Self| BuiltInSelector::Recency { cumulative_weights: own.shares.saved() },
    fn validate(&self) -> Result<(), BoxError> {
        self.shares.total().map(drop)
    }
);
