//! Priorities of steps, and those of items that follow from them.

use std::ops::Range;

use super::items::HeldItems;
use super::timeline::{LaneId, Timeline, require_sound};
use crate::config::{StepPriorities, Windowing};
use crate::error::Result;
use crate::format;
use crate::id::{PAGE_ROWS, Slot};
use crate::mem::{Frozen, Table};

/// Each slot's *mass*: its step's priority to the power of the exponent.
pub(super) struct StepMasses {
    options: StepPriorities,
    windowing: Windowing,
    masses: Table<f64>,
}

/// The rows of the real steps of the item that is anchored at `anchor`.
pub(super) fn steps_of_item(
    timeline: &Timeline,
    windowing: Windowing,
    lane: LaneId,
    anchor: u64,
) -> impl Iterator<Item = Range<u64>> {
    if !windowing.is_padded() {
        return timeline.step_ranges(lane, anchor, windowing.length());
    }
    let before = timeline.steps_before(lane, anchor, windowing.prefix());
    let count = before + timeline.steps_from(lane, anchor, windowing.length());
    timeline.step_ranges(lane, anchor - before, count)
}

impl StepMasses {
    pub(super) fn new(options: StepPriorities, windowing: Windowing) -> Self {
        Self { options, windowing, masses: Table::default() }
    }

    pub(super) fn options(&self) -> &StepPriorities {
        &self.options
    }

    /// Sets a step's priority, or else the initial one. Its items are not told.
    pub(super) fn set_priority(&mut self, timeline: &Timeline, slot: Slot, priority: Option<f64>) {
        self.masses.grow_to(timeline.page_count() * PAGE_ROWS as usize, 0.0);
        self.masses[slot.index()] = self.options.mass(priority);
    }

    pub(super) fn priority(&self, slot: Slot) -> Option<f64> {
        self.options.priority(self.masses[slot.index()])
    }

    /// Sets the masses of an item's steps to zero, and tells the selector of every item that shares any.
    pub(super) fn zero_item(&mut self, timeline: &Timeline, items: &mut HeldItems, anchor: Slot) {
        let (lane, anchor) = timeline.lane_and_row(anchor);
        let mut changed = anchor..anchor;
        for steps in steps_of_item(timeline, self.windowing, lane, anchor) {
            changed = changed.start.min(steps.start)..steps.end;
            steps.for_each(|row| self.masses[timeline.slot(lane, row).index()] = 0.0);
        }
        self.refresh_items(timeline, items, lane, changed);
    }

    /// Tells the selector the priority of each live item that has a step in the lane's `rows`.
    pub(super) fn refresh_items(
        &self,
        timeline: &Timeline,
        items: &mut HeldItems,
        lane: LaneId,
        rows: Range<u64>,
    ) {
        let mut anchors = timeline.rows(lane);
        anchors.end = anchors.end.min(rows.end + self.windowing.prefix());
        while let Some(anchor) =
            timeline.find_last(lane, anchors.clone(), |page| items.live().bits().word(page))
        {
            let (priority, end) = self.priority_and_end(timeline, lane, anchor);
            if end <= rows.start {
                break;
            }
            items.selector().set_priority(timeline.slot(lane, anchor).into(), priority);
            anchors.end = anchor;
        }
    }

    pub(super) fn item_priority(&self, timeline: &Timeline, lane: LaneId, anchor: u64) -> f64 {
        self.priority_and_end(timeline, lane, anchor).0
    }

    /// An item's priority, and the row after its last step.
    fn priority_and_end(&self, timeline: &Timeline, lane: LaneId, anchor: u64) -> (f64, u64) {
        let (mut sum, mut largest, mut count, mut row) = (0.0, 0.0, 0, anchor);
        for steps in steps_of_item(timeline, self.windowing, lane, anchor) {
            (count, row) = (count + steps.end - steps.start, steps.start);
            while row < steps.end {
                let len = (steps.end - row).min(PAGE_ROWS - row % PAGE_ROWS);
                for &mass in self.masses.slice(timeline.slot(lane, row).index(), len as usize) {
                    sum += mass;
                    largest = if mass > largest { mass } else { largest };
                }
                row += len;
            }
        }
        (self.options.item_priority(sum, largest, count), row)
    }

    /// Numbers the `pages` anew, in that order, and forgets the others.
    pub(super) fn renumber(&mut self, pages: &[u32]) {
        let of_page =
            |&page: &u32| self.masses.slice(Slot::new(page, 0).index(), PAGE_ROWS as usize);
        self.masses = pages.iter().flat_map(of_page).copied().collect();
    }

    pub(super) fn freeze(&mut self) -> Frozen {
        self.masses.freeze()
    }

    /// Takes up the saved masses, as those of the same priorities if the exponent is another.
    pub(super) fn restore(
        &mut self,
        timeline: &Timeline,
        saved_options: Option<format::StepPriorities>,
        masses: impl Iterator<Item = f64>,
    ) -> Result<()> {
        let own = self.options.saved();
        // Under an exponent of zero, the priorities were lost.
        if let Some(saved) = saved_options.filter(|saved| saved.exponent > 0.0 || *saved == own) {
            let power =
                if saved.exponent == own.exponent { 1.0 } else { own.exponent / saved.exponent };
            self.masses = masses.map(|mass| mass.powf(power)).collect();
            require_sound(self.masses.iter().all(|mass| mass >= 0.0))?;
        }
        self.masses.grow_to(timeline.page_count() * PAGE_ROWS as usize, self.options.mass(None));
        Ok(())
    }
}
