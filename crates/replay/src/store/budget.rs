//! How a byte budget is divided, and how large chunks are.

use super::codec::KEY_INTERVAL;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::mem::uncached;
use crate::schema::Schema;

/// With fewer environments, sharing a chunk saves less time than listing each row's location costs.
const FEWEST_SHARING: usize = 8;
/// A chunk has at most this many rows.
const MOST_ROWS: usize = 1 << 24;

/// A limit on memory. Chunks and the index get 7/8 of it. The rest is a fixed reserve for idle
/// blocks and for a save in progress, so that what is evicted never depends on thread timing.
#[derive(Clone, Copy)]
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(bytes)
    }

    pub(crate) fn idle_batches(self) -> usize {
        self.0 / 16
    }

    pub(super) fn idle_chunks(self) -> usize {
        self.0 / 32
    }

    pub(super) fn save_buffer(self) -> usize {
        self.0 / 32
    }

    /// What is counted for the unfilled ends of the index's tables. A tiny budget is spared most of that, and
    /// is exceeded by it.
    pub(crate) fn unfilled_tables(self) -> usize {
        (48 << 10).min(self.0 / 32)
    }

    /// What is left for chunks and the index.
    pub(crate) fn usable(self) -> usize {
        self.0 - self.0 / 8
    }

    /// Fails unless `usable` bytes can be used.
    pub(crate) fn require(self, usable: usize) -> Result<()> {
        if usable <= self.usable() { Ok(()) } else { Err(self.refusal(usable)) }
    }

    /// Names the budget of which `usable` bytes can be used.
    pub(crate) fn refusal(self, usable: usize) -> Error {
        Error::Budget { budget: self.0, needed: usable.saturating_add(usable.div_ceil(7)) }
    }

    /// Fails unless it can hold enough steps for sampling to start, whose index takes `index_bytes(rows)`.
    pub(crate) fn require_min_items(
        self,
        settings: &Settings,
        schema: &Schema,
        index_bytes: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let steps = settings.windowing().fewest_steps_for(settings.choices().min_items);
        // Other capacities let steps be spilled.
        let steps_in_memory = settings.capacity_bytes().map_or(0, |_| steps);
        // The chunks at either end are held whole. Those that the replay sizes itself are at most
        // a 32nd of the budget together, which the added quarter covers.
        let chunk_rows = settings.choices().chunk_steps.unwrap_or(2);
        let rows = steps_in_memory.saturating_add(2 * chunk_rows);
        let bookkeeping = rows / chunk_rows * chunk_header_bytes(schema) + index_bytes(rows);
        let usable = rows.saturating_mul(schema.row_bytes()).saturating_add(bookkeeping);
        self.require(usable.saturating_add(usable / 4))
    }
}

/// About what it takes to keep track of one chunk.
pub(super) fn chunk_header_bytes(schema: &Schema) -> usize {
    312 * (1 + schema.groups().len())
}

/// Whether `environments` of a replay that has `writers` open are better off in one chunk.
///
/// Large steps are not: each is copied at full speed anyway, and a window of them should be one copy.
pub(crate) fn may_share_chunks(
    settings: &Settings,
    schema: &Schema,
    environments: usize,
    writers: usize,
) -> bool {
    /// The locations in a lane's two unfilled pages.
    const LANE_BYTES: usize = 1024;
    let bytes_per_writer =
        settings.memory_budget().map_or(usize::MAX, |bytes| bytes / writers.max(1));
    (FEWEST_SHARING..=MOST_ROWS / 16).contains(&environments)
        && schema.row_bytes() < uncached::SHORTEST
        && !schema.has_strings()
        && !schema.has_compressed_keys()
        && 2 * schema.row_bytes() + LANE_BYTES <= bytes_per_writer / 4
}

/// The rows of the next chunk for `environments`, in a replay that holds `steps` and has `writers` open.
pub(crate) fn rows_of_next_chunk(
    settings: &Settings,
    schema: &Schema,
    environments: usize,
    steps: usize,
    writers: usize,
) -> usize {
    // A step and the first observation of its episode go into the same chunk.
    let fewest = 1 + usize::from(schema.shares_observations());
    let rows_each = match settings.choices().chunk_steps {
        Some(rows) if environments == 1 => rows.max(fewest),
        Some(rows) => rows.min(MOST_ROWS / 2 / environments).max(fewest),
        None => {
            1 << default_rows_each(settings, schema, environments, steps, writers)
                .max(fewest)
                .ilog2()
        }
    };
    // So does a whole time step. Without some slack, a few first observations would leave room for one unused.
    let slack = if schema.shares_observations() { environments / 4 } else { 0 };
    rows_each * environments + slack
}

/// About an eighth of a writer's share of the steps held. So memory follows the rows, and rounded to a power of
/// two, a full replay recycles blocks of one size.
fn default_rows_each(
    settings: &Settings,
    schema: &Schema,
    environments: usize,
    steps: usize,
    writers: usize,
) -> usize {
    let (row_bytes, writers, budget) =
        (schema.row_bytes(), writers.max(1), settings.memory_budget());
    let share = steps / writers;
    // Opening a chunk costs as much as adding some dozens of tiny steps, so those grow sooner.
    let rows_in = |bytes: usize| bytes / environments / row_bytes;
    let wanted = (share / 8).max((share / 2).min(rows_in(8192))).max(rows_in(512));
    let mut largest: usize = 4 << 20;
    if schema.has_compressed_keys() {
        // An open chunk counts as if nothing shrank, and one with a second key frame shrinks no better.
        largest = KEY_INTERVAL.saturating_mul(row_bytes).clamp(1 << 20, largest);
    }
    // Under a budget each is a mapping or a file of its own, and a process may have only so many.
    let largest = largest.max(budget.unwrap_or(0) >> 12);
    let affordable = budget.map_or(usize::MAX, |bytes| bytes / 16 / writers.max(4));
    // Evicting a lane's first row of each chunk is slow, so thousands of environments get larger ones.
    let most = rows_in(largest).max(if environments > 1 { 32 } else { 0 });
    wanted.min(most).min(affordable / row_bytes).min(1 << 16).min(MOST_ROWS / 2 / environments)
}
