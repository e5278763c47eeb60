//! Which steps and items exist, in what order, and with what priority. It never reads a step.
//!
//! | Part | Knows |
//! |---|---|
//! | [`Timeline`] | Each writer's held steps, their episodes, and where their rows are. |
//! | `Episodes` | How far each writer is into its episode, and the episodes that have ended. |
//! | `NextWindows` | How far each writer is into its next item. |
//! | `HeldItems` | The items, and the selector that chooses among them. |
//! | `Eviction` | Whose step or item goes next. |
//! | `StepMasses` | The priorities of steps, if steps have them. |
//! | `OnlineQueue` | The fresh windows that training takes first. |
//!
//! No part changes another. The [`Index`] passes each event on to those that it concerns: a new step in
//! `append`, an eviction in `evict`, and a sample or a new priority in `draw`.

mod append;
mod arrivals;
mod draw;
mod episodes;
mod evict;
mod eviction;
mod items;
mod masses;
mod online;
mod saved;
mod timeline;
mod windows;

pub(crate) use append::NewStep;
pub use episodes::Episode;
use episodes::Episodes;
use eviction::Eviction;
use items::HeldItems;
use masses::StepMasses;
use online::OnlineQueue;
pub(crate) use timeline::{LaneId, Span, Timeline};
use windows::NextWindows;

use crate::config::{Capacity, Settings, Windowing};
use crate::id::PAGE_ROWS;
use crate::select::Selector;

pub(crate) struct Index {
    windowing: Windowing,
    timeline: Timeline,
    episodes: Episodes,
    next_windows: NextWindows,
    items: HeldItems,
    eviction: Eviction,
    masses: Option<StepMasses>,
    online: OnlineQueue,
}

impl Index {
    pub(crate) fn new(settings: &Settings, selector: Box<dyn Selector>) -> Self {
        let (windowing, choices) = (settings.windowing(), settings.choices());
        Self {
            windowing,
            timeline: Timeline::default(),
            episodes: Episodes::default(),
            next_windows: NextWindows::new(windowing),
            items: HeldItems::new(selector),
            eviction: Eviction::new(settings),
            masses: choices.step_priorities.map(|options| StepMasses::new(options, windowing)),
            online: OnlineQueue::new(windowing),
        }
    }

    /// Takes note, before the first step, that a step's observation is in the row before it.
    pub(crate) fn share_observations(&mut self) {
        self.timeline.share_observations();
    }

    #[inline(always)]
    pub(crate) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// The items that can be sampled.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn items_inserted(&self) -> u64 {
        self.items.inserted()
    }

    pub(crate) fn selector(&mut self) -> &mut dyn Selector {
        self.items.selector()
    }

    pub(crate) fn take_finished_episodes(&mut self) -> Vec<Episode> {
        self.episodes.take_finished()
    }

    /// Calls `release` with each chunk that has lost rows since the last call, and how many.
    #[inline(always)]
    pub(crate) fn take_released_rows(&mut self, release: impl FnMut(u32, usize)) {
        self.timeline.take_released_rows(release);
    }

    /// Opens a lane for a new writer.
    pub(crate) fn open_lane(&mut self) -> LaneId {
        let lane = self.timeline.open_lane();
        self.episodes.open_lane(lane);
        self.next_windows.open_lane(lane);
        self.items.open_lane(lane);
        self.eviction.open_lane(lane, None);
        self.online.open_lane(lane);
        lane
    }

    /// Ends a lane's episode, and lets it have no more steps. Those that it has stay until they are evicted.
    pub(crate) fn close_lane(&mut self, lane: LaneId) {
        self.episodes.stop_reporting(lane);
        self.cut_off_episode(lane);
        self.timeline.close_lane(lane);
        self.next_windows.close_lane(lane);
        self.eviction.close_lane(lane);
        self.drop_unneeded_steps(lane);
        self.forget_lane_if_empty(lane);
    }

    pub(crate) fn is_in_episode(&self, lane: LaneId) -> bool {
        self.episodes.is_in_episode(lane)
    }

    /// Whether the lane's environment has ended its episode, and will spend its next call on the reset.
    pub(crate) fn awaits_reset(&self, lane: LaneId) -> bool {
        self.episodes.awaits_reset(lane)
    }

    #[inline(always)]
    pub(crate) fn set_awaits_reset(&mut self, lane: LaneId, awaits_reset: bool) {
        self.episodes.set_awaits_reset(lane, awaits_reset);
    }

    /// Leaves the lane's episodes out of the finished ones, since they are copies.
    pub(crate) fn stop_reporting_episodes(&mut self, lane: LaneId) {
        self.episodes.stop_reporting(lane);
    }

    pub(crate) fn set_online(&mut self, lane: LaneId, is_online: bool) {
        self.online.set_online(lane, is_online);
    }

    /// A bound on the index's memory once it has served `rows` rows at a time. The slack of growing
    /// vectors is left out, since it is never touched.
    pub(crate) fn memory_bytes(&self, rows: usize) -> usize {
        /// What all the parts keep for a lane, twice over for their vectors' slack.
        const LANE_BYTES: usize = 336;
        // One writer's arrivals are a few runs. A budget cannot count on there never being a second.
        let is_budgeted = matches!(self.eviction.capacity(), Capacity::Bytes(_));
        let is_mixed = self.timeline.writers_made() > 1 || is_budgeted;
        let arrival_bytes = if is_mixed { self.eviction.bytes_per_step() } else { 0 };
        let lane_bytes = LANE_BYTES + 2 * PAGE_ROWS as usize * self.slot_bytes();
        let lanes = self.timeline.lanes().len().max(1);
        rows.saturating_mul(arrival_bytes + self.slot_bytes()).saturating_add(lanes * lane_bytes)
    }

    /// What the pages, the step priorities and the selector keep for each slot, in use or not.
    fn slot_bytes(&self) -> usize {
        let mass_bytes = if self.masses.is_some() { size_of::<f64>() } else { 0 };
        1 + mass_bytes + self.items.selector_bytes_per_slot()
    }

    /// The rows for which [`Self::memory_bytes`] covers the tables of all slots. Restored items keep their
    /// ids, so those tables stay as large as they were, however few steps remain.
    pub(crate) fn rows_with_slots(&self) -> usize {
        let pages = self.timeline.page_count().saturating_sub(2 * self.timeline.lanes().len());
        let row_bytes = self.memory_bytes(1) - self.memory_bytes(0);
        pages * PAGE_ROWS as usize * self.slot_bytes() / row_bytes
    }
}
