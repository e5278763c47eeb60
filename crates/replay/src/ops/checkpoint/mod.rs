//! A replay as a part of a checkpoint. docs/replay-format.md specifies what is written.

mod check;
mod saved;

use std::thread;

pub(crate) use saved::Saved;
use serde::Deserialize;
use stepwell_streams::Interrupt;
use stepwell_streams::checkpoint::{PartReader, Snapshot};

use super::shared::{Blueprint, Origin, Shared};
use crate::error::{Error, Result, require};
use crate::format::{self, Metadata, Tables, version_1};
use crate::mem;
use crate::schema::{Schema, warn};
use crate::store::Owners;
use crate::sync::run_on_threads;

/// More threads than this gain little, since memory or the disk is the limit by then.
const MOST_LOADING_THREADS: usize = 8;

impl Shared {
    pub(crate) fn snapshot(&self, snapshot: &mut Snapshot<'_>) -> stepwell_streams::Result<()> {
        snapshot.keep_until_start(self.core().suspend_save_limit());
        let saved = self.core().freeze(snapshot)?;
        let settings = self.saved_settings().clone();
        snapshot.blob(format::SETTINGS_BLOB, move |out| {
            out.write_all(&rmp_serde::to_vec_named(&*settings).map_err(std::io::Error::other)?)
        });
        snapshot
            .set_metadata(rmp_serde::to_vec_named(&saved).map_err(stepwell_streams::Error::other)?);
        Ok(())
    }
}

impl Blueprint {
    /// Ends the episodes that were in progress at once.
    pub(crate) fn restore(self, part: &PartReader) -> Result<Shared> {
        self.restore_with(part, false)
    }

    /// Leaves them open until the replay gets a writer.
    pub(crate) fn load(self, part: &PartReader) -> Result<Shared> {
        self.restore_with(part, true)
    }

    fn restore_with(mut self, part: &PartReader, keeps_episodes_open: bool) -> Result<Shared> {
        let (saved, tables) = read_index(part)?;
        if let (Some(given), Some(saved)) = (&self.spec, &saved.spec) {
            given.check(&saved.zeros(&[])?)?;
        }
        self.spec = self.spec.or(saved.spec.clone());
        self.identity = Some(saved.identity);
        let resumed = std::mem::take(&mut self.resumed_writers);
        if self.origin == Origin::New && saved.spec.is_some() {
            self.origin = Origin::Restored;
        }
        let skips_rows = self.skips_rows;
        let shared = self.build_with(part.lineage())?;
        if keeps_episodes_open {
            shared.core().keep_unresumed_lanes();
        }
        shared
            .schema()
            .filter(|_| saved.spec.is_some())
            .map_or(Ok(()), |schema| check_layout(schema, &saved))?;
        check::check(&saved, &tables)?;

        let (core, interrupt) = (shared.core(), Interrupt::current());
        let owners =
            saved.chunks.iter().map(|chunk| read_owners(part, chunk)).collect::<Result<_>>()?;
        let restore = core.begin_restore(&saved, &tables, owners, &resumed)?;
        drop(tables);
        for name in resumed.iter().filter(|name| !core.has_writer(name)) {
            warn(&format!(
                "`resume_writer`: no open writer was saved as `{name}`, so it starts afresh. Check its name"
            ));
        }
        if skips_rows {
            return Ok(shared);
        }
        let load = |place| match &interrupt {
            Some(interrupt) if interrupt.is_raised() => Err(Error::Interrupted),
            _ => restore.load_chunk(part, place),
        };
        // Under a budget, chunks come one by one, so that each finds room.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads =
            core.settings().memory_budget().map_or(cores.min(MOST_LOADING_THREADS), |_| 1);
        run_on_threads(threads, (0..restore.chunk_count()).map(|place| move || load(place)))?;
        restore.finish()?;
        Ok(shared)
    }
}

/// A part's metadata and tables, in the current format whichever it was saved in.
fn read_index(part: &PartReader) -> Result<(Metadata, Tables)> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let unreadable = |error| Error::damaged(format_args!("the part is not a replay: {error}"));
    let Header { version } = rmp_serde::from_slice(part.metadata()).map_err(unreadable)?;
    let expected = format_args!("at most {}", format::VERSION);
    require(version <= format::VERSION, "the replay's format version", expected, version)?;
    if version == 1 {
        let saved: version_1::Metadata =
            rmp_serde::from_slice(part.metadata()).map_err(unreadable)?;
        return saved.convert(|name| Ok(part.read(name)?));
    }
    let saved: Metadata = rmp_serde::from_slice(part.metadata()).map_err(unreadable)?;
    let mut tables = Tables::default();
    for (&name, blobs) in &saved.tables {
        let mut bytes = Vec::new();
        for blob in blobs {
            let section = part.read(&blob.to_string())?;
            mem::reserve(&mut bytes, section.len())?;
            bytes.extend(section);
        }
        tables.insert(name, bytes);
    }
    Ok((saved, tables))
}

fn read_owners(part: &PartReader, chunk: &format::Chunk) -> Result<Option<Owners>> {
    let Some(blob) = chunk.owners else { return Ok(None) };
    let owners =
        Owners::restore(blob, &part.read(&blob.to_string())?, chunk.rows, chunk.environments);
    owners
        .map(Some)
        .ok_or_else(|| Error::damaged(format_args!("blob {blob} does not fit its chunk")))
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
