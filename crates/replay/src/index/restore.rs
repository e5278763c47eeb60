//! Filling an empty index from a checkpoint, so that it holds what a live one with its settings would.
//!
//! 1. Take up the timeline, and the order in which its steps arrived.
//! 2. Go through the steps in that order. If the settings make the saved items, count each of those at its last
//!    step. If they make others, make those as adding would have.
//! 3. Close the writers that are not resumed, and evict down to the capacity.
//!
//! A selector that has saved state hears of the items before 3, since that state names them by their ids. Any
//! other waits until the end. The ids can then be made small again, so that a small replay does not keep the
//! tables of the large one that it was restored from.

use super::arrivals::ExpectedEntries;
use super::masses::steps_of_item;
use super::timeline::{PerLane, require_sound};
use super::{Index, LaneId, LaneRange};
use crate::config::Capacity;
use crate::error::{Error, Result};
use crate::format::{self, TableName, Tables};
use crate::id::{Location, PAGE_ROWS};
use crate::mem::{self, Bits};
use crate::select::LiveItems;

/// A saved lane: its id now, its number in the checkpoint, and its record.
type SavedLane = (LaneId, usize, format::Lane);

/// The anchor of a lane's next saved item, and the row of that item's last step.
type NextItem = Option<(u64, u64)>;

impl Index {
    /// Does 1 and 2 of the outline.
    pub(crate) fn restore(&mut self, saved: &format::Metadata, tables: &Tables) -> Result<()> {
        self.require_headroom_for(tables)?;
        let has_saved_items = self.windowing.anchors_like(saved.windowing);
        let lanes = self.timeline.restore(saved.writers_made, tables)?;
        self.restore_items(tables, has_saved_items)?;
        if let Some(masses) = &mut self.masses {
            masses.restore(
                &self.timeline,
                saved.step_priorities,
                tables.records(TableName::Masses),
            )?;
        }
        for (lane, _, record) in &lanes {
            self.restore_lane(*lane, record, has_saved_items)?;
        }

        let steps = expected_entries(
            tables,
            &lanes,
            |lane| lane.stale_steps,
            |lane| self.timeline.steps_in(lane),
        );
        require_sound(
            self.eviction.orders_mut().0.restore(tables.records(TableName::StepOrder), steps),
        )?;
        if has_saved_items {
            self.count_saved_items()
        } else {
            self.make_items()
        }
        let items = expected_entries(
            tables,
            &lanes,
            |lane| lane.stale_items,
            |lane| self.timeline.count_marked(lane, |page| self.items.anchors_in(page)),
        );
        if let (_, Some(order)) = self.eviction.orders_mut()
            && has_saved_items
            && tables.has(TableName::ItemOrder)
        {
            require_sound(order.restore(tables.records(TableName::ItemOrder), items))?;
        }

        for (lane, _, record) in &lanes {
            self.online.restore_lane(*lane, record.online_windows);
        }
        let keeps_queue = has_saved_items && self.windowing.is_online();
        self.online.restore(tables.records(TableName::Online).filter(|_| keeps_queue));
        self.items.restore_inserted(saved.items_inserted);
        self.episodes.restore_finished(tables.records(TableName::Finished));

        let state = tables.bytes(TableName::Selector);
        if self.has_saved_selector(saved) && !state.is_empty() {
            self.report_items(true);
            self.load_selector(state)?;
        }
        Ok(())
    }

    fn require_headroom_for(&self, tables: &Tables) -> Result<()> {
        /// The lists that a restore goes through, and the locations of rows in shared chunks.
        const PASSING_BYTES_PER_SLOT: usize = 40;
        let slots = tables.records::<u32>(TableName::NextPages).len() * PAGE_ROWS as usize;
        let lanes = tables.records::<format::Lane>(TableName::Lanes).len();
        mem::require_headroom(
            slots * (self.slot_bytes() + PASSING_BYTES_PER_SLOT) + lanes * self.lane_bytes(),
        )
    }

