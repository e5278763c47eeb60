//! Items in order of arrival, with removal anywhere and look-up by rank in logarithmic time.

use stepwell_streams::BoxError;

use super::{ItemId, place, same_items};
use crate::mem::{Frozen, Table, words};

const GONE: u64 = u64::MAX;

#[derive(Clone, Debug, Default)]
pub(super) struct Ages {
    /// Item indexes, oldest first. At most about half are [`GONE`].
    arrivals: Table<u64>,
    /// A Fenwick tree that counts the live arrivals.
    counts: Vec<usize>,
    /// Each item's place in `arrivals`.
    places: Vec<usize>,
    len: usize,
}

impl Ages {
    pub(super) const BYTES_PER_ITEM: usize = 48;

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn insert(&mut self, item: ItemId) {
        place(&mut self.places, item, self.arrivals.len());
        self.arrivals.push(item.index() as u64);
        let node = self.arrivals.len();
        let below: usize =
            (0..node.trailing_zeros()).map(|level| self.counts[node - (1 << level) - 1]).sum();
        self.counts.push(below + 1);
        self.len += 1;
    }

    pub(super) fn remove(&mut self, item: ItemId) {
        let mut at = self.places[item.index()];
        self.arrivals[at] = GONE;
        while let Some(count) = self.counts.get_mut(at) {
            *count -= 1;
            at |= at + 1;
        }
        self.len -= 1;
        if self.arrivals.len() > 2 * self.len + 16 {
            self.refill(self.iter().collect());
        }
    }

    /// The item that has `rank` older ones.
    pub(super) fn nth(&self, mut rank: usize) -> ItemId {
        let mut passed = 0;
        for level in (0..=self.counts.len().ilog2()).rev() {
            match self.counts.get(passed + (1 << level) - 1) {
                Some(&count) if count <= rank => {
                    (passed, rank) = (passed + (1 << level), rank - count)
                }
                _ => {}
            }
        }
        ItemId::from_index(self.arrivals[passed] as usize)
    }

    pub(super) fn save(&self) -> Vec<u8> {
        words::encode(self.iter().map(|item| item.index() as u64))
    }

    pub(super) fn freeze(&mut self) -> Frozen {
        self.arrivals.freeze()
    }

    pub(super) fn load(&mut self, state: &[u8]) -> Result<(), BoxError> {
        self.refill(same_items(words::decode(state).filter(|&index| index != GONE), self.iter())?);
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = ItemId> {
        self.arrivals
            .iter()
            .filter(|&index| index != GONE)
            .map(|index| ItemId::from_index(index as usize))
    }

    fn refill(&mut self, items: Vec<ItemId>) {
        self.arrivals = Table::default();
        self.counts.clear();
        self.len = 0;
        items.into_iter().for_each(|item| self.insert(item));
    }
}
