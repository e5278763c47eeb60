//! The order in which the lanes' steps, or their items, arrived.

use super::timeline::{LaneId, PerLane};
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

/// Consecutive entries: of one lane, or of one lane after another.
#[derive(Clone, Copy)]
pub(super) struct Turns(LaneRun);

impl Turns {
    #[inline(always)]
    pub(super) fn one(lane: LaneId) -> Self {
        Self(LaneRun { first: lane.number(), count: 1, stride: 0 })
    }

    #[inline(always)]
    pub(super) fn first(self) -> LaneId {
        LaneId::from_number(self.0.first)
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        self.0.count.into()
    }

    #[inline(always)]
    pub(super) fn at_most(self, count: usize) -> Self {
        Self(LaneRun { count: self.len().min(count) as u16, ..self.0 })
    }

    #[inline(always)]
    pub(super) fn lane(self, turn: usize) -> LaneId {
        let LaneRun { first, stride, .. } = self.0;
        LaneId::from_number(first.wrapping_add(u32::from(stride) * turn as u32))
    }

    #[inline(always)]
    pub(super) fn lanes(self) -> impl Iterator<Item = LaneId> {
        (0..self.len()).map(move |turn| self.lane(turn))
    }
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
    pub(super) fn push(&mut self, lanes: &[LaneId]) {
        let first = lanes[0].number();
        let numbered = lanes.iter().zip(first..);
        if numbered.fold(true, |all, (lane, number)| all & (lane.number() == number)) {
            self.push_run(LaneRun { first, count: lanes.len() as u16, stride: 1 });
        } else {
            lanes.iter().for_each(|&lane| self.push_run(Turns::one(lane).0));
        }
    }

    #[inline(always)]
    fn push_run(&mut self, new: LaneRun) {
        self.entries += usize::from(new.count);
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

    /// Some of the oldest arrivals that are still held: one at least, and no more than `most`.
    #[inline(always)]
    pub(super) fn oldest(&self, most: usize) -> Option<Turns> {
        let run = self.runs.get(self.front)?;
        let count = if self.stale_entries == 0 { most.min(run.count.into()) } else { 1 };
        Some(Turns(LaneRun { count: count as u16, ..*run }))
    }

    /// Takes note that each lane has lost its oldest. The `turns` are one, or come from [`Self::oldest`].
    #[inline(always)]
    pub(super) fn remove(&mut self, turns: Turns) {
        if self.stale_entries == 0 && self.runs[self.front].first == turns.0.first {
            self.pop(turns.0.count);
        } else {
            self.remove_out_of_turn(turns.first());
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
        for lane in std::mem::take(&mut self.runs).iter().map(Turns).flat_map(Turns::lanes) {
            if !self.take_if_stale(lane) {
                self.push(&[lane]);
            }
        }
    }

    /// The lane of each arrival that is held, oldest first.
    pub(super) fn lanes(&self) -> impl Iterator<Item = LaneId> + use<> {
        let (runs, mut stale) = (Vec::from_iter(self.runs.iter()), self.stale_in_lane.clone());
        runs.into_iter().map(Turns).flat_map(Turns::lanes).filter(move |&lane| {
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
        for saved in runs.map(Turns).flat_map(Turns::lanes) {
            match lanes.get_mut(saved.number() as usize) {
                Some(ExpectedEntries { stale: stale @ 1.., .. }) => *stale -= 1,
                Some(ExpectedEntries { held: held @ 1.., lane, .. }) => {
                    *held -= 1;
                    self.push(&[*lane]);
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
            arrivals.push(&[lane]);
        }
        arrivals
    }

    fn drain(mut arrivals: Arrivals) -> Vec<u32> {
        let listed = Vec::from_iter(arrivals.lanes().map(LaneId::number));
        let next = || arrivals.oldest(7).inspect(|&turns| arrivals.remove(turns));
        assert!(
            std::iter::from_fn(next).flat_map(Turns::lanes).map(LaneId::number).eq(listed.clone())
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
        arrivals.remove(Turns::one(LaneId::from_number(1)));
        assert_eq!(drain(arrivals), [0, 2, 1, 0]);
    }
}