    fn restore_items(&mut self, tables: &Tables, has_saved_items: bool) -> Result<()> {
        let records = |name| tables.records(name).filter(move |_| has_saved_items);
        let (live, consumed) = (
            Bits::from_iter(records(TableName::LiveItems)),
            Bits::from_iter(records(TableName::ConsumedItems)),
        );
        require_sound(
            self.timeline.marks_only_steps(&live) && self.timeline.marks_only_steps(&consumed),
        )?;
        require_sound(
            live.words().zip(consumed.words()).all(|(live, consumed)| live & consumed == 0),
        )?;
        let occupied = tables.records(TableName::OccupiedPages).filter(|_| has_saved_items);
        let live = LiveItems::restore(live, occupied.collect());
        require_sound(live.is_some())?;
        self.items.restore(live.unwrap_or_default(), consumed);
        Ok(())
    }

    fn restore_lane(
        &mut self,
        lane: LaneId,
        saved: &format::Lane,
        has_saved_items: bool,
    ) -> Result<()> {
        self.episodes.restore_lane(lane, saved);
        self.next_windows.open_lane(lane);
        self.online.open_lane(lane);
        self.eviction.restore_lane(lane, saved, self.timeline.steps_in(lane));
        let timeline = &self.timeline;
        let newest =
            timeline.find_last(lane, timeline.rows(lane), |page| self.items.anchors_in(page));
        require_sound(
            !has_saved_items || self.next_windows.restore_lane(timeline, lane, saved, newest),
        )
    }

    /// Calls `visit` with the lane and the row of each step, in the order of their arrival.
    fn visit_steps(&mut self, mut visit: impl FnMut(&mut Self, LaneId, u64)) {
        let mut previous_rows = PerLane::default();
        for lane in self.eviction.step_order().lanes() {
            let row = self.timeline.visit_next_step(lane, &mut previous_rows);
            visit(self, lane, row);
        }
    }

    fn count_saved_items(&mut self) {
        let mut next_items = PerLane::<NextItem>::default();
        for lane in self.timeline.lanes() {
            next_items.set(lane, self.saved_item_from(lane, self.timeline.rows(lane).start));
        }
        self.visit_steps(|index, lane, row| {
            while let Some((anchor, _)) = next_items[lane].filter(|&(_, last_row)| last_row <= row)
            {
                index.items.count_restored(index.timeline.slot(lane, anchor));
                index.eviction.add_items(LaneRange::one(lane));
                next_items[lane] = index.saved_item_from(lane, anchor + 1);
            }
        });
    }

    fn saved_item_from(&self, lane: LaneId, row: u64) -> NextItem {
        let rows = row..self.timeline.rows(lane).end;
        let anchor = self.timeline.find_first(lane, rows, |page| self.items.anchors_in(page))?;
        if self.windowing.every_step_is_an_item() {
            return Some((anchor, anchor));
        }
        let steps = steps_of_item(&self.timeline, self.windowing, lane, anchor).last()?;
        Some((anchor, steps.end - 1))
    }

    fn make_items(&mut self) {
        self.visit_steps(|index, lane, row| {
            let Self { timeline, episodes, next_windows, .. } = index;
            let whole = next_windows.count_step(timeline, lane, row);
            let goes_on = row + 1 == timeline.rows(lane).end && episodes.is_in_episode(lane);
            let ends_episode = timeline.steps_from(lane, row, 2) == 1 && !goes_on;
            let short = ends_episode.then(|| next_windows.end_episode(lane)).flatten();
            whole.into_iter().chain(short).for_each(|anchor| index.insert_item(lane, anchor, None));
        });
    }

    /// Whether the selector's saved state is about these items, and is its own.
    fn has_saved_selector(&mut self, saved: &format::Metadata) -> bool {
        self.windowing.anchors_like(saved.windowing) && self.has_saved_priorities(saved)
    }

    fn has_saved_priorities(&mut self, saved: &format::Metadata) -> bool {
        let step_priorities = self.masses.as_ref().map(|masses| masses.options().saved());
        self.items.selector().name() == saved.selector && step_priorities == saved.step_priorities
    }

