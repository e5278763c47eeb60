//! The stored tables: lists of plain records, little-endian and end to end.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TableName {
    Lanes,
    NextPages,
    UnusedPages,
    OccupiedPages,
    EpisodeStarts,
    CutOffs,
    LiveItems,
    ConsumedItems,
    StepOrder,
    /// Only under a capacity in items.
    ItemOrder,
    Masses,
    Online,
    Finished,
    Selector,
}

/// The bytes of each table. One that is not there has no records.
#[derive(Default)]
pub(crate) struct Tables(BTreeMap<TableName, Vec<u8>>);

impl Tables {
    pub(crate) fn has(&self, name: TableName) -> bool {
        self.0.contains_key(&name)
    }

    pub(crate) fn bytes(&self, name: TableName) -> &[u8] {
        self.0.get(&name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn records<T: Pod>(
        &self,
        name: TableName,
    ) -> impl ExactSizeIterator<Item = T> + Clone {
        self.bytes(name).chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    /// The lanes that are in use, each with its number, in the order of their writers.
    pub(crate) fn lanes(&self) -> Vec<(usize, Lane)> {
        let numbered = self.records::<Lane>(TableName::Lanes).enumerate();
        let mut lanes = Vec::from_iter(numbered.filter(|(_, lane)| lane.has(Lane::IN_USE)));
        lanes.sort_by_key(|(_, lane)| lane.writer);
        lanes
    }

    pub(crate) fn insert(&mut self, name: TableName, bytes: Vec<u8>) {
        self.0.insert(name, bytes);
    }

    pub(super) fn insert_records<T: Pod>(&mut self, name: TableName, records: &[T]) {
        self.insert(name, bytemuck::cast_slice(records).to_vec());
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Lane {
    pub flags: u64,
    pub writer: u64,
    pub head: u64,
    pub end: u64,
    pub first_page: u64,
    pub quota: u64,
    /// How many of its oldest entries in each order stand for nothing.
    pub stale_steps: u64,
    pub stale_items: u64,
    pub window_anchor: u64,
    pub window_steps: i64,
    pub window_covered_steps: i64,
    pub online_windows: u64,
    pub episode_steps: u64,
    pub episode_reward: f64,
}

impl Lane {
    pub(crate) const IN_USE: u64 = 1;
    pub(crate) const OPEN: u64 = 2;
    pub(crate) const AWAITS_RESET: u64 = 4;
    pub(crate) const QUOTA_IS_ABANDONED: u64 = 8;

    pub(crate) fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn set(&mut self, flag: u64, is_set: bool) {
        self.flags |= if is_set { flag } else { 0 };
    }
}

/// `count` entries of an order: the lanes `first`, `first + stride`, and so on.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LaneRun {
    pub first: u32,
    pub count: u16,
    pub stride: u16,
}

#[derive(Clone, Copy, Pod, Zeroable, Deserialize)]
#[repr(C)]
pub(crate) struct Episode {
    pub writer: u64,
    pub length: u64,
    pub reward: f64,
}
