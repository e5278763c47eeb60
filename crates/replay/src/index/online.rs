//! DreamerV3's online queue: fresh windows that do not overlap, which training takes before any other.

use std::collections::VecDeque;

use super::items::HeldItems;
use super::timeline::{LaneId, PerLane, Timeline};
use crate::config::Windowing;
use crate::id::Slot;

pub(super) struct OnlineQueue {
    window_length: u64,
    /// The writer and the row of each window's anchor. Some may have been evicted.
    anchors: VecDeque<(u64, u64)>,
    lanes: PerLane<LaneWindows>,
}

#[derive(Default)]
struct LaneWindows {
    count: u64,
    stay_offline: bool,
}

/// The slot of a step, if it anchors a live item.
#[inline]
pub(super) fn live_item(
    timeline: &Timeline,
    items: &HeldItems,
    writer: u64,
    row: u64,
) -> Option<Slot> {
    let lane = timeline.lane_of(writer)?;
    let slot = timeline.rows(lane).contains(&row).then(|| timeline.slot(lane, row))?;
    items.is_live(slot).then_some(slot)
}

impl OnlineQueue {
    pub(super) fn new(windowing: Windowing) -> Self {
        Self {
            window_length: windowing.length(),
            anchors: VecDeque::new(),
            lanes: PerLane::default(),
        }
    }

    pub(super) fn open_lane(&mut self, lane: LaneId) {
        self.restore_lane(lane, 0);
    }

    pub(super) fn set_online(&mut self, lane: LaneId, is_online: bool) {
        self.lanes[lane].stay_offline = !is_online;
    }

    /// Counts a new window, and queues it if it is the lane's number 1, 1 + length, and so on.
    pub(super) fn offer(
        &mut self,
        timeline: &Timeline,
        items: &HeldItems,
        lane: LaneId,
        anchor: u64,
    ) {
        let (windows, length) = (&mut self.lanes[lane], self.window_length);
        windows.count += 1;
        if windows.stay_offline || (windows.count - 1) % length != 1 % length {
            return;
        }
        self.anchors.push_back((timeline.writer_of(lane), anchor));
        // Without samples, the evicted ones would pile up.
        if self.anchors.len() > 2 * (items.len() / length as usize + timeline.lanes().len()) {
            self.anchors.retain(|&(writer, row)| live_item(timeline, items, writer, row).is_some());
        }
    }

    pub(super) fn pop(&mut self, timeline: &Timeline, items: &HeldItems) -> Option<Slot> {
        let mut anchors = std::iter::from_fn(|| self.anchors.pop_front());
        anchors.find_map(|(writer, row)| live_item(timeline, items, writer, row))
    }

    /// The queued windows that are still held.
    pub(super) fn len(&self, timeline: &Timeline, items: &HeldItems) -> usize {
        self.anchors
            .iter()
            .filter_map(|&(writer, row)| live_item(timeline, items, writer, row))
            .count()
    }

    pub(super) fn saved(&self) -> Vec<[u64; 2]> {
        self.anchors.iter().map(|&anchor| anchor.into()).collect()
    }

    /// Replaces the queue.
    pub(super) fn restore(&mut self, saved: impl IntoIterator<Item = [u64; 2]>) {
        self.anchors = saved.into_iter().map(Into::into).collect();
    }

    pub(super) fn windows_of(&self, lane: LaneId) -> u64 {
        self.lanes[lane].count
    }

    pub(super) fn restore_lane(&mut self, lane: LaneId, windows: u64) {
        self.lanes.set(lane, LaneWindows { count: windows, stay_offline: false });
    }
}
