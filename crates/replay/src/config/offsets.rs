//! Items that read each key at offsets of its own.

use std::ops::Range;

use super::MOST_STEPS;
use super::keys::contains_key;
use super::view::{Padding, View};
use crate::error::{Result, require};

/// Every step is an item, and each listed key is read at its own offsets from that step: a robot
/// policy's last observations and its next actions, say.
///
/// A listed key comes as `[B, offsets, ...]`, and any other as `[B, ...]`. An offset outside the
/// episode's held steps reads the nearest of them. For each listed leaf `k`, batches get `mask/k`,
/// `bool[B, offsets]`, which is true where the step is real.
///
/// ```
/// use stepwell_replay::{Lifo, Offsets, Replay, batch};
///
/// let chunks = Offsets::new().key("obs", [-1, 0]).key("action", 0..3);
/// let replay = Replay::builder().offsets(chunks).selector(Lifo::new()).build()?;
/// replay.writer().add_many(&batch! { "obs" => [1u8, 2], "action" => [10u8, 20] })?;
///
/// let newest = replay.sample(1)?;
/// assert_eq!(newest.as_slice::<u8>("obs")?, [1, 2]);
/// assert_eq!(newest.as_slice::<u8>("action")?, [20, 20, 20]);
/// assert_eq!(newest.as_slice::<bool>("mask/action")?, [true, false, false]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Offsets {
    /// Each key with its offsets, where consecutive ones are one range.
    pub(super) listed: Vec<(String, Vec<Range<i64>>)>,
    pub(super) padding: Padding,
}

impl Offsets {
    /// With no key listed yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a leaf or a tree at `offsets`, in their order. `obs` does not stand for `next/obs`. Where
    /// several keys cover a leaf, the longest counts, and of equal ones the last.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>, offsets: impl IntoIterator<Item = i64>) -> Self {
        let mut ranges: Vec<Range<i64>> = Vec::new();
        // One more than the limit is enough to be refused.
        for offset in offsets.into_iter().take(MOST_STEPS + 1) {
            match ranges.last_mut() {
                Some(last) if last.end == offset => last.end = offset.saturating_add(1),
                _ => ranges.push(offset..offset.saturating_add(1)),
            }
        }
        self.listed.push((key.into(), ranges));
        self
    }

    /// What an offset outside the episode reads. Default: the nearest step.
    #[must_use]
    pub fn pad(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let most = MOST_STEPS as i64;
        for (key, ranges) in &self.listed {
            let ends = ranges.iter().flat_map(|range| [range.start, range.end.saturating_sub(1)]);
            let farthest = ends.max_by_key(|offset| offset.unsigned_abs()).unwrap_or(0);
            let expected = format_args!("offsets from -{most} to {most}");
            require((-most..=most).contains(&farthest), key, expected, farthest)?;
            let count = count(ranges);
            let expected = format_args!("1 to {most} offsets");
            require((1..=MOST_STEPS).contains(&count), key, expected, count)?;
        }
        Ok(())
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.listed.iter().map(|(key, _)| key)
    }

    /// The steps that the leaf `path` is read at, if it is listed.
    pub(super) fn view_of(&self, path: &str) -> Option<View> {
        let covering = self.listed.iter().filter(|(key, _)| contains_key(key, path));
        let (_, ranges) = covering.max_by_key(|(key, _)| key.len())?;
        Some(View::ranges(ranges.clone(), self.padding.into()))
    }

    /// The most offsets of any key.
    pub(super) fn most_steps(&self) -> Option<usize> {
        self.listed.iter().map(|(_, ranges)| count(ranges)).max()
    }

    /// How far any key reaches back.
    pub(super) fn steps_before_anchor(&self) -> u64 {
        let starts = self.listed.iter().flat_map(|(_, ranges)| ranges).map(|range| range.start);
        starts.fold(0, i64::min).unsigned_abs()
    }
}

fn count(ranges: &[Range<i64>]) -> usize {
    ranges.iter().map(|range| (range.end - range.start) as usize).sum()
}
