//! Refusing metadata that passed its checksum but that no replay could have written.

use std::collections::BTreeSet;

use crate::error::{Error, Result};
use crate::format::{Chunk, Codec, Counters, Lane, Metadata, Segment, Tables};

/// No count gets this far, so none overflows when the replay goes on.
const MOST_COUNTED: u64 = 1 << 56;
/// Step ids have room for this many.
const MOST_WRITERS: u64 = 1 << 40;
/// The most rows in a chunk, and the most writers that are open at once.
const MOST_AT_ONCE: usize = 1 << 24;

pub(super) fn check(saved: &Metadata, tables: &Tables) -> Result<()> {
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
    let lanes = tables.lanes();
    let serials = saved.chunks.iter().map(|chunk| chunk.serial);
    let writers = lanes.iter().map(|(_, lane)| lane.writer);
    if !(rises_to(serials, saved.chunks_made) && rises_to(writers, saved.writers_made)) {
        return Err(Error::damaged("two chunks or two writers have the same number"));
    }
    if let Some((_, Lane { writer, .. })) = lanes.iter().find(|(_, lane)| !lane_fits(saved, lane)) {
        return Err(Error::damaged(format_args!("the counts of writer {writer} disagree")));
    }
    if let Some(Chunk { serial, .. }) = saved.chunks.iter().find(|chunk| !chunk_fits(saved, chunk))
    {
        return Err(Error::damaged(format_args!("the rows and pieces of chunk {serial} disagree")));
    }
    let names = BTreeSet::from_iter(saved.named_writers.iter().map(|named| &named.name));
    let named = saved.named_writers.iter().map(|named| (named.writer, named.environments));
    let open = saved
        .chunks
        .iter()
        .filter(|chunk| chunk.open)
        .map(|chunk| (chunk.writer, chunk.environments));
    if names.len() < saved.named_writers.len()
        || !are_apart(saved, named)
        || !are_apart(saved, open)
    {
        return Err(Error::damaged("a writer has two names or two open chunks"));
    }
    Ok(())
}

fn rises_to(numbers: impl IntoIterator<Item = u64>, end: u64) -> bool {
    numbers.into_iter().chain([end]).is_sorted_by(|a, b| a < b)
}

/// Whether there are `count` writers from number `first` on.
fn are_writers(saved: &Metadata, (first, count): (u64, usize)) -> bool {
    (1..=MOST_AT_ONCE).contains(&count) && first.saturating_add(count as u64) <= saved.writers_made
}

/// Whether no writer is in two of `ranges`.
fn are_apart(saved: &Metadata, ranges: impl Iterator<Item = (u64, usize)>) -> bool {
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_unstable();
    ranges.iter().all(|&range| are_writers(saved, range))
        && ranges.is_sorted_by(|&(first, count), &(next, _)| first + count as u64 <= next)
}

/// What can be told without the index's pages, which `Index::restore` checks.
fn lane_fits(saved: &Metadata, lane: &Lane) -> bool {
    let &Lane { quota, head, end, online_windows, episode_steps, .. } = lane;
    quota < MOST_AT_ONCE as u64
        && end.max(online_windows) < MOST_COUNTED
        && head.max(episode_steps) <= end
        && (lane.has(Lane::OPEN) || (head < end && episode_steps == 0))
        && (end == 0 || (saved.spec.is_some() && head >= saved.has_reset_rows.into()))
}

fn chunk_fits(saved: &Metadata, chunk: &Chunk) -> bool {
    let is_shared = chunk.environments > 1;
    let fits = |segment: &Segment| {
        let ends = || std::iter::once(0).chain(segment.pieces.iter().map(|piece| piece.0));
        ends().is_sorted_by(|a, b| a < b)
            && ends().next_back() == Some(chunk.rows)
            // Environments stage their rows out of order, which only raw ones allow.
            && (!(is_shared && chunk.open) || segment.codec == Codec::Raw)
    };
    saved.spec.is_some()
        && are_writers(saved, (chunk.writer, chunk.environments))
        && is_shared == chunk.owners.is_some()
        && (chunk.rows.max(1)..=MOST_AT_ONCE).contains(&chunk.capacity)
        && (chunk.bytes as u64) < MOST_COUNTED
        && (chunk.open || chunk.rows > 0)
        && chunk.segments.len() == saved.groups.len()
        && chunk.segments.iter().all(fits)
}
