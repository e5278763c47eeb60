//! The one lock over the index, the store and the limiter, and the few things done under it.
//!
//! | Verb | File | Does |
//! |---|---|---|
//! | publish | `writers` | Makes staged steps part of the replay, once the limiter allows. |
//! | select | `select` | Chooses the items of a batch, once there are enough. |
//! | resolve | `plan`, `updates` | Finds where steps are stored, and holds on to their chunks. |
//! | freeze | `freeze`, `restore` | Describes the replay for a checkpoint, and back. |
//!
//! `chunks` opens and seals chunks within the budget. No step is copied, compressed or written to disk
//! under the lock.

mod chunks;
mod freeze;
mod plan;
mod restore;
mod seeds;
mod select;
mod stats;
mod unresumed;
mod updates;
mod writers;

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use parking_lot::MutexGuard;
pub(crate) use plan::{Lookup, Plan};
use seeds::SamplerSeeds;
pub(crate) use seeds::SeedTurn;
pub(crate) use select::{Randomness, Request};
use stats::Counters;
pub use stats::{Stats, Usage};
use writers::NamedWriter;
pub(crate) use writers::{OpenWriter, Publishing};

use crate::config::{SamplesPerInsert, Settings};
use crate::error::{Error, Result};
use crate::index::{Index, LaneId};
use crate::schema::Schema;
use crate::select::{Selector, SelectorPanic};
use crate::store::{Budget, Segments, Storage, Store};
use crate::sync::{Deadline, Monitor, ReadPermit, UpdateLock};

/// The queues of the state's monitor.
const ADDERS: usize = 0;
const SAMPLERS: usize = 1;

pub(crate) struct Core {
    settings: Settings,
    identity: u32,
    has_weights: bool,
    selector_panic: SelectorPanic,
    schema: OnceLock<Schema>,
    state: Arc<Monitor<State, 2>>,
    /// Present if any column is updatable.
    update_lock: Option<UpdateLock>,
    storage: Storage,
}

struct State {
    index: Index,
    store: Store,
    limiter: Option<SamplesPerInsert>,
    counters: Counters,
    named_writers: BTreeMap<String, NamedWriter>,
    /// The items that each waiting sampler needs.
    items_awaited: Vec<usize>,
    sampler_seeds: SamplerSeeds,
    /// How many blobs the saves have numbered.
    blobs_named: u64,
    /// See [`Budget::unfilled_tables`].
    unfilled_tables_bytes: usize,
    /// What chunks and their bookkeeping took when the system was last asked for headroom.
    bytes_with_headroom: usize,
    /// After a load, the lanes to close when the first writer is made.
    unresumed_lanes: Option<Vec<LaneId>>,
    is_closed: bool,
}

impl State {
    /// Lets the store catch up with the index's evictions.
    #[inline(always)]
    fn release_evicted_rows(&mut self, schema: &Schema) {
        self.index.take_released_rows(|chunk, count| self.store.release_rows(schema, chunk, count));
    }
}

/// The state, locked. Unlocking frees what was evicted meanwhile.
struct Locked<'a> {
    state: MutexGuard<'a, State>,
    core: &'a Core,
    /// Declared after the guard, and so dropped after it.
    garbage: Option<Vec<Segments>>,
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(schema) = self.core.schema.get() {
            self.state.release_evicted_rows(schema);
            self.garbage = self.state.store.take_garbage();
        }
    }
}

impl Core {
    pub(crate) fn new(
        settings: Settings,
        selector: Box<dyn Selector>,
        limiter: Option<SamplesPerInsert>,
        identity: u32,
    ) -> Result<Self> {
        selector.validate().map_err(|error| Error::callback("the selector", error))?;
        limiter.as_ref().map_or(Ok(()), SamplesPerInsert::validate)?;
        let has_weights = selector.has_weights();
        let selector_panic = SelectorPanic::default();
        let state = State {
            index: Index::new(&settings, selector_panic.guard(selector)),
            store: Store::default(),
            limiter,
            counters: Counters::default(),
            named_writers: BTreeMap::new(),
            items_awaited: Vec::new(),
            sampler_seeds: SamplerSeeds::default(),
            blobs_named: 0,
            unfilled_tables_bytes: settings
                .memory_budget()
                .map_or(0, |bytes| Budget::new(bytes).unfilled_tables()),
            bytes_with_headroom: 0,
            unresumed_lanes: None,
            is_closed: false,
        };
        Ok(Self {
            identity,
            has_weights,
            selector_panic,
            schema: OnceLock::new(),
            state: Monitor::new(state),
            update_lock: settings.has_updatable_keys().then(UpdateLock::new),
            storage: Storage::new(&settings)?,
            settings,
        })
    }

    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        Locked { state: self.state.lock(), core: self, garbage: None }
    }

    /// Keeps updates out for as long as the result lives.
    #[inline]
    pub(crate) fn read_permit(&self, deadline: &Deadline) -> Result<Option<ReadPermit>> {
        self.update_lock.as_ref().map(|lock| lock.read(deadline)).transpose()
    }

    #[inline(always)]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn identity(&self) -> u32 {
        self.identity
    }

    /// Whether the selector gives importance weights.
    pub(crate) fn has_weights(&self) -> bool {
        self.has_weights
    }

    /// The schema of a replay that is known to have one.
    #[inline(always)]
    pub(crate) fn schema(&self) -> &Schema {
        self.schema.get().expect("the first step sets the schema")
    }

    /// Fails if the budget, if there is one, is too small for steps of `schema`.
    pub(crate) fn check_budget(&self, schema: &Schema) -> Result<()> {
        let (Some(bytes), state) = (self.settings.memory_budget(), self.lock()) else {
            return Ok(());
        };
        let index_bytes = |rows| state.index.memory_bytes(rows);
        Budget::new(bytes).require_min_items(&self.settings, schema, index_bytes)
    }

    /// Fixes the schema, once and before the first step.
    pub(crate) fn set_schema(&self, schema: Schema) {
        if schema.shares_observations() {
            self.lock().index.share_observations();
        }
        assert!(self.schema.set(schema).is_ok(), "the schema is set once");
    }

    /// Answers a question about the index, at one moment.
    pub(crate) fn ask<T>(&self, question: impl FnOnce(&Index) -> T) -> T {
        question(&self.lock().index)
    }

    pub(crate) fn with_selector<T>(&self, call: impl FnOnce(&mut dyn Selector) -> T) -> T {
        call(self.lock().index.selector())
    }

    /// What has to live from a save's snapshot until the save starts.
    pub(crate) fn suspend_save_limit(&self) -> impl Send + Sync + use<> {
        self.storage.save_buffer().suspend_limit()
    }

    pub(crate) fn clear(&self) {
        self.lock().index.clear();
        self.state.wake_all();
        self.storage.pool().trim();
    }

    pub(crate) fn close(&self) {
        self.lock().is_closed = true;
        self.state.wake_all();
        self.storage.save_buffer().lift_limit();
    }
}
