//! Taking a snapshot: describing the replay at one moment, for a save that then runs in the background.
//!
//! 1. Wait for any update in progress, and take the lock.
//! 2. The index describes its lanes, and copies its tables.
//! 3. Each chunk divides its rows into pieces. Those that an earlier save has written are only named, and
//!    the others hold on to their segments: `store/pieces.rs` has a worked case.
//! 4. Let go of the lock. Adds, samples and updates go on, while the save writes the pieces.

use stepwell_streams::checkpoint::Snapshot;

use super::Core;
use crate::config::{SamplesPerInsert, StepPriorities};
use crate::error::Result;
use crate::format;
use crate::schema::Schema;
use crate::store::UnsavedPieces;
use crate::sync::Deadline;

impl Core {
    pub(crate) fn freeze(
        &self,
        snapshot: &mut Snapshot<'_>,
    ) -> Result<(format::Metadata, format::IndexBlobs, UnsavedPieces)> {
        let _no_updates = self.read_permit(&Deadline::never())?;
        let state = &mut *self.lock();
        let schema = self.schema.get();
        let mut saved = format::Metadata {
            version: format::VERSION,
            identity: self.identity,
            spec: schema.map(|schema| schema.spec().clone()),
            groups: schema.map(Schema::group_keys).unwrap_or_default(),
            has_reset_rows: schema.is_some_and(Schema::shares_observations),
            windowing: self.settings.windowing().saved(),
            capacity_bytes: self.settings.capacity_bytes(),
            step_priorities: self
                .settings
                .choices()
                .step_priorities
                .as_ref()
                .map(StepPriorities::saved),
            limiter: state.limiter.as_ref().map(SamplesPerInsert::saved),
            counters: state.counters.into(),
            sampler_seeds: state.sampler_seeds.saved(),
            ..format::Metadata::default()
        };
        let blobs = state.index.freeze(&mut saved)?;
        for (name, named) in &state.named_writers {
            for &lane in &named.lanes {
                let writer = state.index.timeline().writer_of(lane);
                let place = saved.lanes.partition_point(|lane| lane.writer < writer);
                saved.lanes[place].name = Some(name.clone());
            }
        }
        let freeze =
            |schema| state.store.freeze(schema, self.storage.save_buffer(), snapshot, &mut saved);
        let unsaved = schema.map(freeze).unwrap_or_default();
        Ok((saved, blobs, unsaved))
    }
}
