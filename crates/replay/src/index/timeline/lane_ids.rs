//! The names of lanes, and tables that have a value for each.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut, Range};

/// Names a lane while it is open or has steps. After that, a new lane may get the id.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneId(u32);

impl LaneId {
    #[inline(always)]
    pub(in crate::index) fn from_number(number: u32) -> Self {
        Self(number)
    }

    #[inline(always)]
    pub(in crate::index) fn number(self) -> u32 {
        self.0
    }
}

/// Lanes with consecutive ids, as those of one writer have. Their values are one slice of each table.
#[derive(Clone, Copy)]
pub(crate) struct LaneRange {
    first: u32,
    len: u32,
}

impl LaneRange {
    #[inline(always)]
    pub(crate) fn new(first: LaneId, len: usize) -> Self {
        Self { first: first.0, len: len as u32 }
    }

    #[inline(always)]
    pub(crate) fn one(lane: LaneId) -> Self {
        Self::new(lane, 1)
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub(crate) fn first(self) -> LaneId {
        LaneId(self.first)
    }

    #[inline(always)]
    pub(crate) fn at(self, place: usize) -> LaneId {
        debug_assert!(place < self.len());
        LaneId(self.first + place as u32)
    }

    #[inline(always)]
    pub(crate) fn part(self, places: Range<usize>) -> Self {
        Self::new(self.at(places.start), places.len())
    }

    #[inline(always)]
    pub(crate) fn iter(self) -> impl ExactSizeIterator<Item = LaneId> {
        (self.first..self.first + self.len).map(LaneId)
    }
}

/// Gives out ids, and takes them back.
#[derive(Default)]
pub(super) struct LaneIds {
    /// Every id that has been given out is below this.
    end: u32,
    unused: BTreeSet<u32>,
}

impl LaneIds {
    /// The lowest `count` consecutive ids that are not in use.
    pub(super) fn take(&mut self, count: usize) -> LaneRange {
        let mut run = 0..0;
        for &id in &self.unused {
            run = if run.end == id { run.start } else { id }..id + 1;
            if run.len() == count {
                break;
            }
        }
        let first = if run.len() == count || run.end == self.end { run.start } else { self.end };
        let lanes = LaneRange::new(LaneId(first), count);
        lanes.iter().for_each(|lane| _ = self.unused.remove(&lane.0));
        self.end = self.end.max(first + lanes.len);
        lanes
    }

    pub(super) fn give_back(&mut self, lane: LaneId) {
        self.unused.insert(lane.0);
    }

    /// Those that are or have been in use.
    pub(super) fn all(&self) -> LaneRange {
        LaneRange { first: 0, len: self.end }
    }
}

#[derive(Clone, Default)]
pub(in crate::index) struct PerLane<T>(Vec<T>);

impl<T: Default> PerLane<T> {
    pub(in crate::index) fn set(&mut self, lane: LaneId, value: T) {
        *self.get_or_default(lane) = value;
    }

    pub(in crate::index) fn get_or_default(&mut self, lane: LaneId) -> &mut T {
        self.0.resize_with(self.0.len().max(lane.0 as usize + 1), T::default);
        &mut self[lane]
    }

    #[inline(always)]
    pub(in crate::index) fn slice_mut(&mut self, lanes: LaneRange) -> &mut [T] {
        &mut self.0[lanes.first as usize..lanes.first as usize + lanes.len()]
    }
}

impl<T> Index<LaneId> for PerLane<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, lane: LaneId) -> &T {
        &self.0[lane.0 as usize]
    }
}

impl<T> IndexMut<LaneId> for PerLane<T> {
    #[inline(always)]
    fn index_mut(&mut self, lane: LaneId) -> &mut T {
        &mut self.0[lane.0 as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_gets_the_first_gap_that_holds_all_its_lanes() {
        let mut ids = LaneIds::default();
        ids.take(10);
        [1, 3, 4, 5, 8, 9].into_iter().for_each(|id| ids.give_back(LaneId(id)));
        let firsts = [2, 3, 1, 1, 1].map(|count| ids.take(count).first);
        assert_eq!(firsts, [3, 8, 1, 5, 11]);
        assert_eq!(ids.all().len(), 12);
    }
}
