//! The order in which the lanes' steps, or their items, arrived.

use super::timeline::{LaneId, LaneRange, PerLane};
use crate::format::LaneRun;
use crate::mem::{Frozen, Table};

/// A queue with an entry for each arrival, which names only its lane: a lane always loses its oldest, so
/// that is the one meant. One writer, or writers that take turns, cost next to nothing.
///
/// What is removed out of turn leaves a *stale* entry, which is skipped when it gets to the front.
#[derive(Default)]
pub(super) struct Arrivals {
    /// Those before `front` are empty.
    runs: Table<LaneRun>,
    front: usize,
    entries: usize,
    /// How many of each lane's oldest entries are stale. They outlive the lane, and precede the entries of
    /// the next one with its id.
    stale_in_lane: PerLane<usize>,
    stale_entries: usize,
}

/// The lane of each of a run's entries.
fn lanes_of(LaneRun { first, count, stride }: LaneRun) -> impl Iterator<Item = LaneId> {
    let lane = move |entry| first.wrapping_add(u32::from(stride) * u32::from(entry));
    (0..count).map(lane).map(LaneId::from_number)
}

impl Arrivals {
    pub(super) fn open_lane(&mut self, lane: LaneId) {
        self.stale_in_lane.get_or_default(lane);
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.runs.memory_bytes()
    }

    /// Adds an entry for each of `lanes`, which are fewer than 65,536.
    #[inline(always)]
    pub(super) fn push(&mut self, lanes: LaneRange) {
        let new = LaneRun { first: lanes.first().number(), count: lanes.len() as u16, stride: 1 };
        self.entries += lanes.len();
        if self.front < self.runs.len() {
            let place = self.runs.len() - 1;
            let last = &mut self.runs[place];
            let stride =
                if last.count == 1 { u16::from(new.first != last.first) } else { last.stride };
            if new.first == last.first + u32::from(stride * last.count)
                && (new.count == 1 || new.stride == stride)
                && let Some(count) = last.count.checked_add(new.count)
            {
                (last.count, last.stride) = (count, stride);
                return;
            }
        }
        self.runs.push(new);
    }

    /// The lanes of some of the oldest arrivals that are still held: one at least, and no more than `most`.
    #[inline(always)]
    pub(super) fn oldest(&self, most: usize) -> Option<LaneRange> {
        let run = self.runs.get(self.front)?;
        let is_range = run.stride == 1 && self.stale_entries == 0;
        let count = if is_range { most.min(run.count.into()) } else { 1 };
        Some(LaneRange::new(LaneId::from_number(run.first), count))
    }

    /// Takes note that each of `lanes` has lost its oldest. They are one, or come from [`Self::oldest`].
    #[inline(always)]
    pub(super) fn remove(&mut self, lanes: LaneRange) {
        if self.stale_entries == 0 && self.runs[self.front].first == lanes.first().number() {
            self.pop(lanes.len() as u16);
        } else {
            self.remove_out_of_turn(lanes.first());
        }
    }

    #[inline(never)]
    fn remove_out_of_turn(&mut self, lane: LaneId) {
        self.stale_in_lane[lane] += 1;
        self.stale_entries += 1;
        while self.oldest(1).is_some_and(|oldest| self.take_if_stale(oldest.first())) {
            self.pop(1);
        }
        if self.stale_entries > self.entries / 2 + 1024 {
            self.drop_stale_entries();
        }
    }

    fn take_if_stale(&mut self, lane: LaneId) -> bool {
        let is_stale = self.stale_in_lane[lane] > 0;
        self.stale_in_lane[lane] -= usize::from(is_stale);
        self.stale_entries -= usize::from(is_stale);
        is_stale
    }

    #[inline(always)]
    fn pop(&mut self, count: u16) {
        let run = &mut self.runs[self.front];
        self.entries -= usize::from(count);
        run.first += u32::from(run.stride * count);
        run.count -= count;
        self.front += usize::from(run.count == 0);
        if self.front == Table::<LaneRun>::BLOCK_LEN {
            self.runs.drop_first_block();
            self.front = 0;
        }
    }

    fn drop_stale_entries(&mut self) {
        (self.entries, self.front) = (0, 0);
        for lane in std::mem::take(&mut self.runs).iter().flat_map(lanes_of) {
            if !self.take_if_stale(lane) {
                self.push(LaneRange::one(lane));
            }
        }
    }

    /// The lane of each arrival that is held, oldest first.
    pub(super) fn lanes(&self) -> impl Iterator<Item = LaneId> + use<> {
        let (runs, mut stale) = (Vec::from_iter(self.runs.iter()), self.stale_in_lane.clone());
        runs.into_iter().flat_map(lanes_of).filter(move |&lane| {
            let is_held = stale[lane] == 0;
            stale[lane] -= usize::from(!is_held);
            is_held
        })
    }

    pub(super) fn stale_in(&self, lane: LaneId) -> u64 {
        self.stale_in_lane[lane] as u64
    }

    pub(super) fn freeze(&mut self) -> Frozen {
        self.runs.freeze()
    }

    /// Replaces the queue with a saved one. False unless that has just the entries that `lanes` expects
    /// for each of its lane numbers.
    pub(super) fn restore(
        &mut self,
        runs: impl Iterator<Item = LaneRun>,
        mut lanes: Vec<ExpectedEntries>,
    ) -> bool {
        (self.runs, self.entries) = (Table::default(), 0);
        for saved in runs.flat_map(lanes_of) {
            match lanes.get_mut(saved.number() as usize) {
                Some(ExpectedEntries { stale: stale @ 1.., .. }) => *stale -= 1,
                Some(ExpectedEntries { held: held @ 1.., lane, .. }) => {
                    *held -= 1;
                    self.push(LaneRange::one(*lane));
                }
                _ => return false,
            }
        }
        lanes.iter().all(|lane| lane.held == 0)
    }
}

/// What a saved queue has under one lane number: `stale` entries, and then `held` ones that are now `lane`'s.
#[derive(Default)]
pub(super) struct ExpectedEntries {
    pub(super) stale: u64,
    pub(super) held: usize,
    pub(super) lane: LaneId,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrivals_of(lanes: &[u32]) -> Arrivals {
        let mut arrivals = Arrivals::default();
        for lane in lanes.iter().copied().map(LaneId::from_number) {
            arrivals.open_lane(lane);
            arrivals.push(LaneRange::one(lane));
        }
        arrivals
    }

    fn drain(mut arrivals: Arrivals) -> Vec<u32> {
        let listed = Vec::from_iter(arrivals.lanes().map(LaneId::number));
        let next = || arrivals.oldest(7).inspect(|&lanes| arrivals.remove(lanes));
        assert!(
            std::iter::from_fn(next)
                .flat_map(LaneRange::iter)
                .map(LaneId::number)
                .eq(listed.clone())
        );
        listed
    }

    #[test]
    fn lanes_come_back_in_order_from_few_runs() {
        let turns = (0..3).flat_map(|_| 0..1000);
        let lanes =
            Vec::from_iter(turns.chain(std::iter::repeat_n(5, 70_000)).chain([2, 9, 9, 10]));
        let arrivals = arrivals_of(&lanes);
        assert_eq!(arrivals.runs.len(), 8);
        assert_eq!(drain(arrivals), lanes);
    }

    #[test]
    fn a_removal_out_of_turn_takes_the_lanes_oldest_entry() {
        let mut arrivals = arrivals_of(&[0, 1, 2, 1, 0]);
        arrivals.remove(LaneRange::one(LaneId::from_number(1)));
        assert_eq!(drain(arrivals), [0, 2, 1, 0]);
    }
}
