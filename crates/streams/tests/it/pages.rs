//! A small part for the checkpoint tests, and ways to look at a directory.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stepwell_streams::checkpoint::{Lineage, Part, PartReader, Saved, Snapshot};
use stepwell_streams::{Checkpoint, Checkpoints, Result};

#[derive(Debug, Default)]
pub(crate) struct Pages {
    pub pages: BTreeMap<u32, Arc<[u8]>>,
    lineage: Lineage,
}

impl Pages {
    /// Adds pages of `len` bytes that differ by number and by `salt`.
    pub(crate) fn add(&mut self, numbers: Range<u32>, len: usize, salt: u8) -> &mut Self {
        for number in numbers {
            let pattern = [number.to_le_bytes().as_slice(), &[salt, 0xa5, 0x5a]].concat();
            self.pages.insert(number, pattern.repeat(len / pattern.len() + 1)[..len].into());
        }
        self
    }

    pub(crate) fn save(&self, checkpoints: &mut Checkpoints) -> Result<Saved> {
        checkpoints.begin(self.pages.len() as u64).part("pages", self).commit()?.wait()
    }

    pub(crate) fn restore(checkpoint: &Checkpoint) -> Result<Self> {
        Self::read(&checkpoint.part("pages")?)
    }

    pub(crate) fn read(reader: &PartReader) -> Result<Self> {
        let numbers: Vec<u32> = rmp_serde::from_slice(reader.metadata()).unwrap();
        let read = |number: u32| Ok((number, reader.read(&number.to_string())?.into()));
        Ok(Self {
            pages: numbers.into_iter().map(read).collect::<Result<_>>()?,
            lineage: reader.lineage(),
        })
    }

    #[track_caller]
    pub(crate) fn assert_is_latest(&self, checkpoints: &Checkpoints) {
        assert!(Self::restore(&latest(checkpoints)).unwrap().pages == self.pages);
    }
}

impl Part for Pages {
    fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> Result<()> {
        snapshot.set_metadata(rmp_serde::to_vec(&self.pages.keys().collect::<Vec<_>>()).unwrap());
        for (number, page) in self.pages.clone() {
            if !snapshot.reuse(&number.to_string()) {
                snapshot.blob(number.to_string(), move |out| out.write_all(&page));
            }
        }
        Ok(())
    }
}

/// A part whose snapshot is a closure.
pub(crate) struct Custom<F>(Lineage, F);

pub(crate) fn custom(snapshot: impl Fn(&mut Snapshot<'_>)) -> impl Part {
    Custom(Lineage::new(), snapshot)
}

impl<F: Fn(&mut Snapshot<'_>)> Part for Custom<F> {
    fn lineage(&self) -> &Lineage {
        &self.0
    }

    fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> Result<()> {
        self.1(snapshot);
        Ok(())
    }
}

pub(crate) fn latest(checkpoints: &Checkpoints) -> Checkpoint {
    checkpoints.latest().unwrap().unwrap()
}

pub(crate) fn steps(checkpoints: &Checkpoints) -> Vec<u64> {
    checkpoints.list().flatten().map(|checkpoint| checkpoint.step()).collect()
}

/// Every file under `directory` but the lock, sorted.
pub(crate) fn files(directory: &Path) -> Vec<PathBuf> {
    let listed = [directory, &directory.join("data")].map(|folder| fs::read_dir(folder).unwrap());
    let paths = listed.into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.filter(|path| path.is_file() && !path.ends_with("lock")).collect();
    files.sort();
    files
}

pub(crate) fn bytes_on_disk(directory: &Path) -> u64 {
    files(directory).iter().map(|path| path.metadata().unwrap().len()).sum()
}
