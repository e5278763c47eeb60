//! The replay that some settings stand for.

use std::path::Path;

use stepwell_replay::{
    Builder, Capacity, Fifo, Lifo, Mixture, Prioritized, Recency, Replay, Selector, Shuffled,
    StepPriorities, Transitions, Uniform, Windows,
};

use super::MAX_FRACTION;
use crate::model::cases::{Bounds, Choice, Kind, Next, Settings, Store, WRITERS};
use crate::model::naive::Grid;
use crate::model::rows::{GAMMA, IDENTITY, IMAGE_BYTES};
use crate::spy::Spy;

/// Raises a capacity that would hold no item.
pub(super) fn feasible(mut settings: Settings) -> Settings {
    let grid = Grid::from(settings.shape.kind);
    if let Capacity::Steps(steps) | Capacity::StepsPerWriter(steps) = &mut settings.shape.capacity
        && grid.bounds != Bounds::Padded
    {
        *steps = grid.length.max(*steps);
    }
    settings
}

/// The settings that say how steps are laid out.
fn layout(settings: &Settings) -> Builder {
    let builder = Replay::builder().identity(IDENTITY).updatable(["state"]);
    builder.share_observations(settings.next == Next::Shared)
}

pub(super) fn builder(settings: &Settings, directory: &Path) -> (Builder, Spy<dyn Selector>) {
    let (shape, recency) = (settings.shape, Recency::new([3.0, 2.0, 1.0]));
    let spy = Spy::<dyn Selector>::new(match settings.choice {
        Choice::Uniform => Box::new(Uniform),
        Choice::Fifo => Box::new(Fifo::new()),
        Choice::Lifo => Box::new(Lifo::new()),
        Choice::Shuffled => Box::new(Shuffled::new()),
        Choice::Prioritized => Box::new(Prioritized::new(0.7)),
        Choice::Mixture => {
            Box::new(Mixture::new().with(0.5, Prioritized::new(1.0)).with(0.5, recency))
        }
    });
    // Environments share a chunk only under a budget that has some room for each.
    let sharing_bytes = (settings.environments - 2) * 20_000;
    let capacity = match shape.capacity {
        Capacity::Bytes(bytes) => Capacity::Bytes(bytes + sharing_bytes),
        other => other,
    };
    let mut builder = layout(settings).selector(spy.clone()).capacity(capacity);
    builder = match shape.kind {
        Kind::Transitions { n_step: None } => builder,
        Kind::Transitions { n_step: Some(n) } => {
            builder.transitions(Transitions::new().n_step(n, GAMMA.into()))
        }
        Kind::Online { length } => builder.windows(Windows::new(length).online()),
        Kind::Episodes => builder.episodes(),
        Kind::Windows { length, stride, burn_in, bounds, first_only } => {
            let windows = Windows::new(length).stride(stride).burn_in(burn_in);
            let windows = windows.first_step_only(first_only.then_some("state"));
            builder.windows(match bounds {
                Bounds::Across => windows,
                Bounds::Within => windows.within_episodes(),
                Bounds::Padded => windows.padded(),
            })
        }
    };
    if let Some(depth) = settings.stack {
        builder = builder.stack(["obs"], depth);
    }
    if let Some(steps) = shape.chunk_steps {
        builder = builder.chunk_steps(steps);
    }
    if settings.remove_on_sample {
        builder = builder.remove_on_sample();
    }
    if let Some(zero) = settings.step_priorities {
        let priorities = StepPriorities::new().exponent(2.0).max_fraction(MAX_FRACTION);
        builder =
            builder.step_priorities(if zero { priorities.zero_on_sample() } else { priorities });
    }
    if matches!(shape.store, Store::Compressed | Store::CompressedAndSpilled) {
        builder = builder.compress(["obs"]);
    }
    if matches!(shape.store, Store::Spilled | Store::CompressedAndSpilled) {
        let open_chunks =
            (WRITERS + settings.environments) * shape.chunk_steps.unwrap_or(2) * IMAGE_BYTES;
        builder = builder.spill(directory.join("spill"), open_chunks + 20_000 + sharing_bytes);
    }
    (builder, spy)
}
