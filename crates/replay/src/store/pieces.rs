//! A chunk as checkpoints hold it.
//!
//! A segment is saved in *pieces*, each of which is one blob. A blob's number stands for the same bytes
//! for ever, so a later save writes only the pieces that have no number yet:
//!
//! ```text
//! first save, 5 rows      | blob 1: rows 0..5 |
//! 3 more rows, and a save | blob 1 (shared)   | blob 2: rows 5..8 |
//! an update of row 6      | blob 1            | no number         |
//! third save              | blob 1 (shared)   | blob 3: rows 5..8 |
//! ```
//!
//! So that many saves do not leave many pieces, short ones are merged and written again. An open segment has
//! a logarithmic number of them, and a sealed one at most two, unless it is updatable.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::save::{Save, UnsavedPiece};
use super::segment::Segment;
use crate::format;
use crate::schema::{Group, GroupKind, Schema};

/// An update makes the next save write whole pieces again, so those of updatable columns are short.
const UPDATABLE_PIECE_BYTES: usize = 128 << 10;

/// The pieces of one chunk.
#[derive(Default)]
pub(super) struct Pieces {
    /// A list for each group, or none before the first save.
    of_groups: Vec<Vec<Piece>>,
    unsaved: Vec<Weak<UnsavedPiece>>,
}

/// It starts where the piece before ends.
#[derive(Clone, Copy)]
struct Piece {
    end: usize,
    blob: Option<u64>,
}

impl Pieces {
    /// Takes up the next group's pieces from a checkpoint. `None` if its codec has changed since.
    pub(super) fn push_saved(&mut self, saved: Option<&format::Segment>) {
        let pieces = saved.into_iter().flat_map(|saved| &saved.pieces);
        self.of_groups.push(pieces.map(|&(end, blob)| Piece { end, blob: Some(blob) }).collect());
    }

    /// Takes note that `rows` of a group are about to be overwritten, and returns the pieces that saves
    /// have yet to write of them.
    pub(super) fn before_update(
        &mut self,
        schema: &Schema,
        group: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Arc<UnsavedPiece>> {
        let is_saved_again = schema.groups()[group].kind() != GroupKind::Cache;
        if let Some(pieces) = self.of_groups.get_mut(group).filter(|_| is_saved_again) {
            let first = pieces.partition_point(|piece| piece.end <= rows.start);
            let last = pieces.partition_point(|piece| piece.end < rows.end);
            pieces.iter_mut().take(last + 1).skip(first).for_each(|piece| piece.blob = None);
        }
        self.unsaved.retain(|piece| piece.strong_count() > 0);
        self.unsaved
            .iter()
            .filter_map(Weak::upgrade)
            .filter(move |piece| piece.overlaps(group, &rows))
    }

    /// Takes note that the chunk's segments `old` have become `new`, or with none, that it is freed.
    pub(super) fn after_replacing(&mut self, schema: &Schema, old: &[Segment], new: &[Segment]) {
        let groups = self.of_groups.iter_mut().zip(schema.groups()).zip(old.iter().zip(new));
        for ((pieces, group), (old, new)) in groups {
            // A file that never changes is saved whole, by a link.
            if new.codec != old.codec || (new.file().is_some() && !group.kind().is_updatable()) {
                pieces.clear();
            }
        }
        // A segment that only a save still holds lives until its last piece is written.
        let mut last_pieces: Vec<Arc<UnsavedPiece>> = Vec::new();
        self.unsaved.retain(|piece| {
            let Some(piece) = piece.upgrade() else { return false };
            let is_kept = piece.is_of_one_of(new);
            if !is_kept {
                last_pieces.retain(|earlier| earlier.group() != piece.group());
                last_pieces.push(piece);
            }
            is_kept
        });
        last_pieces.iter().for_each(|piece| piece.charge_for_segment());
    }

    /// Divides the chunk's first `rows` into pieces, and hands those that are not on disk to `save`.
    pub(super) fn freeze(
        &mut self,
        schema: &Schema,
        segments: &[Segment],
        rows: usize,
        is_sealed: bool,
        save: &mut Save<'_, '_>,
    ) -> Vec<format::Segment> {
        self.of_groups.resize_with(segments.len(), Vec::new);
        self.unsaved.retain(|piece| piece.strong_count() > 0);
        let mut saved = Vec::with_capacity(segments.len());
        for (number, (group, segment)) in schema.groups().iter().zip(segments).enumerate() {
            let pieces = &mut self.of_groups[number];
            cover(pieces, group, rows, is_sealed);
            let (mut start, mut listed) = (0, Vec::with_capacity(pieces.len()));
            for piece in pieces {
                let blob = *piece.blob.get_or_insert_with(|| save.name_blob());
                self.unsaved.extend(save.add_piece(blob, number, group, segment, start..piece.end));
                listed.push((piece.end, blob));
                start = piece.end;
            }
            saved.push(format::Segment { codec: segment.codec, pieces: listed });
        }
        saved
    }
}

/// Adds pieces until they cover `rows`, and merges those that many saves have left.
fn cover(pieces: &mut Vec<Piece>, group: &Group, rows: usize, is_sealed: bool) {
    // No piece crosses a multiple of this.
    let longest = if group.kind().is_updatable() {
        UPDATABLE_PIECE_BYTES.div_ceil(group.stride())
    } else {
        usize::MAX
    };
    loop {
        // As in counting in binary, so that a row is written again only a logarithmic number of times.
        while let [.., before, previous, last] = pieces[..]
            && (before.end - 1) / longest == (last.end - 1) / longest
            && (is_sealed
                || last.end.is_multiple_of(longest)
                || previous.end - before.end <= last.end - previous.end)
        {
            pieces.truncate(pieces.len() - 2);
            pieces.push(Piece { end: last.end, blob: None });
        }
        let covered = pieces.last().map_or(0, |piece| piece.end);
        if covered == rows {
            return;
        }
        pieces.push(Piece { end: rows.min((covered + 1).next_multiple_of(longest)), blob: None });
    }
}
