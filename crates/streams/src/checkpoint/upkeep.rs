//! What a save does for the files that it shares: merging the wasteful, and checking a few.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::manifest::{DataFile, Location};

/// Dead bytes in a checkpoint's packs are left alone up to this many, plus half the live ones.
const DEAD_BYTES_ALLOWED: u64 = 1 << 20;

/// A pack with fewer live bytes than this is merged once there are enough of its size.
const SMALL_PACK_BYTES: u64 = 1 << 20;

/// How many small packs of one size are merged, and so also the ratio between two sizes.
const PACKS_TO_MERGE: usize = 8;

/// How many shared bytes each save reads back.
const BYTES_TO_CHECK: u64 = 8 << 20;

/// A blob that is in the directory already.
pub(super) type SharedBlob<'a> = (&'a DataFile, Location);

/// The packs whose live blobs the save is to move into a new one.
pub(super) fn packs_to_empty(shared: &[SharedBlob<'_>]) -> HashSet<String> {
    let mut live_in = HashMap::<&DataFile, u64>::new();
    for (file, at) in shared.iter().filter(|(file, _)| file.name.ends_with(".pack")) {
        *live_in.entry(file).or_default() += at.len;
    }
    let chosen = mostly_dead(&live_in).into_iter().chain(small_and_many(&live_in));
    chosen.map(|file| file.name.clone()).collect()
}

/// The emptiest packs, without which the dead bytes are within bounds.
fn mostly_dead<'a>(live_in: &HashMap<&'a DataFile, u64>) -> Vec<&'a DataFile> {
    let allowed = DEAD_BYTES_ALLOWED + live_in.values().sum::<u64>() / 2;
    let mut packs: Vec<_> =
        live_in.iter().map(|(file, live)| (*file, file.len.saturating_sub(*live))).collect();
    let share = |(file, dead): &(&DataFile, u64)| *dead as f64 / file.len.max(1) as f64;
    packs.sort_by(|a, b| share(b).total_cmp(&share(a)));

    let mut dead: u64 = packs.iter().map(|(_, dead)| dead).sum();
    let mut chosen = Vec::new();
    for (file, dead_here) in packs {
        if dead <= allowed {
            break;
        }
        dead -= dead_here;
        chosen.push(file);
    }
    chosen
}

/// Each save adds a pack, however little it writes. Eight of 1 kB become one of 8 kB, eight of those
/// one of 64 kB, and so on: a few dozen small packs are left, and a byte moves once for each size.
fn small_and_many<'a>(live_in: &HashMap<&'a DataFile, u64>) -> Vec<&'a DataFile> {
    let mut by_size = BTreeMap::<u32, Vec<_>>::new();
    for (file, live) in live_in.iter().filter(|(_, live)| **live < SMALL_PACK_BYTES) {
        by_size.entry(live.max(&1).ilog(PACKS_TO_MERGE as u64)).or_default().push(*file);
    }
    by_size.into_values().filter(|packs| packs.len() >= PACKS_TO_MERGE).flatten().collect()
}

/// Takes the shared blobs in turn, a few for each save, so that silent damage is found in the end.
#[derive(Default)]
pub(super) struct Patrol {
    /// How far it has come, in the shared bytes laid end to end.
    position: u64,
}

impl Patrol {
    /// The blobs that end within the next stretch. A long blob is so read once in many saves.
    pub(super) fn next<'a>(&mut self, shared: &[SharedBlob<'a>]) -> Vec<SharedBlob<'a>> {
        let total: u64 = shared.iter().map(|(_, at)| at.len).sum();
        let start = if self.position < total { self.position } else { 0 };
        self.position = start + BYTES_TO_CHECK;
        let (mut end, mut chosen) = (0, Vec::new());
        for (file, at) in shared {
            end += at.len;
            if start < end && end <= self.position {
                chosen.push((*file, *at));
            }
        }
        chosen
    }
}
