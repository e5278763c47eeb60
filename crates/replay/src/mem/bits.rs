//! One bit for each slot.

use super::frozen::Frozen;
use super::hints::prefetch;
use super::table::Table;
use crate::id::Slot;

/// A word for each page. All bits start clear, and the table grows when one is set.
#[derive(Default)]
pub(crate) struct Bits(Table<u64>);

impl Bits {
    #[inline(always)]
    pub(crate) fn word(&self, page: usize) -> u64 {
        self.0.get(page).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, page: usize) {
        self.0.get(page).inspect(|&word| prefetch(word));
    }

    /// Whether no bit has ever been set.
    pub(crate) fn is_unused(&self) -> bool {
        self.0.len() == 0
    }

    pub(crate) fn words(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0.iter()
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot) -> bool {
        self.word(slot.page()) & slot.bit() != 0
    }

    /// Returns the page's word as it was.
    #[inline(always)]
    pub(crate) fn set(&mut self, slot: Slot) -> u64 {
        if slot.page() >= self.0.len() {
            self.cover(slot.page());
        }
        let word = &mut self.0[slot.page()];
        std::mem::replace(word, *word | slot.bit())
    }

    #[cold]
    fn cover(&mut self, page: usize) {
        self.0.grow_to(page + 1, 0);
    }

    /// Returns the page's word as it was.
    #[inline(always)]
    pub(crate) fn clear(&mut self, slot: Slot) -> u64 {
        self.0.get_mut(slot.page()).map_or(0, |word| std::mem::replace(word, *word & !slot.bit()))
    }

    pub(crate) fn clear_page(&mut self, page: usize) {
        if self.word(page) != 0 {
            self.0[page] = 0;
        }
    }

    /// The words of `pages` alone, in that order.
    pub(crate) fn of_pages(&self, pages: &[u32]) -> Self {
        pages
            .iter()
            .take_while(|_| !self.is_unused())
            .map(|&page| self.word(page as usize))
            .collect()
    }

    pub(crate) fn freeze(&mut self) -> Frozen {
        self.0.freeze()
    }
}

impl FromIterator<u64> for Bits {
    fn from_iter<I: IntoIterator<Item = u64>>(words: I) -> Self {
        Self(words.into_iter().collect())
    }
}
