//! What a checkpoint holds of a replay, as docs/replay-format.md specifies it.
//!
//! These structs are the stored format, field names included, and nothing else is: the other modules
//! convert their own state to and from them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stepwell_batch::Spec;

pub(crate) const VERSION: u32 = 2;

/// The part's metadata.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub version: u32,
    pub identity: u32,
    pub spec: Option<Spec>,
    /// The keys stored in each group, in the order of their bytes in a row.
    pub groups: Vec<Vec<String>>,
    #[serde(rename = "lead_rows")]
    pub has_reset_rows: bool,
    #[serde(rename = "cutting")]
    pub windowing: Windowing,
    pub order_of: OrderOf,
    pub capacity_bytes: Option<usize>,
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
    pub online: Vec<(u64, u64)>,
    pub finished: Vec<Episode>,
    pub lanes: Vec<Lane>,
}

/// The blobs that hold the index.
#[derive(Default)]
pub(crate) struct IndexBlobs {
    pub pages: Vec<u8>,
    pub order: Vec<u8>,
    pub masses: Vec<u8>,
    pub selector: Vec<u8>,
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

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OrderOf {
    Steps,
    Items,
    #[default]
    Nothing,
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

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Episode {
    pub writer: u64,
    pub length: u64,
    pub reward: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lane {
    pub writer: u64,
    #[serde(rename = "seat")]
    pub quota: u32,
    pub open: bool,
    pub name: Option<String>,
    pub head: u64,
    pub end: u64,
    pub progress: Progress,
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub anchor: u64,
    pub have: i64,
    pub covered: i64,
    pub windows: u64,
    pub episode_steps: u64,
    pub episode_reward: f64,
    pub resetting: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub serial: u64,
    pub base: u64,
    pub rows: usize,
    pub capacity: usize,
    pub open: bool,
    pub bytes: usize,
    pub segments: Vec<Segment>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Since version 2.
    pub codec: Option<Codec>,
    /// Version 1 has this in its place: true for strings, and for frames in LZ4.
    #[serde(default, skip_serializing)]
    pub varied: bool,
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
