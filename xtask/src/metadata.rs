//! The crates that are published, as cargo lists them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use crate::shell::{self, cargo};

#[derive(Deserialize)]
pub(crate) struct Crate {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) features: BTreeMap<String, Vec<String>>,
    /// The registries that it may go to, if not all.
    publish: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Crate>,
}

pub(crate) fn published(root: &Path) -> Result<Vec<Crate>> {
    let mut metadata = cargo(["metadata", "--no-deps", "--format-version=1"]);
    let Workspace { mut packages } =
        serde_json::from_str(&shell::output(metadata.current_dir(root))?)?;
    packages.retain(|package| package.publish.is_none());
    Ok(packages)
}
