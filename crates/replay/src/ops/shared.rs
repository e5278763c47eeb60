//! What a replay's handles, writers and samplers have in common, and how it is made.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use stepwell_batch::Spec;
use stepwell_streams::checkpoint::Lineage;

use super::read::FailedBatches;
use super::reading::{Reading, ReadingCache};
use crate::config::{Choices, SamplesPerInsert, Settings, Stacks};
use crate::core::{Core, Usage};
use crate::error::{Result, require};
use crate::format;
use crate::index::Episode;
use crate::mem::{Pool, SlabSizes};
use crate::schema::{Schema, warn};
use crate::select::{Selector, Uniform};
use crate::store::Budget;

/// All that a `Builder` has been told.
pub(crate) struct Blueprint {
    pub choices: Choices,
    pub selector: Box<dyn Selector>,
    pub limiter: Option<SamplesPerInsert>,
    pub spec: Option<Spec>,
    pub identity: Option<u32>,
    pub resumed_writers: Vec<String>,
    /// Whether these are saved settings whose selector was the user's, and has not been given again.
    pub lacks_selector: bool,
    pub origin: Origin,
    /// Whether a restore stops after the index. Such a replay can only be described.
    pub skips_rows: bool,
}

/// Where a replay's spec comes from, which decides what is said about doubtful settings.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Origin {
    #[default]
    New,
    /// Whatever was saved still opens, so what would be refused is a warning.
    Restored,
    /// The settings are not the user's, so nothing is said.
    Inspected,
}

impl Default for Blueprint {
    fn default() -> Self {
        let (choices, limiter, spec, identity, resumed_writers) = Default::default();
        let (selector, (lacks_selector, origin, skips_rows)) =
            (Box::new(Uniform), Default::default());
        Self {
            choices,
            selector,
            limiter,
            spec,
            identity,
            resumed_writers,
            lacks_selector,
            origin,
            skips_rows,
        }
    }
}

impl Blueprint {
    pub(crate) fn build(self) -> Result<Shared> {
        self.build_with(Lineage::new())
    }

    pub(super) fn build_with(self, lineage: Lineage) -> Result<Shared> {
        let expected = "the saved replay's own selector to be passed again, since no code is saved";
        require(!self.lacks_selector, "Builder::selector", expected, "none")?;
        let saved_settings =
            Arc::new(self.choices.saved(self.selector.built_in_settings(), self.limiter.as_ref()));
        let settings = Settings::new(self.choices)?;
        require(
            self.identity != Some(0),
            "identity",
            "a number other than 0, which marks padding",
            0,
        )?;
        let random = || (RandomState::new().hash_one(std::process::id()) as u32).max(1);
        let most_idle = settings.memory_budget().map(|bytes| Budget::new(bytes).idle_batches());
        let shared = Shared {
            core: Core::new(
                settings,
                self.selector,
                self.limiter,
                self.identity.unwrap_or_else(random),
            )?,
            saved_settings,
            origin: self.origin,
            has_advised_on_episodes: AtomicBool::new(self.origin == Origin::Inspected),
            item_reading: OnceLock::new(),
            chosen_readings: ReadingCache::default(),
            step_readings: ReadingCache::default(),
            failed_batches: FailedBatches::default(),
            batch_pool: Pool::new(most_idle.map_or(SlabSizes::Snug, SlabSizes::Exact)),
            lineage,
        };
        self.spec.map(|spec| shared.adopt(spec)).transpose()?;
        Ok(shared)
    }
}

pub(crate) struct Shared {
    core: Core,
    saved_settings: Arc<format::Settings>,
    origin: Origin,
    has_advised_on_episodes: AtomicBool,
    /// How items are read, once the steps' spec is known.
    item_reading: OnceLock<Arc<Reading>>,
    chosen_readings: ReadingCache,
    step_readings: ReadingCache,
    failed_batches: FailedBatches,
    batch_pool: Arc<Pool>,
    lineage: Lineage,
}

impl Shared {
    #[inline(always)]
    pub(crate) fn core(&self) -> &Core {
        &self.core
    }

    /// The schema, once a spec has been given or a step has come.
    #[inline(always)]
    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.item_reading.get().map(|_| self.core.schema())
    }

    /// How items are read with all keys, or with those `chosen`. `None` until the steps' spec is known.
    pub(super) fn reading_of_items(
        &self,
        chosen: Option<&[String]>,
    ) -> Result<Option<Arc<Reading>>> {
        let (Some(schema), Some(_)) = (self.schema(), chosen) else {
            return Ok(self.item_reading.get().filter(|_| chosen.is_none()).cloned());
        };
        let make =
            || Reading::of_items(schema, self.core.settings(), self.core.has_weights(), chosen);
        self.chosen_readings.get_or_make(chosen, &Stacks::default(), make).map(Some)
    }

    /// The same for single steps, which have `stacks` in place of the replay's.
    pub(super) fn reading_of_steps(
        &self,
        chosen: Option<&[String]>,
        stacks: &Stacks,
    ) -> Result<Option<Arc<Reading>>> {
        let Some(schema) = self.schema() else { return Ok(None) };
        let make = || Reading::of_steps(schema, self.core.settings(), chosen, stacks);
        self.step_readings.get_or_make(chosen, stacks, make).map(Some)
    }

    pub(super) fn saved_settings(&self) -> &Arc<format::Settings> {
        &self.saved_settings
    }

    pub(super) fn failed_batches(&self) -> &FailedBatches {
        &self.failed_batches
    }

    pub(super) fn batch_pool(&self) -> &Arc<Pool> {
        &self.batch_pool
    }

    pub(crate) fn lineage(&self) -> &Lineage {
        &self.lineage
    }

    /// Fixes the steps' spec, unless another writer has just done so.
    #[cold]
    pub(super) fn adopt(&self, spec: Spec) -> Result<&Schema> {
        let schema = Schema::new(spec, self.core.settings())?;
        let mut warnings = match schema.roles_without_key(self.core.settings()) {
            Err(error) if self.origin != Origin::New => vec![error.to_string()],
            warnings => warnings?,
        };
        warnings.extend(schema.advice_on_batches(self.core.settings()));
        let reading =
            Reading::of_items(&schema, self.core.settings(), self.core.has_weights(), None)?;
        self.core.check_budget(&schema)?;
        let mut is_first = false;
        self.item_reading.get_or_init(|| {
            is_first = true;
            self.core.set_schema(schema);
            Arc::new(reading)
        });
        if is_first && self.origin != Origin::Inspected {
            warnings.iter().for_each(|warning| warn(warning));
        }
        Ok(self.core.schema())
    }

    pub(crate) fn take_finished_episodes(&self) -> Vec<Episode> {
        if let Some(schema) = self.schema()
            && !self.has_advised_on_episodes.swap(true, Ordering::Relaxed)
        {
            schema
                .advice_on_episodes(self.core.settings())
                .iter()
                .for_each(|warning| warn(warning));
        }
        self.core.take_finished_episodes()
    }

    pub(crate) fn usage(&self) -> Usage {
        self.core.usage(self.batch_pool.idle_bytes())
    }

    pub(crate) fn clear(&self) {
        self.failed_batches.clear();
        self.core.clear();
        self.batch_pool.trim();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Batches that the user still holds keep the pool alive.
        self.batch_pool.stop_recycling();
    }
}
