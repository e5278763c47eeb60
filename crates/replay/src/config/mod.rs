//! A replay's settings, validated. Only this module knows the kinds of item: to the others, every kind
//! is a [`Windowing`] that says where items are anchored, and a [`View`] for each key.

mod autoreset;
mod capacity;
mod items;
mod keys;
mod kind;
mod limiter;
mod offsets;
mod priorities;
mod saved;
mod settings;
mod stack;
mod summary;
mod view;
mod windowing;

pub use autoreset::Autoreset;
pub use capacity::Capacity;
pub(crate) use items::RewardFunction;
pub use items::{Hindsight, Transitions, Windows};
pub use keys::{NEXT, Role, covers_key};
pub(crate) use keys::{contains_key, owned_keys};
pub(crate) use kind::ItemKind;
pub use limiter::SamplesPerInsert;
pub use offsets::Offsets;
pub use priorities::StepPriorities;
pub(crate) use settings::{Choices, Settings};
pub use stack::Stack;
pub(crate) use stack::{Join, Stacks};
pub(crate) use summary::summary;
pub use view::Padding;
pub(crate) use view::{Edge, Reach, View};
pub(crate) use windowing::Windowing;

use crate::error::{Result, require};

/// The most steps in a window, a stride, a frame stack, a look-ahead or a chunk.
const MOST_STEPS: usize = 1 << 24;

fn require_step_count(name: &str, count: usize) -> Result<()> {
    require((1..=MOST_STEPS).contains(&count), name, format_args!("1 to {MOST_STEPS} steps"), count)
}