    /// Whether a budget counts each slot as it did in the saved replay.
    pub(crate) fn is_counted_as_saved(&mut self, saved: &format::Metadata) -> bool {
        match saved.slot_bytes {
            Some(bytes) => bytes == self.slot_bytes(),
            None => self.has_saved_priorities(saved),
        }
    }

    /// Gives the selector the items, with the priorities of their steps.
    fn report_items(&mut self, is_state_loaded_next: bool) {
        for item in self.items.take_unreported() {
            let (lane, anchor) = self.timeline.lane_and_row(item.into());
            let priority = self.priority_from_steps(lane, anchor);
            // A window keeps its priority when part of its burn-in is evicted. The saved state has that, but
            // `Prioritized` takes it only for an item whose priority is not zero.
            let is_oldest = anchor < self.timeline.rows(lane).start + self.windowing.prefix();
            let awaits_state = is_state_loaded_next && is_oldest && priority == Some(0.0);
            self.items.selector().insert(item, priority.filter(|_| !awaits_state));
        }
    }

    fn load_selector(&mut self, state: &[u8]) -> Result<()> {
        self.items.selector().load(state).map_err(|error| Error::callback("the selector", error))
    }

    /// Says where a held row of a restored lane is. A lane's rows come newest first.
    pub(crate) fn restore_location(&mut self, lane: LaneId, row: u64, location: Location) {
        self.timeline.restore_location(lane, row, location);
    }

    /// Applies the capacity, which may be a new one, to what was restored.
    pub(crate) fn fit_capacity(&mut self) {
        let lanes = Vec::from_iter(self.timeline.lanes());
        lanes.iter().for_each(|&lane| self.enforce_capacity(LaneRange::one(lane)));
        if matches!(self.eviction.capacity(), Capacity::Items(_)) {
            // Only closed lanes, so that a resumed one is exactly as it was saved.
            for lane in lanes {
                if !self.timeline.is_open(lane) {
                    self.drop_unneeded_steps(lane);
                }
            }
        }
    }

    /// Lets the steps in a closed lane's quota be evicted, unless a new writer takes that over.
    pub(crate) fn abandon_quota_of(&mut self, lane: LaneId) {
        self.eviction.abandon_quota_of(lane);
    }

    /// The fewest rows for which [`Self::memory_bytes`] covers the tables, however few steps remain.
    pub(crate) fn rows_with_lasting_slots(&self) -> usize {
        if self.items.is_selector_waiting() {
            return 0;
        }
        let pages = self.timeline.page_count().saturating_sub(2 * self.timeline.lanes().len());
        let row_bytes = self.memory_bytes(1) - self.memory_bytes(0);
        pages * PAGE_ROWS as usize * self.slot_bytes() / row_bytes
    }

    /// Tells the selector of the items, if it is still waiting. If the replay `has_shrunk`, they get new ids.
    pub(crate) fn finish_restore(
        &mut self,
        saved: &format::Metadata,
        has_shrunk: bool,
    ) -> Result<()> {
        if !self.items.is_selector_waiting() {
            return Ok(());
        }
        if has_shrunk {
            let pages = self.timeline.renumber_pages();
            self.items.renumber(&pages);
            self.masses.iter_mut().for_each(|masses| masses.renumber(&pages));
        }
        self.report_items(false);
        if self.has_saved_selector(saved) { self.load_selector(&[]) } else { Ok(()) }
    }
}

/// What a saved order has to have under each lane number.
fn expected_entries(
    tables: &Tables,
    lanes: &[SavedLane],
    stale: impl Fn(format::Lane) -> u64,
    held: impl Fn(LaneId) -> usize,
) -> Vec<ExpectedEntries> {
    let only_stale =
        |record| ExpectedEntries { stale: stale(record), ..ExpectedEntries::default() };
    let mut entries = Vec::from_iter(tables.records(TableName::Lanes).map(only_stale));
    for &(lane, number, _) in lanes {
        (entries[number].lane, entries[number].held) = (lane, held(lane));
    }
    entries
}
