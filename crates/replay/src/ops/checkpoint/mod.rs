//! A replay as a part of a checkpoint. docs/replay-format.md specifies what is written.

mod check;

use std::thread;

use serde::Deserialize;
use stepwell_streams::Interrupt;
use stepwell_streams::checkpoint::{PartReader, Snapshot};

use super::shared::{Blueprint, Shared};
use crate::error::{Error, Result, require};
use crate::format::{self, IndexBlobs, Metadata};
use crate::schema::Schema;
use crate::sync::run_on_threads;

/// More threads than this gain little, since memory or the disk is the limit by then.
const MOST_LOADING_THREADS: usize = 8;

impl Shared {
    pub(crate) fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> stepwell_streams::Result<()> {
        let (saved, IndexBlobs { pages, order, masses, selector }, unsaved) =
            self.core().freeze(snapshot)?;
        unsaved.add_to(snapshot);
        for (name, bytes) in
            [("pages", pages), ("order", order), ("masses", masses), ("selector", selector)]
        {
            snapshot.blob(name, move |out| out.write_all(&bytes));
        }
        snapshot
            .set_metadata(rmp_serde::to_vec_named(&saved).map_err(stepwell_streams::Error::other)?);
        Ok(())
    }
}

impl Blueprint {
    pub(crate) fn restore(mut self, part: &PartReader) -> Result<Shared> {
        let saved = parse(part.metadata())?;
        if let (Some(given), Some(saved)) = (&self.spec, &saved.spec) {
            given.check(&saved.zeros(&[])?)?;
        }
        self.spec = self.spec.or(saved.spec.clone());
        self.identity = Some(saved.identity);
        let resumed = std::mem::take(&mut self.resumed_writers);
        let shared = self.build_with(part.lineage())?;
        shared
            .schema()
            .filter(|_| saved.spec.is_some())
            .map_or(Ok(()), |schema| check_layout(schema, &saved))?;
        check::check(&saved)?;

        let [pages, order, masses, selector] =
            ["pages", "order", "masses", "selector"].map(|name| part.read(name));
        let blobs =
            IndexBlobs { pages: pages?, order: order?, masses: masses?, selector: selector? };
        let (core, interrupt) = (shared.core(), Interrupt::current());
        let chunks = core.restore_index(&saved, &blobs, &resumed)?;
        drop(blobs);
        // Under the saved budget, all that was saved stays.
        let has_new_budget = saved.capacity_bytes != core.settings().capacity_bytes();
        let fit_budget =
            || if has_new_budget { core.fit_restored_to_budget(&chunks) } else { Ok(()) };
        fit_budget()?;
        let load = |chunk| {
            if interrupt.as_ref().is_some_and(Interrupt::is_raised) {
                return Err(Error::Interrupted);
            }
            core.load_chunk(part, chunk)?;
            // A chunk that had to be decoded takes more room than was saved.
            fit_budget()
        };
        // Under a budget, chunks come one by one, so that each finds room.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads =
            core.settings().memory_budget().map_or(cores.min(MOST_LOADING_THREADS), |_| 1);
        run_on_threads(threads, chunks.iter().map(|chunk| move || load(chunk)))?;
        Ok(shared)
    }
}

fn parse(metadata: &[u8]) -> Result<Metadata> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let unreadable = |error| Error::damaged(format_args!("the part is not a replay: {error}"));
    let Header { version } = rmp_serde::from_slice(metadata).map_err(unreadable)?;
    let expected = format_args!("at most {}", format::VERSION);
    require(version <= format::VERSION, "the replay's format version", expected, version)?;
    rmp_serde::from_slice(metadata).map_err(unreadable)
}

/// Fails unless the new settings lay rows out as they were saved.
fn check_layout(schema: &Schema, saved: &Metadata) -> Result<()> {
    let (shares, expected) =
        (schema.shares_observations(), format_args!("{}, as saved", saved.has_reset_rows));
    require(shares == saved.has_reset_rows, "share_observations", expected, shares)?;
    let groups = schema.group_keys();
    let expected = format_args!("small keys stored together as saved, {:?}", saved.groups);
    require(groups == saved.groups, "updatable", expected, format_args!("{groups:?}"))
}
