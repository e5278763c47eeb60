//! The entries of a plan's lists of steps.

use crate::id::{ItemId, Slot};

/// Consecutive slots of one page, or padding.
///
/// It is one word, and for a single step that word is just its slot. So the lists of a batch of transitions
/// are short, and are told from others at a glance.
#[derive(Clone, Copy)]
pub(crate) struct Span(u64);

/// The low bits are the first slot, or the length of padding. Above them are the slots after the first.
const SLOT_BITS: u32 = 48;
const LOW_BITS: u64 = (1 << SLOT_BITS) - 1;
/// It stands in for a step outside the episode.
const IS_REPEAT: u64 = 1 << 62;
const IS_PADDING: u64 = 1 << 63;

impl Span {
    #[inline(always)]
    pub(crate) fn of(slot: Slot) -> Self {
        Self(slot.index() as u64)
    }

    /// `len` slots, which are at least one.
    #[inline(always)]
    pub(super) fn new(first: Slot, len: u64) -> Self {
        Self(Self::of(first).0 | (len - 1) << SLOT_BITS)
    }

    pub(super) fn repeat_of(slot: Slot) -> Self {
        Self(Self::of(slot).0 | IS_REPEAT)
    }

    pub(crate) fn padding(len: u64) -> Self {
        Self(len | IS_PADDING)
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        match self.first() {
            Some(_) => usize::from((self.0 >> SLOT_BITS) as u8) + 1,
            None => (self.0 & LOW_BITS) as usize,
        }
    }

    /// Whether its steps are those that were asked for, and neither padding nor repeats.
    #[inline(always)]
    pub(crate) fn is_real(self) -> bool {
        self.0 & (IS_PADDING | IS_REPEAT) == 0
    }

    /// Its first slot, unless it is padding.
    #[inline(always)]
    pub(crate) fn first(self) -> Option<Slot> {
        (self.0 & IS_PADDING == 0).then(|| slot_with_index(self.0 & LOW_BITS))
    }

    /// The slots of `spans`, if each is one real step, as with transitions. Loops over those are short, so that
    /// their cache misses overlap.
    #[inline]
    pub(super) fn single_slots(spans: &[Self]) -> Option<impl ExactSizeIterator<Item = Slot>> {
        let are_single = spans.iter().fold(0, |any, span| any | span.0) <= LOW_BITS;
        are_single.then(|| spans.iter().map(|span| slot_with_index(span.0)))
    }

    /// How many steps `spans` have, and how many of those are not padding.
    pub(crate) fn count_steps(spans: &[Self]) -> (usize, usize) {
        if Self::single_slots(spans).is_some() {
            return (spans.len(), spans.len());
        }
        let stored = spans.iter().filter(|span| span.first().is_some());
        (spans.iter().map(|span| span.len()).sum(), stored.map(|span| span.len()).sum())
    }
}

#[inline(always)]
fn slot_with_index(index: u64) -> Slot {
    ItemId::from_index(index as usize).into()
}
