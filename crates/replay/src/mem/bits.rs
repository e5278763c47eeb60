//! One bit for each slot.

use crate::id::Slot;

/// A word for each page. All bits start clear, and the table grows when one is set.
#[derive(Default)]
pub(crate) struct Bits(Vec<u64>);

impl Bits {
    #[inline(always)]
    pub(crate) fn word(&self, page: usize) -> u64 {
        self.0.get(page).copied().unwrap_or(0)
    }

    /// Whether no bit has ever been set.
    pub(crate) fn is_unused(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn words(&self) -> impl ExactSizeIterator<Item = u64> {
        self.0.iter().copied()
    }

    #[inline(always)]
    pub(crate) fn set_word(&mut self, page: usize, word: u64) {
        if page >= self.0.len() {
            if word == 0 {
                return;
            }
            self.0.resize(page + 1, 0);
        }
        self.0[page] = word;
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot) -> bool {
        self.word(slot.page()) & slot.bit() != 0
    }

    /// Returns the page's word as it was.
    #[inline(always)]
    pub(crate) fn set(&mut self, slot: Slot) -> u64 {
        let before = self.word(slot.page());
        self.set_word(slot.page(), before | slot.bit());
        before
    }

    /// Returns the page's word as it was.
    #[inline(always)]
    pub(crate) fn clear(&mut self, slot: Slot) -> u64 {
        let before = self.word(slot.page());
        self.set_word(slot.page(), before & !slot.bit());
        before
    }
}
