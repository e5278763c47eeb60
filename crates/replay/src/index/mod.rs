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
//! `append`, an eviction in `evict`, a sample or a new priority in `draw`, and a checkpoint in `freeze` and
//! `restore`.

mod append;
mod arrivals;
mod draw;
mod episodes;
mod evict;
mod eviction;
mod freeze;
mod items;
mod masses;
mod online;
mod places;
mod restore;
mod timeline;
mod windows;

pub(crate) use append::NewSteps;
pub use episodes::Episode;
use episodes::Episodes;
use eviction::Eviction;
use freeze::SavedLists;
use items::HeldItems;
use masses::StepMasses;
use online::OnlineQueue;
pub(crate) use places::Places;
use timeline::PerLane;
pub(crate) use timeline::{LaneId, LaneRange, Span, Timeline};
use windows::NextWindows;

use crate::config::{Settings, Windowing};
use crate::id::{ItemId, Location, PAGE_ROWS};
use crate::mem::SlabSizes;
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
    saved_lists: SavedLists,
    /// Scratch space for the slots of the steps that come or go at once.
    slots: Box<[ItemId]>,
}

impl Index {
    pub(crate) fn new(settings: &Settings, selector: Box<dyn Selector>) -> Self {
        let (windowing, choices) = (settings.windowing(), settings.choices());
        let slab_sizes =
            settings.memory_budget().map_or(SlabSizes::Growing, |_| SlabSizes::Exact(0));
        Self {
            windowing,
            timeline: Timeline::new(slab_sizes),
            episodes: Episodes::default(),
            next_windows: NextWindows::new(windowing),
            items: HeldItems::new(selector),
            eviction: Eviction::new(settings),
            masses: choices.step_priorities.map(|options| StepMasses::new(options, windowing)),
            online: OnlineQueue::new(windowing),
            saved_lists: SavedLists::default(),
            slots: Self::room_for_slots(),
        }
    }

    /// Takes note, before the first step, that a step's observation is in the row before it.
    pub(crate) fn share_observations(&mut self) {
        self.timeline.share_observations();
    }

    /// The lane and the row of each step that is held, oldest first.
    pub(crate) fn steps_by_arrival(&self) -> impl Iterator<Item = (LaneId, u64)> {
        let mut previous_rows = PerLane::default();
        let lanes = self.eviction.step_order().lanes();
        lanes.map(move |lane| (lane, self.timeline.visit_next_step(lane, &mut previous_rows)))
    }

    /// A number that no two lanes have had at the same time, and that a new lane takes over from a closed one.
    pub(crate) fn quota_of(&self, lane: LaneId) -> u32 {
        self.eviction.quota_of(lane)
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

    /// Opens a lane for each of `count` new writers.
    pub(crate) fn open_lanes(&mut self, count: usize) -> LaneRange {
        let lanes = self.timeline.open_lanes(count);
        for lane in lanes.iter() {
            self.episodes.open_lane(lane);
            self.next_windows.open_lane(lane);
            self.eviction.open_lane(lane);
            self.online.open_lane(lane);
        }
        lanes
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
        let row_bytes =
            self.slot_bytes() + self.eviction.bytes_per_step(self.timeline.writers_made() > 1);
        let lanes_bytes = self.timeline.lanes().len().max(1) * self.lane_bytes();
        rows.saturating_mul(row_bytes).saturating_add(lanes_bytes)
    }

    /// What it takes beside [`Self::memory_bytes`] to list the locations of `rows` in shared chunks.
    pub(crate) fn location_bytes(&self, rows: usize) -> usize {
        let unfilled_slots = 2 * PAGE_ROWS as usize * self.timeline.lanes().len();
        rows.saturating_add(unfilled_slots).saturating_mul(size_of::<Location>())
    }

    /// What it takes beside [`Self::memory_bytes`]. That may cause spilling, but never an eviction or a refusal.
    pub(crate) fn spare_order_bytes(&self) -> usize {
        self.eviction.spare_order_bytes()
    }

    /// What all the parts keep for a lane, twice over for their vectors' slack, and its two unfilled pages.
    pub(crate) fn lane_bytes(&self) -> usize {
        336 + 2 * PAGE_ROWS as usize * self.slot_bytes()
    }

    /// What the pages, the step priorities and the selector keep for each slot, in use or not.
    pub(crate) fn slot_bytes(&self) -> usize {
        let mass_bytes = if self.masses.is_some() { size_of::<f64>() } else { 0 };
        1 + mass_bytes + self.items.selector_bytes_per_slot()
    }
}
