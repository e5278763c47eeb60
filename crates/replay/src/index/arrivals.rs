//! The order in which the lanes' steps, or their items, arrived.

use std::collections::VecDeque;

use super::timeline::{LaneId, PerLane};

/// A queue with an entry for each arrival, which names only its lane: a lane always loses its oldest, so
/// that is the one meant. One writer, or writers that take turns, cost next to nothing.
///
/// What is removed out of turn leaves a *stale* entry, which is skipped when it gets to the front.
#[derive(Default)]
pub(super) struct Arrivals {
    runs: VecDeque<LaneRun>,
    entries: usize,
    /// How many of each lane's oldest entries are stale. They outlive the lane, and precede the entries of
    /// the next one with its id.
    stale_in_lane: PerLane<usize>,
    stale_entries: usize,
}

/// The lanes `first`, `first + stride`, and so on, where the stride is 0 or 1.
#[derive(Clone, Copy)]
struct LaneRun {
    first: u32,
    count: u16,
    stride: u16,
}

impl LaneRun {
    fn lanes(self) -> impl Iterator<Item = LaneId> {
        let number =
            move |turn: u16| self.first.wrapping_add(u32::from(self.stride) * u32::from(turn));
        (0..self.count).map(number).map(LaneId::from_number)
    }
}

impl Arrivals {
    pub(super) fn open_lane(&mut self, lane: LaneId) {
        self.stale_in_lane.get_or_default(lane);
    }

    #[inline(always)]
    pub(super) fn push(&mut self, lane: LaneId) {
        let lane = lane.number();
        self.entries += 1;
        if let Some(run) = self.runs.back_mut() {
            if run.count == 1 {
                run.stride = u16::from(lane != run.first);
            }
            if lane == run.first + u32::from(run.stride * run.count) && run.count < u16::MAX {
                run.count += 1;
                return;
            }
        }
        self.runs.push_back(LaneRun { first: lane, count: 1, stride: 0 });
    }

    /// The lane of the oldest arrival that is still held.
    #[inline(always)]
    pub(super) fn oldest(&self) -> Option<LaneId> {
        self.runs.front().map(|run| LaneId::from_number(run.first))
    }

    /// Takes note that the lane has lost its oldest.
    #[inline(always)]
    pub(super) fn remove(&mut self, lane: LaneId) {
        if self.stale_entries == 0 && self.oldest() == Some(lane) {
            self.pop();
        } else {
            self.remove_out_of_turn(lane);
        }
    }

    #[inline(never)]
    fn remove_out_of_turn(&mut self, lane: LaneId) {
        self.stale_in_lane[lane] += 1;
        self.stale_entries += 1;
        while self.oldest().is_some_and(|oldest| self.take_if_stale(oldest)) {
            self.pop();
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
    fn pop(&mut self) {
        let run = self.runs.front_mut().expect("there is an oldest");
        self.entries -= 1;
        run.first += u32::from(run.stride);
        run.count -= 1;
        if run.count == 0 {
            self.runs.pop_front();
        }
    }

    fn drop_stale_entries(&mut self) {
        self.entries = 0;
        for lane in std::mem::take(&mut self.runs).into_iter().flat_map(LaneRun::lanes) {
            if !self.take_if_stale(lane) {
                self.push(lane);
            }
        }
    }

    /// The queue as words, with each lane's id replaced by `number(lane)`.
    pub(super) fn saved(&mut self, number: impl Fn(LaneId) -> LaneId) -> Vec<u64> {
        self.drop_stale_entries();
        let mut renumbered = Self::default();
        self.runs.iter().flat_map(|run| run.lanes()).for_each(|lane| renumbered.push(number(lane)));
        let word = |run: LaneRun| {
            u64::from(run.first) | u64::from(run.count) << 32 | u64::from(run.stride) << 48
        };
        renumbered.runs.into_iter().map(word).collect()
    }

    /// Takes up a saved queue, if it has `expected[n]` entries for lane number `n` and no others.
    pub(super) fn restore(
        &mut self,
        words: impl Iterator<Item = u64>,
        mut expected: Vec<usize>,
    ) -> bool {
        let run = |word: u64| LaneRun {
            first: word as u32,
            count: (word >> 32) as u16,
            stride: (word >> 48) as u16,
        };
        self.runs = words.map(run).collect();
        self.entries = expected.iter().sum();
        let mut take_entry = |lane: LaneId| {
            let left = expected.get_mut(lane.number() as usize).filter(|left| **left > 0);
            left.map(|left| *left -= 1).is_some()
        };
        self.runs
            .iter()
            .all(|run| run.count > 0 && run.stride <= 1 && run.lanes().all(&mut take_entry))
            && expected.iter().all(|&left| left == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrivals_of(lanes: &[u32]) -> Arrivals {
        let mut arrivals = Arrivals::default();
        for lane in lanes.iter().copied().map(LaneId::from_number) {
            arrivals.open_lane(lane);
            arrivals.push(lane);
        }
        arrivals
    }

    fn drain(mut arrivals: Arrivals) -> Vec<u32> {
        let next = || arrivals.oldest().inspect(|&lane| arrivals.remove(lane));
        std::iter::from_fn(next).map(LaneId::number).collect()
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
        arrivals.remove(LaneId::from_number(1));
        assert_eq!(drain(arrivals), [0, 2, 1, 0]);
    }
}
