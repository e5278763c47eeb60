//! Settings as a checkpoint holds them, and back.

use super::capacity::Capacity;
use super::items::{Hindsight, Transitions, Windows};
use super::keys::Role;
use super::kind::ItemKind;
use super::limiter::SamplesPerInsert;
use super::offsets::Offsets;
use super::priorities::StepPriorities;
use super::settings::Choices;
use super::stack::{Stack, Stacks};
use super::view::Padding;
use crate::error::Result;
use crate::format;

impl Choices {
    pub(crate) fn saved(
        &self,
        selector: Option<format::BuiltInSelector>,
        limiter: Option<&SamplesPerInsert>,
    ) -> format::Settings {
        // Every field is named, so that a new one cannot be forgotten here.
        let Self {
            items,
            hindsight_reward: _,
            capacity,
            stacks,
            share_observations,
            role_keys,
            updatable,
            all_updatable,
            caches,
            compressed,
            spill,
            chunk_steps,
            save_buffer,
            step_priorities,
            remove_on_sample,
            min_items,
            history,
            seed,
            note,
        } = self.clone();
        let renamed = Role::ALL.iter().zip(role_keys).filter(|(role, key)| role.name() != key);
        let role = |(role, key): (&Role, String)| {
            (role.name().to_owned(), Some(key).filter(|key| key != Role::NO_KEY))
        };
        let stack = |(key, Stack { depth, padding, join_axis })| format::Stack {
            key,
            depth,
            zeros: padding == Padding::Zeros,
            join_axis,
        };
        format::Settings {
            items: items.into(),
            capacity: capacity.into(),
            selector,
            stacks: stacks.0.into_iter().map(stack).collect(),
            share_observations,
            roles: renamed.map(role).collect(),
            updatable,
            all_updatable,
            cache: caches,
            compress: compressed,
            spill: spill.map(|(directory, budget)| format::Spill {
                directory: directory.to_string_lossy().into_owned(),
                budget,
            }),
            chunk_steps,
            save_buffer,
            step_priorities: step_priorities.as_ref().map(StepPriorities::saved),
            rate_limit: limiter.map(SamplesPerInsert::saved).map(
                |format::Limiter { ratio, tolerance, min_steps, .. }| format::RateLimit {
                    ratio,
                    tolerance,
                    min_steps,
                },
            ),
            remove_on_sample,
            min_items,
            history,
            seed,
            note,
        }
    }

    /// All but the selector and the rate limit. Hindsight lacks its function.
    pub(crate) fn restore(saved: format::Settings) -> Result<Self> {
        let mut role_keys = Self::default().role_keys;
        for (name, key) in saved.roles {
            role_keys[name.parse::<Role>()? as usize] = key.unwrap_or(Role::NO_KEY.to_owned());
        }
        let stack = |format::Stack { key, depth, zeros, join_axis }| {
            (key, Stack { depth, padding: padding(zeros), join_axis })
        };
        Ok(Self {
            items: saved.items.into(),
            hindsight_reward: None,
            capacity: saved.capacity.into(),
            stacks: Stacks(saved.stacks.into_iter().map(stack).collect()),
            share_observations: saved.share_observations,
            role_keys,
            updatable: saved.updatable,
            all_updatable: saved.all_updatable,
            caches: saved.cache,
            compressed: saved.compress,
            spill: saved.spill.map(|spill| (spill.directory.into(), spill.budget)),
            chunk_steps: saved.chunk_steps,
            save_buffer: saved.save_buffer,
            step_priorities: saved.step_priorities.map(StepPriorities::restore),
            remove_on_sample: saved.remove_on_sample,
            min_items: saved.min_items.max(1),
            history: saved.history,
            seed: saved.seed,
            note: saved.note,
        })
    }
}

fn padding(zeros: bool) -> Padding {
    if zeros { Padding::Zeros } else { Padding::Repeat }
}

impl From<ItemKind> for format::Items {
    fn from(items: ItemKind) -> Self {
        match items {
            ItemKind::Transitions(Transitions { n_step, hindsight }) => {
                let saved = |Hindsight { achieved, desired, ratio, .. }| format::Hindsight {
                    achieved,
                    desired,
                    ratio,
                };
                Self::Transitions { n_step, hindsight: hindsight.map(saved) }
            }
            ItemKind::Windows(windows) => {
                let Windows {
                    length,
                    stride,
                    burn_in,
                    within_episodes,
                    padded,
                    online,
                    first_step_only,
                } = windows;
                Self::Windows {
                    length,
                    stride,
                    burn_in,
                    within_episodes,
                    padded,
                    online,
                    first_step_only,
                }
            }
            ItemKind::Offsets(Offsets { listed, padding }) => {
                let keys = listed.into_iter().map(|(key, ranges)| {
                    (key, ranges.into_iter().map(|range| (range.start, range.end)).collect())
                });
                Self::Offsets { keys: keys.collect(), zeros: padding == Padding::Zeros }
            }
            ItemKind::Episodes => Self::Episodes,
        }
    }
}

impl From<format::Items> for ItemKind {
    fn from(saved: format::Items) -> Self {
        match saved {
            format::Items::Transitions { n_step, hindsight } => {
                let restore = |format::Hindsight { achieved, desired, ratio }| Hindsight {
                    achieved,
                    desired,
                    ratio,
                    reward: None,
                };
                Self::Transitions(Transitions { n_step, hindsight: hindsight.map(restore) })
            }
            format::Items::Windows {
                length,
                stride,
                burn_in,
                within_episodes,
                padded,
                online,
                first_step_only,
            } => {
                let within_episodes = within_episodes || padded;
                Self::Windows(Windows {
                    length,
                    stride,
                    burn_in,
                    within_episodes,
                    padded,
                    online,
                    first_step_only,
                })
            }
            format::Items::Offsets { keys, zeros } => {
                let list = |offsets: Offsets, (key, runs): (String, Vec<(i64, i64)>)| {
                    offsets.key(key, runs.into_iter().flat_map(|(start, end)| start..end))
                };
                Self::Offsets(keys.into_iter().fold(Offsets::new().pad(padding(zeros)), list))
            }
            format::Items::Episodes => Self::Episodes,
        }
    }
}

impl From<Capacity> for format::Capacity {
    fn from(capacity: Capacity) -> Self {
        match capacity {
            Capacity::Unbounded => Self::Unbounded,
            Capacity::Steps(most) => Self::Steps(most),
            Capacity::Items(most) => Self::Items(most),
            Capacity::StepsPerWriter(most) => Self::StepsPerWriter(most),
            Capacity::Bytes(most) => Self::Bytes(most),
        }
    }
}

impl From<format::Capacity> for Capacity {
    fn from(saved: format::Capacity) -> Self {
        match saved {
            format::Capacity::Unbounded => Self::Unbounded,
            format::Capacity::Steps(most) => Self::Steps(most),
            format::Capacity::Items(most) => Self::Items(most),
            format::Capacity::StepsPerWriter(most) => Self::StepsPerWriter(most),
            format::Capacity::Bytes(most) => Self::Bytes(most),
        }
    }
}
