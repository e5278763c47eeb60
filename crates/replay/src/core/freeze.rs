//! Taking a snapshot: describing the replay at one moment, for a save that then runs in the background.
//!
//! 1. Wait for any update in progress, and take the lock.
//! 2. The index describes its lanes, and shares its tables: `mem/table.rs` has a worked case.
//! 3. Each chunk divides its rows into pieces. Those that an earlier save has written are only named, and
//!    the others hold on to their segments: `store/pieces.rs` has a worked case.
//! 4. Let go of the lock. Adds, samples and updates go on, while the save writes the pieces and tables.

use stepwell_streams::checkpoint::Snapshot;

use super::Core;
use crate::config::{SamplesPerInsert, StepPriorities};
use crate::error::Result;
use crate::format;
use crate::schema::Schema;
use crate::store::Save;
use crate::sync::Deadline;

impl Core {
    pub(crate) fn freeze(&self, snapshot: &mut Snapshot<'_>) -> Result<format::Metadata> {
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
            memory_budget: self.settings.memory_budget(),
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
        let tables = state.index.freeze(&mut saved)?;
        for (name, named) in &state.named_writers {
            saved.named_writers.extend(named.lanes.iter().next().map(|first| {
                format::NamedWriter {
                    name: name.clone(),
                    writer: state.index.timeline().writer_of(first),
                    environments: named.lanes.len(),
                }
            }));
        }
        let mut save = Save::new(snapshot, self.storage.save_buffer(), &mut state.blobs_named);
        if let Some(schema) = schema {
            state.store.freeze(schema, &mut save, &mut saved);
        }
        saved.tables = tables.iter().map(|(name, table)| (*name, save.add_table(table))).collect();
        saved.blobs_named = state.blobs_named;
        Ok(saved)
    }
}
