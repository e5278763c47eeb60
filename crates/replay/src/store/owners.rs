//! Whose each row of a shared chunk is.
//!
//! The index knows where each lane's rows are, but saving that would cost a word for each row. This says the
//! same in a word for each run of environments, and never changes once the chunk is sealed. With 4
//! environments, of which number 2 starts an episode in the second time step:
//!
//! ```text
//! row          0 1 2 3   4 5 6   7 8
//! environment  0 1 2 3   0 1 2   2 3
//! runs         0..4      0..3    2..4
//! ```

use std::ops::Range;
use std::sync::Arc;

use super::save::Save;
use crate::mem::words;

#[derive(Default)]
pub(crate) struct Owners {
    /// Each is its first environment, plus its count times 2³².
    runs: Arc<Vec<u64>>,
    /// The blob that has just these runs, if one has been named.
    blob: Option<u64>,
}

fn environments_of(run: u64) -> Range<u64> {
    let first = run & u64::from(u32::MAX);
    first..first + (run >> 32)
}

impl Owners {
    /// Takes note of more rows, one for each environment of each range.
    pub(super) fn extend(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        let runs = Arc::make_mut(&mut self.runs);
        for range in ranges.filter(|range| !range.is_empty()) {
            let (first, count) = (range.start as u64, (range.len() as u64) << 32);
            match runs.last_mut() {
                Some(last) if environments_of(*last).end == first => *last += count,
                _ => runs.push(first + count),
            }
        }
        self.blob = None;
    }

    pub(super) fn give_up_spare_room(&mut self) {
        if let Some(runs) = Arc::get_mut(&mut self.runs) {
            runs.shrink_to_fit();
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&self.runs[..])
    }

    /// The environment of each row, from the last row to the first.
    pub(crate) fn newest_first(&self) -> impl Iterator<Item = usize> {
        self.runs
            .iter()
            .copied()
            .flat_map(environments_of)
            .rev()
            .map(|environment| environment as usize)
    }

    /// Hands them to `save`, and returns the number of their blob.
    pub(super) fn freeze(&mut self, save: &mut Save<'_, '_>) -> u64 {
        let (blob, runs) = (*self.blob.get_or_insert_with(|| save.name_blob()), self.runs.clone());
        save.add_blob(blob, move |out| out.write_all(bytemuck::cast_slice(&runs)));
        blob
    }

    /// `None` unless the `bytes` of `blob` give each of `rows` to one of `environments`.
    pub(crate) fn restore(
        blob: u64,
        bytes: &[u8],
        rows: usize,
        environments: usize,
    ) -> Option<Self> {
        let runs = Vec::from_iter(words::decode(bytes));
        let fits = runs.iter().all(|&run| environments_of(run).end <= environments as u64)
            && runs.iter().map(|run| run >> 32).sum::<u64>() == rows as u64;
        fits.then(|| Self { runs: Arc::new(runs), blob: Some(blob) })
    }
}
