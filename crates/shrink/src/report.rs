//! The figures of a run, as `report.json` has them. docs/shrink.md explains each.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub(crate) default_size: u64,
    pub(crate) flags_size: u64,
    pub(crate) best_size: u64,
    pub(crate) default_loaded_size: u64,
    pub(crate) flags_loaded_size: u64,
    pub(crate) best_loaded_size: u64,
    pub(crate) command: Vec<String>,
    pub(crate) directory: PathBuf,
    pub(crate) artifact: PathBuf,
    pub(crate) rules: Option<PathBuf>,
    pub(crate) rule_count: usize,
    /// Whether the command has been run, and its program has passed any check.
    pub(crate) verified: bool,
    pub(crate) history: Vec<Point>,
}

/// The smallest size after so many links.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) seconds: f64,
    pub(crate) links: usize,
    pub(crate) size: u64,
}

/// The change from `default` to `size`.
pub(crate) fn percent(size: u64, default: u64) -> f64 {
    100.0 * (size as f64 / default.max(1) as f64 - 1.0)
}
