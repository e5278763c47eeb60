//! Where a writer's items are anchored.

use crate::format;

/// Every kind of item is a window: a transition has a length of 1, and a whole episode is a padded
/// window of [endless](Self::ENDLESS) length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windowing {
    pub(super) length: u64,
    pub(super) stride: u64,
    pub(super) prefix: u64,
    pub(super) within_episodes: bool,
    pub(super) padded: bool,
    pub(super) online: bool,
}

impl Windowing {
    /// More steps than any episode has.
    pub(crate) const ENDLESS: u64 = 1 << 60;

    /// The steps from an item's anchor to its end.
    #[inline(always)]
    pub(crate) fn length(&self) -> u64 {
        self.length
    }

    /// The steps from one anchor to the next.
    #[inline(always)]
    pub(crate) fn stride(&self) -> u64 {
        self.stride
    }

    /// The steps before the anchor that an item includes where they exist.
    pub(crate) fn prefix(&self) -> u64 {
        self.prefix
    }

    pub(crate) fn crosses_episodes(&self) -> bool {
        !self.within_episodes
    }

    /// Whether the steps that no whole window covers at an episode's end make a shorter one.
    pub(crate) fn is_padded(&self) -> bool {
        self.padded
    }

    #[inline(always)]
    pub(crate) fn is_online(&self) -> bool {
        self.online
    }

    #[inline(always)]
    pub(crate) fn every_step_is_an_item(&self) -> bool {
        self.length | self.stride == 1
    }

    /// The steps in the shortest possible item.
    pub(crate) fn fewest_steps(&self) -> u64 {
        if self.padded { 1 } else { self.length }
    }

    /// The fewest steps that can make `items` items. Short episodes or short-lived writers can put
    /// windows closer than their stride.
    pub(crate) fn fewest_steps_for(&self, items: usize) -> usize {
        let apart = self.stride.min(self.fewest_steps()) as usize;
        apart.saturating_mul(items - 1).saturating_add(self.fewest_steps() as usize)
    }

    /// The most items that `steps` steps can make.
    pub(super) fn most_items_in(&self, steps: usize) -> usize {
        let apart = self.stride.min(self.fewest_steps()) as usize;
        steps.checked_sub(self.fewest_steps() as usize).map_or(0, |rest| rest / apart + 1)
    }

    pub(crate) fn saved(&self) -> format::Windowing {
        let Self { length, stride, prefix, within_episodes: within, padded, online } = *self;
        format::Windowing { length, stride, prefix, within, padded, online }
    }

    /// Whether it makes the same items as a saved one.
    pub(crate) fn anchors_like(&self, saved: format::Windowing) -> bool {
        format::Windowing { online: self.online, ..saved } == self.saved()
    }
}
