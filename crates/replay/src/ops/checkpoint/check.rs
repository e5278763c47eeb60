//! Refusing metadata that passed its checksum but that no replay could have written.

use crate::error::{Error, Result};
use crate::format::{Counters, Lane, Metadata, Progress, Segment};

/// No count gets this far, so none overflows when the replay goes on.
const MOST_COUNTED: u64 = 1 << 56;
/// Step ids have room for this many.
const MOST_WRITERS: u64 = 1 << 40;
/// The most rows in a chunk, and the most writers that are open at once.
const MOST_AT_ONCE: usize = 1 << 24;

pub(super) fn check(saved: &Metadata) -> Result<()> {
    let Counters {
        inserts,
        samples,
        sampled_steps,
        updates,
        dropped_updates,
        draws,
        add_wait,
        sample_wait,
    } = saved.counters;
    let counts = [inserts, samples, sampled_steps, updates, dropped_updates, draws];
    let waits = [add_wait.as_secs(), sample_wait.as_secs()];
    let made = [saved.items_inserted, saved.chunks_made, saved.blobs_named, saved.peak_rows as u64];
    let mut counts = counts.into_iter().chain(waits).chain(made);
    if counts.any(|count| count >= MOST_COUNTED) || saved.writers_made >= MOST_WRITERS {
        return Err(Error::damaged("a count is out of range"));
    }
    let mut serials: Vec<u64> =
        saved.lanes.iter().flat_map(|lane| &lane.chunks).map(|chunk| chunk.serial).collect();
    serials.sort_unstable();
    let writers = saved.lanes.iter().map(|lane| lane.writer);
    if !(rises_to(serials, saved.chunks_made) && rises_to(writers, saved.writers_made)) {
        return Err(Error::damaged("two chunks or two writers have the same number"));
    }
    match saved.lanes.iter().find(|lane| !(lane_fits(saved, lane) && chunks_fit(saved, lane))) {
        Some(Lane { writer, .. }) => {
            Err(Error::damaged(format_args!("the steps and chunks of writer {writer} disagree")))
        }
        None => Ok(()),
    }
}

fn rises_to(numbers: impl IntoIterator<Item = u64>, end: u64) -> bool {
    numbers.into_iter().chain([end]).is_sorted_by(|a, b| a < b)
}

/// What can be told without the index's pages, which `Index::restore` checks.
fn lane_fits(saved: &Metadata, lane: &Lane) -> bool {
    let &Lane { quota, open, head, end, progress, .. } = lane;
    let Progress { windows, episode_steps, .. } = progress;
    let is_unwritten = end == 0 && lane.chunks.is_empty();
    (quota as usize) < MOST_AT_ONCE
        && end.max(windows) < MOST_COUNTED
        && head.max(episode_steps) <= end
        && (open || (head < end && episode_steps == 0))
        && (is_unwritten || saved.spec.is_some())
        && (end == 0 || head >= saved.has_reset_rows.into())
}

/// Whether a lane's chunks follow each other and cover its rows, and their pieces theirs.
fn chunks_fit(saved: &Metadata, lane: &Lane) -> bool {
    let floor = lane.head.saturating_sub(saved.has_reset_rows.into());
    let mut end = lane.chunks.first().map_or(floor, |first| first.base.min(floor));
    for (at, chunk) in lane.chunks.iter().enumerate() {
        let covers = |segment: &Segment| {
            let ends = || std::iter::once(0).chain(segment.pieces.iter().map(|piece| piece.0));
            ends().is_sorted_by(|a, b| a < b) && ends().next_back() == Some(chunk.rows)
        };
        let is_last = at + 1 == lane.chunks.len();
        let fits = chunk.base == end
            && (chunk.rows.max(1)..=MOST_AT_ONCE).contains(&chunk.capacity)
            && (chunk.bytes as u64) < MOST_COUNTED
            && (if chunk.open { lane.open && is_last } else { chunk.rows > 0 })
            && chunk.segments.len() == saved.groups.len()
            && chunk.segments.iter().all(covers);
        if !fits {
            return false;
        }
        end += chunk.rows as u64;
    }
    end == lane.end && lane.chunks.is_sorted_by_key(|chunk| chunk.serial)
}
