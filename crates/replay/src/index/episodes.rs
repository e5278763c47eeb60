//! How far each writer is into its episode, and the episodes that have ended.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::timeline::{LaneId, LaneRange, PerLane};
use crate::format;

/// The most finished episodes that wait to be taken.
const MOST_FINISHED: usize = 4096;

/// An episode that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// The number of its writer, as in [`StepId::writer`](crate::StepId::writer).
    pub writer: u64,
    /// Its steps, evicted ones included.
    pub length: u64,
    /// Its return: the sum of its `reward`s, undiscounted. 0 if steps have no such key.
    pub reward: f64,
}

#[derive(Default)]
pub(super) struct Episodes {
    current: PerLane<CurrentEpisode>,
    flags: PerLane<Flags>,
    finished: VecDeque<Episode>,
}

#[derive(Default)]
struct CurrentEpisode {
    steps: u64,
    reward: f64,
}

#[derive(Default)]
struct Flags {
    awaits_reset: bool,
    is_unreported: bool,
}

impl Episodes {
    pub(super) fn open_lane(&mut self, lane: LaneId) {
        self.current.set(lane, CurrentEpisode::default());
        self.flags.set(lane, Flags::default());
    }

    pub(super) fn stop_reporting(&mut self, lane: LaneId) {
        self.flags[lane].is_unreported = true;
    }

    #[inline(always)]
    pub(super) fn is_in_episode(&self, lane: LaneId) -> bool {
        self.current[lane].steps > 0
    }

    pub(super) fn awaits_reset(&self, lane: LaneId) -> bool {
        self.flags[lane].awaits_reset
    }

    #[inline(always)]
    pub(super) fn set_awaits_reset(&mut self, lane: LaneId, awaits_reset: bool) {
        self.flags[lane].awaits_reset = awaits_reset;
    }

    #[inline(always)]
    pub(super) fn count_steps(&mut self, lanes: LaneRange, reward_of: impl Fn(usize) -> f64) {
        for (place, episode) in self.current.slice_mut(lanes).iter_mut().enumerate() {
            episode.steps += 1;
            episode.reward += reward_of(place);
        }
    }

    pub(super) fn finish(&mut self, lane: LaneId, writer: u64) {
        let CurrentEpisode { steps: length, reward } = std::mem::take(&mut self.current[lane]);
        if !self.flags[lane].is_unreported {
            if self.finished.len() == MOST_FINISHED {
                self.finished.pop_front();
            }
            self.finished.push_back(Episode { writer, length, reward });
        }
    }

    pub(super) fn take_finished(&mut self) -> Vec<Episode> {
        self.finished.drain(..).collect()
    }

    pub(super) fn save_lane(&self, lane: LaneId, saved: &mut format::Lane) {
        let CurrentEpisode { steps, reward } = self.current[lane];
        (saved.episode_steps, saved.episode_reward) = (steps, reward);
        saved.set(format::Lane::AWAITS_RESET, self.flags[lane].awaits_reset);
    }

    pub(super) fn restore_lane(&mut self, lane: LaneId, saved: &format::Lane) {
        let (steps, reward) = (saved.episode_steps, saved.episode_reward);
        let awaits_reset = saved.has(format::Lane::AWAITS_RESET);
        self.current.set(lane, CurrentEpisode { steps, reward });
        self.flags.set(lane, Flags { awaits_reset, is_unreported: false });
    }

    pub(super) fn saved_finished(&self) -> Vec<format::Episode> {
        let saved =
            |&Episode { writer, length, reward }| format::Episode { writer, length, reward };
        self.finished.iter().map(saved).collect()
    }

    pub(super) fn restore_finished(&mut self, saved: impl Iterator<Item = format::Episode>) {
        let episode =
            |format::Episode { writer, length, reward }| Episode { writer, length, reward };
        self.finished = saved.take(MOST_FINISHED).map(episode).collect();
    }
}
