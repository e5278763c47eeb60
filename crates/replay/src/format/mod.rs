//! What a checkpoint holds of a replay, as docs/replay-format.md specifies it.
//!
//! These structs are the stored format, field names included, and nothing else is: the other modules
//! convert their own state to and from them. What is small is in the [`Metadata`], and what grows with the
//! replay is in [`Tables`]. `version_1` converts what the first release saved.

mod settings;
mod tables;
pub(crate) mod version_1;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub(crate) use settings::{
    BuiltInSelector, Capacity, Hindsight, Items, RateLimit, SETTINGS_BLOB, Settings, Spill, Stack,
};
use stepwell_batch::Spec;
pub(crate) use tables::{Episode, Lane, LaneRun, TableName, Tables};

pub(crate) const VERSION: u32 = 2;

/// The part's metadata.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub version: u32,
    pub identity: u32,
    pub spec: Option<Spec>,
    /// The keys stored in each group, in the order of their bytes in a row.
    pub groups: Vec<Vec<String>>,
    pub has_reset_rows: bool,
    pub windowing: Windowing,
    pub capacity_bytes: Option<usize>,
    /// The budget in memory, whether it evicts or spills.
    #[serde(default)]
    pub memory_budget: Option<usize>,
    pub step_priorities: Option<StepPriorities>,
    pub selector: String,
    pub limiter: Option<Limiter>,
    pub counters: Counters,
    /// Since version 2.
    #[serde(default)]
    pub sampler_seeds: SamplerSeeds,
    pub items_inserted: u64,
    pub writers_made: u64,
    pub chunks_made: u64,
    pub blobs_named: u64,
    pub peak_rows: usize,
    /// What a budget counted for each slot of the index. Version 1 does not say.
    pub slot_bytes: Option<usize>,
    pub named_writers: Vec<NamedWriter>,
    /// Oldest first.
    pub chunks: Vec<Chunk>,
    /// The numbers of the blobs that make up each table.
    pub tables: BTreeMap<TableName, Vec<u64>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Windowing {
    pub length: u64,
    pub stride: u64,
    pub prefix: u64,
    pub within: bool,
    pub padded: bool,
    pub online: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepPriorities {
    pub exponent: f64,
    pub max_fraction: f64,
    pub initial: f64,
    pub zero_on_sample: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limiter {
    pub ratio: f64,
    pub tolerance: f64,
    pub min_steps: u64,
    pub steps: u64,
    pub balance: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    pub inserts: u64,
    pub samples: u64,
    pub sampled_steps: u64,
    pub updates: u64,
    pub dropped_updates: u64,
    /// Batches drawn without a sampler.
    pub draws: u64,
    pub add_wait: Duration,
    pub sample_wait: Duration,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SamplerSeeds {
    pub clock: u64,
    pub turns: u64,
    pub free_turns: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NamedWriter {
    pub name: String,
    /// The number of its first environment's writer. The others' follow.
    pub writer: u64,
    pub environments: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub serial: u64,
    /// It has the rows of `environments` writers, from this one on.
    pub writer: u64,
    pub environments: usize,
    /// With more than one environment, the number of the blob that says whose each row is.
    pub owners: Option<u64>,
    pub rows: usize,
    pub capacity: usize,
    pub open: bool,
    pub bytes: usize,
    pub segments: Vec<Segment>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Segment {
    pub codec: Codec,
    /// The row that each piece ends before, and the number of its blob.
    pub pieces: Vec<(usize, u64)>,
}

/// How the rows of a segment are encoded.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Codec {
    /// Rows of one size, as they were added.
    Raw,
    /// Each string after its length.
    Strings,
    /// Each row alone in LZ4, as version 1 compressed them.
    Lz4,
    /// Each row as its difference from an earlier one.
    Delta,
}

/// The blob of a ragged piece that holds the size of each row.
pub(crate) fn sizes_blob(blob: u64) -> String {
    format!("{blob}.sizes")
}

impl Metadata {
    /// One group's segment of every chunk.
    pub(crate) fn segments_of(&self, group: usize) -> impl Iterator<Item = &Segment> {
        self.chunks.iter().filter_map(move |chunk| chunk.segments.get(group))
    }
}
