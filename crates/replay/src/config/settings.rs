//! All of a replay's settings that have no state.

use std::path::{Path, PathBuf};

use super::capacity::Capacity;
use super::items::{RewardFunction, Transitions};
use super::keys::Role;
use super::kind::ItemKind;
use super::priorities::StepPriorities;
use super::require_step_count;
use super::stack::Stacks;
use super::windowing::Windowing;
use crate::error::{Result, require};

/// What the user has asked for, unchecked. `Builder` documents each.
#[derive(Clone, Debug)]
pub(crate) struct Choices {
    pub items: ItemKind,
    pub hindsight_reward: Option<RewardFunction>,
    pub capacity: Capacity,
    pub stacks: Stacks,
    pub share_observations: bool,
    /// One for each of [`Role::ALL`].
    pub role_keys: Vec<String>,
    pub updatable: Vec<String>,
    pub all_updatable: bool,
    pub caches: Vec<String>,
    pub compressed: Vec<String>,
    pub spill: Option<(PathBuf, usize)>,
    pub chunk_steps: Option<usize>,
    pub save_buffer: usize,
    pub step_priorities: Option<StepPriorities>,
    pub remove_on_sample: bool,
    pub min_items: usize,
    pub history: usize,
    pub seed: u64,
    pub note: String,
}

impl Default for Choices {
    fn default() -> Self {
        Self {
            items: ItemKind::Transitions(Transitions::new()),
            hindsight_reward: None,
            capacity: Capacity::Unbounded,
            stacks: Stacks::default(),
            share_observations: true,
            role_keys: Role::ALL.iter().map(|role| role.name().to_owned()).collect(),
            updatable: Vec::new(),
            all_updatable: false,
            caches: Vec::new(),
            compressed: Vec::new(),
            spill: None,
            chunk_steps: None,
            save_buffer: 64 << 20,
            step_priorities: None,
            remove_on_sample: false,
            min_items: 1,
            history: 0,
            seed: 0,
            note: String::new(),
        }
    }
}

/// Choices that have been checked and never change, and what follows from them.
pub(crate) struct Settings {
    choices: Choices,
    windowing: Windowing,
}

impl Settings {
    pub(crate) fn new(mut choices: Choices) -> Result<Self> {
        choices.items.complete_hindsight(choices.hindsight_reward.take())?;
        choices.items.validate()?;
        choices.stacks.validate()?;
        require_step_count("chunk_steps", choices.chunk_steps.unwrap_or(1))?;
        choices.step_priorities.as_ref().map_or(Ok(()), StepPriorities::validate)?;
        let settings = Self { windowing: choices.items.windowing(), choices };
        if let Some(most) = settings.most_items() {
            let Choices { capacity, min_items, .. } = settings.choices;
            require(most > 0, "capacity", "room for one item", format_args!("{capacity:?}"))?;
            let expected = format_args!("at most the {most} items that the capacity holds");
            require(min_items <= most, "min_items", expected, min_items)?;
        }
        Ok(settings)
    }

    #[inline(always)]
    pub(crate) fn choices(&self) -> &Choices {
        &self.choices
    }

    pub(crate) fn windowing(&self) -> Windowing {
        self.windowing
    }

    pub(crate) fn key(&self, role: Role) -> &str {
        &self.choices.role_keys[role as usize]
    }

    /// The roles that the key `path` has. One key may be both `is_last` and `terminated`.
    pub(crate) fn roles_of(&self, path: &str) -> impl Iterator<Item = Role> {
        Role::ALL.iter().copied().filter(move |&role| self.key(role) == path)
    }

    pub(crate) fn batches_depend_on_episodes(&self) -> bool {
        self.choices.items.depends_on_episodes() || self.choices.stacks.deepest() > Some(1)
    }

    pub(crate) fn spill_directory(&self) -> Option<&Path> {
        self.choices.spill.as_ref().map(|(directory, _)| directory.as_path())
    }

    /// The capacity, if it is in bytes.
    pub(crate) fn capacity_bytes(&self) -> Option<usize> {
        if let Capacity::Bytes(bytes) = self.choices.capacity { Some(bytes) } else { None }
    }

    /// The limit on memory, if there is one.
    pub(crate) fn memory_budget(&self) -> Option<usize> {
        let spill_budget = self.choices.spill.as_ref().map(|(_, bytes)| *bytes);
        spill_budget.into_iter().chain(self.capacity_bytes()).min()
    }

    pub(crate) fn has_updatable_keys(&self) -> bool {
        let Choices { all_updatable, updatable, caches, .. } = &self.choices;
        *all_updatable || !updatable.is_empty() || !caches.is_empty()
    }

    /// The rows before an item's anchor that sampling it may read, or that are to be kept anyway.
    pub(crate) fn rows_kept_before_anchor(&self) -> u64 {
        let earlier_frames = self.choices.stacks.deepest().unwrap_or(1) as u64 - 1;
        (self.choices.items.steps_before_anchor() + earlier_frames).max(self.choices.history as u64)
    }

    /// The most items that the capacity can hold, if that is known before the steps are.
    pub(crate) fn most_items(&self) -> Option<usize> {
        match self.choices.capacity {
            Capacity::Items(items) => Some(items),
            Capacity::Steps(steps) => Some(self.windowing.most_items_in(steps)),
            Capacity::StepsPerWriter(steps) if self.windowing.most_items_in(steps) == 0 => Some(0),
            _ => None,
        }
    }
}
