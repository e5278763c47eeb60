//! Version 1 of the format, and its conversion to the current one. The rows' blobs are the same in both.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::Deserialize;
use stepwell_batch::{DType, Spec};

use super::tables::{self, LaneRun, TableName, Tables};
use super::{Codec, Counters, Limiter, NamedWriter, StepPriorities, Windowing};
use crate::error::{Error, Result};
use crate::id::PAGE_ROWS;

#[derive(Deserialize)]
pub(crate) struct Metadata {
    identity: u32,
    spec: Option<Spec>,
    groups: Vec<Vec<String>>,
    lead_rows: bool,
    cutting: Windowing,
    order_of: OrderOf,
    capacity_bytes: Option<usize>,
    step_priorities: Option<StepPriorities>,
    selector: String,
    limiter: Option<Limiter>,
    counters: Counters,
    items_inserted: u64,
    writers_made: u64,
    chunks_made: u64,
    blobs_named: u64,
    peak_rows: usize,
    online: Vec<[u64; 2]>,
    finished: Vec<tables::Episode>,
    lanes: Vec<Lane>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OrderOf {
    Steps,
    Items,
    Nothing,
}

#[derive(Deserialize)]
struct Lane {
    writer: u64,
    seat: u32,
    open: bool,
    name: Option<String>,
    head: u64,
    end: u64,
    progress: Progress,
    chunks: Vec<Chunk>,
}

#[derive(Deserialize)]
struct Progress {
    anchor: u64,
    have: i64,
    covered: i64,
    windows: u64,
    episode_steps: u64,
    episode_reward: f64,
    resetting: bool,
}

#[derive(Deserialize)]
struct Chunk {
    serial: u64,
    rows: usize,
    capacity: usize,
    open: bool,
    bytes: usize,
    segments: Vec<Segment>,
}

#[derive(Deserialize)]
struct Segment {
    varied: bool,
    pieces: Vec<(usize, u64)>,
}

impl Metadata {
    /// The same replay in the current format. `read` gives the blob of a name.
    pub(crate) fn convert(
        self,
        read: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<(super::Metadata, Tables)> {
        let mut tables = Tables::default();
        let steps_in_lanes = self.convert_lanes(&read("pages")?, &mut tables)?;
        if self.order_of == OrderOf::Steps {
            tables.insert(TableName::StepOrder, read("order")?);
        } else {
            tables.insert_records(TableName::StepOrder, &self.estimate_order(&steps_in_lanes));
        }
        if self.order_of == OrderOf::Items {
            tables.insert(TableName::ItemOrder, read("order")?);
        }
        tables.insert(TableName::Masses, read("masses")?);
        tables.insert(TableName::Selector, read("selector")?);
        tables.insert_records(TableName::Online, &self.online);
        tables.insert_records(TableName::Finished, &self.finished);

        let metadata = super::Metadata {
            version: super::VERSION,
            named_writers: self.named_writers(),
            chunks: self.chunks(),
            identity: self.identity,
            spec: self.spec,
            groups: self.groups,
            has_reset_rows: self.lead_rows,
            windowing: self.cutting,
            capacity_bytes: self.capacity_bytes,
            memory_budget: None,
            step_priorities: self.step_priorities,
            selector: self.selector,
            limiter: self.limiter,
            counters: self.counters,
            items_inserted: self.items_inserted,
            writers_made: self.writers_made,
            chunks_made: self.chunks_made,
            blobs_named: self.blobs_named,
            peak_rows: self.peak_rows,
            ..super::Metadata::default()
        };
        Ok((metadata, tables))
    }

    /// Fills the tables of lanes and of pages from the blob `pages`, and returns the steps of each lane.
    fn convert_lanes(&self, blob: &[u8], tables: &mut Tables) -> Result<Vec<u64>> {
        let damaged = || Error::damaged("the replay's pages are not those of its writers");
        let words = Vec::from_iter(blob.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
        let split = || {
            let (&[in_use, unused], rest) = words.split_first_chunk()?;
            let (in_use, rest) =
                rest.split_at_checked(usize::try_from(in_use).ok()?.checked_mul(5)?)?;
            Some((in_use.as_chunks::<5>().0, rest.split_at_checked(unused.try_into().ok()?)?))
        };
        let (in_use, (unused, occupied)) = split().ok_or_else(damaged)?;

        let page_count = in_use.len() + unused.len();
        let (mut next_pages, mut in_use) = (vec![0u32; page_count], in_use.iter());
        let mut masks = [(); 4].map(|()| vec![0u64; page_count]);
        let (mut lanes, mut steps_in_lanes) = (Vec::new(), Vec::new());
        for lane in &self.lanes {
            let (mut record, mut previous, mut steps) = (lane.record(), None, 0);
            let start = lane.head.saturating_sub(self.lead_rows.into()) / PAGE_ROWS * PAGE_ROWS;
            for first_row in (start..lane.end).step_by(PAGE_ROWS as usize) {
                let page = in_use.next().filter(|page| page[0] < page_count as u64);
                let &[page, starts, cut_offs, anchors, live] = page.ok_or_else(damaged)?;
                match previous.replace(page as usize) {
                    Some(previous) => next_pages[previous] = page as u32,
                    None => record.first_page = page,
                }
                for (table, mask) in masks.iter_mut().zip([starts, cut_offs, live, anchors & !live])
                {
                    table[page as usize] = mask;
                }
                let is_step = |place: &u64| {
                    (lane.head..lane.end).contains(&(first_row + place))
                        && !(self.lead_rows && starts >> place & 1 == 1)
                };
                steps += (0..PAGE_ROWS).filter(is_step).count() as u64;
            }
            lanes.push(record);
            steps_in_lanes.push(steps);
        }

        tables.insert_records(TableName::Lanes, &lanes);
        tables.insert_records(TableName::NextPages, &next_pages);
        for (name, pages) in
            [(TableName::UnusedPages, unused), (TableName::OccupiedPages, occupied)]
        {
            let number = |&page: &u64| u32::try_from(page).unwrap_or(u32::MAX);
            tables.insert_records(name, &Vec::from_iter(pages.iter().map(number)));
        }
        use TableName::{ConsumedItems, CutOffs, EpisodeStarts, LiveItems};
        for (name, masks) in
            [EpisodeStarts, CutOffs, LiveItems, ConsumedItems].into_iter().zip(masks)
        {
            tables.insert_records(name, &masks);
        }
        Ok(steps_in_lanes)
    }

    /// The order of the steps, which version 1 kept only under a capacity in steps or bytes.
    ///
    /// Writers whose chunks were opened by turns are taken to have added at an even pace, from the same
    /// moment to the same moment. That is exact for environments that are stepped together, and for
    /// writers that came one after another.
    fn estimate_order(&self, steps_in_lanes: &[u64]) -> Vec<LaneRun> {
        let lifetime = |(number, lane): (usize, &Lane)| {
            let last = if lane.open { u64::MAX } else { lane.chunks.last()?.serial };
            (steps_in_lanes[number] > 0).then_some((lane.chunks.first()?.serial, last, number))
        };
        let mut lifetimes = Vec::from_iter(self.lanes.iter().enumerate().filter_map(lifetime));
        lifetimes.sort_unstable();
        // A step's time is its group of overlapping lifetimes, and then its share of its writer's steps.
        let entry = |group: usize, lane: usize, step: u64| {
            let share = (u128::from(step) << 64) / u128::from(steps_in_lanes[lane]);
            Reverse((group, share, lane, step))
        };
        let (mut next_steps, mut group, mut group_end) = (BinaryHeap::new(), 0, 0);
        for (first, last, lane) in lifetimes {
            group += usize::from(first > group_end);
            group_end = group_end.max(last);
            next_steps.push(entry(group, lane, 0));
        }
        let mut order = Vec::new();
        while let Some(Reverse((group, _, lane, step))) = next_steps.pop() {
            order.push(LaneRun { first: lane as u32, count: 1, stride: 0 });
            next_steps
                .extend((step + 1 < steps_in_lanes[lane]).then(|| entry(group, lane, step + 1)));
        }
        order
    }

    fn named_writers(&self) -> Vec<NamedWriter> {
        let named = |lanes: &[Lane]| {
            let name = lanes[0].name.clone()?;
            Some(NamedWriter { name, writer: lanes[0].writer, environments: lanes.len() })
        };
        self.lanes.chunk_by(|a, b| a.name == b.name).filter_map(named).collect()
    }

    fn chunks(&self) -> Vec<super::Chunk> {
        let holds_strings = |group: usize| {
            let spec = self.spec.as_ref()?;
            let column = spec.keys().position(self.groups.get(group)?.first()?)?;
            Some(spec.leaves()[column].dtype() == DType::Str)
        };
        let segment = |(group, segment): (usize, &Segment)| super::Segment {
            codec: match (segment.varied, holds_strings(group)) {
                (false, _) => Codec::Raw,
                (true, Some(true)) => Codec::Strings,
                (true, _) => Codec::Lz4,
            },
            pieces: segment.pieces.clone(),
        };
        let mut chunks = Vec::new();
        for lane in &self.lanes {
            chunks.extend(lane.chunks.iter().map(|chunk| super::Chunk {
                serial: chunk.serial,
                writer: lane.writer,
                environments: 1,
                owners: None,
                rows: chunk.rows,
                capacity: chunk.capacity,
                open: chunk.open,
                bytes: chunk.bytes,
                segments: chunk.segments.iter().enumerate().map(segment).collect(),
            }));
        }
        chunks.sort_by_key(|chunk| chunk.serial);
        chunks
    }
}

impl Lane {
    fn record(&self) -> tables::Lane {
        let mut record = tables::Lane {
            flags: tables::Lane::IN_USE,
            writer: self.writer,
            head: self.head,
            end: self.end,
            quota: self.seat.into(),
            window_anchor: self.progress.anchor,
            window_steps: self.progress.have,
            window_covered_steps: self.progress.covered,
            online_windows: self.progress.windows,
            episode_steps: self.progress.episode_steps,
            episode_reward: self.progress.episode_reward,
            ..tables::Lane::default()
        };
        record.set(tables::Lane::OPEN, self.open);
        record.set(tables::Lane::AWAITS_RESET, self.progress.resetting);
        record
    }
}
