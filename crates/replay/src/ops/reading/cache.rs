//! The readings for the lists of keys that callers have chosen lately.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Reading;
use crate::error::Result;

const MOST_READINGS: usize = 16;

/// Working out a reading takes longer than sampling a small batch.
#[derive(Default)]
pub(in crate::ops) struct ReadingCache(Mutex<VecDeque<(Vec<String>, Arc<Reading>)>>);

impl ReadingCache {
    pub(in crate::ops) fn get_or_make(
        &self,
        keys: &[String],
        make: impl FnOnce() -> Result<Reading>,
    ) -> Result<Arc<Reading>> {
        let mut readings = self.0.lock();
        if let Some((_, reading)) = readings.iter().find(|(own, _)| own == keys) {
            return Ok(reading.clone());
        }
        let reading = Arc::new(make()?);
        readings.truncate(MOST_READINGS - 1);
        readings.push_front((keys.to_vec(), reading.clone()));
        Ok(reading)
    }
}
