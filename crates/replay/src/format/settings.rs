//! The blob `settings`: what the replay was built with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::StepPriorities;

pub(crate) const SETTINGS_BLOB: &str = "settings";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub items: Items,
    pub capacity: Capacity,
    /// `None` for one of the user's.
    pub selector: Option<BuiltInSelector>,
    pub stacks: Vec<Stack>,
    pub share_observations: bool,
    /// By a role's name, its key if that is another, or `None` if no key has it.
    pub roles: BTreeMap<String, Option<String>>,
    pub updatable: Vec<String>,
    pub all_updatable: bool,
    pub cache: Vec<String>,
    pub compress: Vec<String>,
    pub spill: Option<Spill>,
    pub chunk_steps: Option<usize>,
    pub save_buffer: usize,
    pub step_priorities: Option<StepPriorities>,
    pub rate_limit: Option<RateLimit>,
    pub remove_on_sample: bool,
    pub min_items: usize,
    pub history: usize,
    pub seed: u64,
    pub note: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Items {
    Transitions {
        n_step: Option<(usize, f64)>,
        hindsight: Option<Hindsight>,
    },
    Windows {
        length: usize,
        stride: usize,
        burn_in: usize,
        within_episodes: bool,
        padded: bool,
        online: bool,
        first_step_only: Vec<String>,
    },
    Offsets {
        /// Each key with the start and the end of each run of consecutive offsets.
        keys: Vec<(String, Vec<(i64, i64)>)>,
        zeros: bool,
    },
    Episodes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Hindsight {
    pub achieved: String,
    pub desired: String,
    pub ratio: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Capacity {
    Unbounded,
    Steps(usize),
    Items(usize),
    StepsPerWriter(usize),
    Bytes(usize),
}

/// The settings of a selector that this crate can make again. `Selector` has it in a hidden method.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuiltInSelector {
    Uniform,
    Shuffled,
    Fifo,
    Lifo,
    Recency { cumulative_weights: Vec<f64> },
    Prioritized { alpha: f64, beta: Option<f64>, epsilon: f64 },
    Mixture { cumulative_weights: Vec<f64>, members: Vec<BuiltInSelector> },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub key: String,
    pub depth: usize,
    pub zeros: bool,
    pub join_axis: Option<isize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spill {
    pub directory: String,
    pub budget: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RateLimit {
    pub ratio: f64,
    pub tolerance: f64,
    pub min_steps: u64,
}
