//! Keys that were probably meant to have a role or to be a next observation, and what to say about them.

use super::Schema;
use crate::config::{NEXT, Role, Settings};
use crate::error::{Error, Result};

/// The names that other libraries and datasets have for each role, in lower case.
const USUAL_NAMES: [(Role, &[&str]); 5] = [
    (Role::IsFirst, &["first", "is_init", "episode_start", "episode_starts"]),
    (Role::IsLast, &["done", "dones", "is_done", "last", "episode_end", "episode_ends"]),
    (
        Role::Terminated,
        &[
            "terminal",
            "terminals",
            "is_terminal",
            "is_terminated",
            "terminateds",
            "termination",
            "terminations",
            "term",
        ],
    ),
    (
        Role::Truncated,
        &[
            "timeout",
            "timeouts",
            "time_out",
            "time_outs",
            "is_truncated",
            "truncateds",
            "truncation",
            "truncations",
            "trunc",
        ],
    ),
    (Role::Reward, &["rew", "rews", "rewards"]),
];

/// Says that a program may be right, but probably does not get what it wants.
pub(crate) fn warn(message: &str) {
    tracing::warn!(target: "stepwell::usage", "{message}");
}

impl Schema {
    /// The roles that were given to keys that the steps lack.
    ///
    /// It is an error, unless that serves to take the role from a key that they have: then it is a warning.
    pub(crate) fn roles_without_key(&self, settings: &Settings) -> Result<Vec<String>> {
        let (paths, mut warnings) = (self.spec.keys().paths(), Vec::new());
        for (role, _) in USUAL_NAMES {
            let key = settings.key(role);
            if key == role.name() || key == Role::NO_KEY || self.column_of(role).is_some() {
                continue;
            }
            let error = Error::invalid(
                format_args!("Builder::key(Role::{role:?}, {key:?})"),
                format_args!("one of the keys {paths:?}"),
                format_args!("`{key}`"),
            );
            if !self.spec.keys().contains(role.name()) {
                return Err(error);
            }
            warnings.push(format!("{error}. If no key is to have the role, say `Builder::without_role(Role::{role:?})`"));
        }
        Ok(warnings)
    }

    /// Warnings about keys without whose usual meaning batches come out wrong.
    pub(crate) fn advice_on_batches(&self, settings: &Settings) -> Vec<String> {
        let flags =
            self.advice_on_flags(settings).filter(|_| settings.batches_depend_on_episodes());
        flags.into_iter().chain(self.advice_on_next_keys(settings)).collect()
    }

    /// Warnings about keys without whose usual meaning finished episodes do, and batches do not.
    pub(crate) fn advice_on_episodes(&self, settings: &Settings) -> Vec<String> {
        let flags =
            self.advice_on_flags(settings).filter(|_| !settings.batches_depend_on_episodes());
        let reward = self.meant_for(Role::Reward, settings).map(|key| {
            format!(
                "`{key}` is not counted in an episode's return, since only `reward` is. \
                 Give it that role with `Builder::key(Role::Reward, {key:?})`"
            )
        });
        flags.into_iter().chain(reward).collect()
    }

    /// The error for a step whose `column` is not what the step before led to.
    #[cold]
    pub(crate) fn discontinuity(&self, column: usize) -> Error {
        let advice = self.advice_on_discontinuity.clone();
        Error::Discontinuous { key: self.path(column).to_owned(), advice }
    }

    pub(super) fn advice_on_discontinuity(&self, settings: &Settings) -> String {
        self.advice_on_flags(settings).unwrap_or_else(|| {
            "if the environment was reset, end the episode first; to store unrelated transitions, \
             turn `share_observations` off"
                .to_owned()
        })
    }

    fn advice_on_flags(&self, settings: &Settings) -> Option<String> {
        let meant = |role| self.meant_for(role, settings);
        let is_known = |role| self.column_of(role).is_some() && meant(role).is_none();
        let are_ends_known = is_known(Role::Terminated) && is_known(Role::Truncated);
        if are_ends_known || is_known(Role::IsFirst) || is_known(Role::IsLast) {
            return None;
        }
        let mut keys =
            Vec::from_iter(USUAL_NAMES.iter().filter_map(|&(role, _)| Some((role, meant(role)?))));
        let &(_, first) = keys.iter().find(|(role, _)| role.is_flag())?;
        // TorchRL has the reward beside the flags.
        keys.retain(|(role, key)| role.is_flag() || key.starts_with(NEXT));
        let fixes =
            keys.iter().map(|(role, key)| format!("`Builder::key(Role::{role:?}, {key:?})`"));
        Some(format!(
            "`{first}` does not separate episodes: only the bools `is_first`, `is_last`, `terminated` \
             and `truncated` do. Unless you end each episode yourself, use {}",
            Vec::from_iter(fixes).join(" and "),
        ))
    }

    /// A key that has no role, and by its name should have `role`.
    fn meant_for(&self, role: Role, settings: &Settings) -> Option<&str> {
        if settings.key(role) != role.name() {
            return None;
        }
        let &(_, usual_names) = USUAL_NAMES.iter().find(|(own, _)| *own == role)?;
        let find = |is_meant: &dyn Fn(&str) -> bool| {
            let mut leaves =
                self.spec.iter().filter(|(_, leaf)| leaf.size() == 1 || !role.is_flag());
            let is_free = |path| settings.roles_of(path).next().is_none();
            leaves
                .find(|(path, _)| is_free(path) && is_meant(&path.to_lowercase()))
                .map(|(path, _)| path)
        };
        let is_named = |name: &str| name == role.name() || usual_names.contains(&name);
        let under_next = find(&|path| path.strip_prefix(NEXT).is_some_and(is_named));
        // TorchRL's steps have both `terminated`, which is never set, and `next/terminated`.
        match (role, self.column_of(role)) {
            (Role::Terminated | Role::Truncated, Some(_)) => under_next,
            (_, Some(_)) => None,
            (Role::IsFirst, None) => find(&is_named),
            (_, None) => under_next.or_else(|| find(&is_named)),
        }
    }

    fn advice_on_next_keys(&self, settings: &Settings) -> Vec<String> {
        let choices = settings.choices();
        let looks_ahead = choices.items.n_step().is_some_and(|(n, _)| n > 1);
        let mut warnings = Vec::new();
        for path in self.spec.keys().paths() {
            let tree = path.split('/').next().unwrap_or(path);
            let before = [tree.strip_prefix("next_"), tree.strip_suffix("_next")]
                .into_iter()
                .flatten()
                .next();
            let loosely =
                [tree.strip_prefix("new_"), tree.strip_suffix('2'), tree.strip_suffix("_tp1")];
            let is_observation = |key: &&str| {
                ["obs", "observation", "state"].contains(key) && self.spec.keys().contains(key)
            };
            let Some(before) = before.or(loosely.into_iter().flatten().find(is_observation)) else {
                continue;
            };
            let is_stacked = [path, &path.replacen(tree, before, 1)]
                .iter()
                .any(|path| choices.stacks.of(path).is_some());
            let effect = match (looks_ahead, is_stacked) {
                (true, _) => "`n_step` does not look ahead for it",
                (_, true) => "its frames are not stacked with the observation's",
                _ => continue,
            };
            warnings.push(format!(
                "`{tree}` is not known to be what a step led to, so {effect}. Name it `{NEXT}{before}`"
            ));
        }
        warnings.dedup();
        warnings
    }
}
