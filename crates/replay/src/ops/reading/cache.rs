//! The readings for the keys and stacks that callers have chosen lately.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Reading;
use crate::config::Stacks;
use crate::error::Result;

const MOST_READINGS: usize = 16;

/// Working out a reading takes longer than sampling a small batch.
#[derive(Default)]
pub(in crate::ops) struct ReadingCache(Mutex<VecDeque<Entry>>);

struct Entry {
    /// `None` for all.
    keys: Option<Vec<String>>,
    stacks: Stacks,
    reading: Arc<Reading>,
}

impl ReadingCache {
    pub(in crate::ops) fn get_or_make(
        &self,
        keys: Option<&[String]>,
        stacks: &Stacks,
        make: impl FnOnce() -> Result<Reading>,
    ) -> Result<Arc<Reading>> {
        let mut readings = self.0.lock();
        let is_same = |entry: &&Entry| entry.keys.as_deref() == keys && entry.stacks == *stacks;
        if let Some(entry) = readings.iter().find(is_same) {
            return Ok(entry.reading.clone());
        }
        let reading = Arc::new(make()?);
        readings.truncate(MOST_READINGS - 1);
        let (keys, stacks) = (keys.map(<[String]>::to_vec), stacks.clone());
        readings.push_front(Entry { keys, stacks, reading: reading.clone() });
        Ok(reading)
    }
}
