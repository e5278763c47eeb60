//! Which checkpoints a directory keeps, and which data files they and their readers need.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};

use super::manifest::{self, DataFile, Manifest};

#[derive(Default)]
pub(super) struct Kept {
    /// By number. `None` is a checkpoint whose manifest cannot be read.
    checkpoints: BTreeMap<u64, Option<Summary>>,
    /// The manifests of the checkpoints that have been handed out.
    readers: Vec<Weak<Manifest>>,
}

/// What is remembered of a manifest.
pub(super) struct Summary {
    step: u64,
    files: Vec<DataFile>,
}

impl Summary {
    pub(super) fn of(manifest: &Manifest) -> Self {
        Self { step: manifest.step, files: manifest.files.clone() }
    }
}

impl Kept {
    pub(super) fn insert(&mut self, number: u64, summary: Option<Summary>) {
        self.checkpoints.insert(number, summary);
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Summary> {
        self.checkpoints.remove(&number).flatten()
    }

    pub(super) fn add_reader(&mut self, manifest: &Arc<Manifest>) {
        self.readers.retain(|reader| reader.strong_count() > 0);
        self.readers.push(Arc::downgrade(manifest));
    }

    /// The highest number below `number`.
    pub(super) fn last_before(&self, number: u64) -> Option<u64> {
        self.checkpoints.range(..number).next_back().map(|(number, _)| *number)
    }

    /// The number and the step of each that can be read, from the oldest on.
    pub(super) fn readable(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.checkpoints.iter().filter_map(|(number, own)| Some((*number, own.as_ref()?.step)))
    }

    /// The numbers before the last `keep` that can be read.
    pub(super) fn older_than_last(&self, keep: usize) -> Vec<u64> {
        let oldest = self.readable().nth_back(keep - 1).map_or(0, |(number, _)| number);
        self.checkpoints.range(..oldest).map(|(number, _)| *number).collect()
    }

    /// Those of `names` that are data files which no checkpoint and no reader needs.
    pub(super) fn unused(&self, mut names: Vec<String>) -> Vec<String> {
        let readers: Vec<_> = self.readers.iter().filter_map(Weak::upgrade).collect();
        let of_readers = readers.iter().flat_map(|manifest| &manifest.files);
        let of_checkpoints = self.checkpoints.values().flatten().flat_map(|own| &own.files);
        let used: HashSet<_> = of_checkpoints.chain(of_readers).map(|file| &file.name).collect();
        // A manifest that cannot be read may need any file that is as old as it is.
        let unreadable =
            self.checkpoints.iter().rfind(|(_, own)| own.is_none()).map(|(number, _)| *number);
        names.retain(|name| manifest::data_number(name) > unreadable && !used.contains(name));
        names
    }
}
