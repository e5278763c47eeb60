//! Describing the index for a checkpoint. Only what cannot be derived is saved.
//!
//! What grows with the steps is in tables, which are shared with the save and not copied. The short lists are
//! written out afresh, into tables that notice what has changed since the last save.

use bytemuck::Pod;

use super::Index;
use crate::error::{Error, Result};
use crate::format::{self, TableName};
use crate::mem::{Frozen, Table};

/// The lists as the last freeze found them.
#[derive(Default)]
pub(super) struct SavedLists {
    lanes: Table<u8>,
    online: Table<u8>,
    finished: Table<u8>,
}

fn freeze_list(table: &mut Table<u8>, records: &[impl Pod]) -> Frozen {
    table.assign(bytemuck::cast_slice(records));
    table.freeze()
}

impl Index {
    /// Describes itself in `saved`, and returns its tables.
    pub(crate) fn freeze(
        &mut self,
        saved: &mut format::Metadata,
    ) -> Result<Vec<(TableName, Frozen)>> {
        let selector = self.items.selector().freeze();
        let selector = selector.map_err(|error| Error::callback("the selector", error))?;
        saved.selector = self.items.selector().name().to_owned();
        saved.items_inserted = self.items.inserted();
        saved.writers_made = self.timeline.writers_made();
        saved.slot_bytes = Some(self.slot_bytes());

        let (lanes, lists) = (self.saved_lanes(), &mut self.saved_lists);
        let [live_items, occupied_pages, consumed_items] = self.items.freeze();
        let (step_order, item_order) = self.eviction.orders_mut();
        let mut tables = vec![
            (TableName::Selector, selector),
            (TableName::Lanes, freeze_list(&mut lists.lanes, &lanes)),
            (TableName::Online, freeze_list(&mut lists.online, &self.online.saved())),
            (
                TableName::Finished,
                freeze_list(&mut lists.finished, &self.episodes.saved_finished()),
            ),
            (TableName::LiveItems, live_items),
            (TableName::OccupiedPages, occupied_pages),
            (TableName::ConsumedItems, consumed_items),
            (TableName::StepOrder, step_order.freeze()),
        ];
        tables.extend(item_order.map(|order| (TableName::ItemOrder, order.freeze())));
        tables.extend(self.masses.as_mut().map(|masses| (TableName::Masses, masses.freeze())));
        tables.extend(self.timeline.freeze());
        Ok(tables)
    }

    /// A record for every lane id, since the orders name lanes by that.
    fn saved_lanes(&self) -> Vec<format::Lane> {
        let records = self.timeline.saved_lanes().map(|(lane, mut saved)| {
            self.eviction.save_lane(lane, &mut saved);
            self.next_windows.save_lane(lane, &mut saved);
            self.episodes.save_lane(lane, &mut saved);
            saved.online_windows = self.online.windows_of(lane);
            saved
        });
        records.collect()
    }
}
