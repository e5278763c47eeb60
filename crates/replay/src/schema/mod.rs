//! From keys to columns: where each key of a step is stored, and which keys have roles.
//!
//! Each leaf of the spec is a *column*, and columns are stored in *groups*. A large column is a group
//! of its own, and so is any that is updatable or holds strings. All other columns share one group, row
//! by row, so that adding or sampling a small step touches one cache line and not one for each key.

mod advice;
mod groups;
mod steps;

pub(crate) use advice::warn;
pub(crate) use groups::{Group, GroupKind, LARGEST_SMALL_COLUMN, Member};
pub(crate) use steps::{
    CheckedSteps, ColumnLists, check_priorities, check_tensor, spec_of_one_step,
};
use stepwell_batch::{DType, Spec};

use crate::config::{NEXT, Role, Settings, covers_key};
use crate::error::{Result, require};
use crate::mem::copy::Field;

pub(crate) struct Schema {
    spec: Spec,
    groups: Vec<Group>,
    /// For each column, its group and its place in that group's rows. `None` if it has no elements.
    places: Vec<Option<(usize, Field)>>,
    shared_observations: Vec<SharedObservation>,
    /// The column of each of [`Role::ALL`], if the steps have it.
    role_columns: [Option<usize>; Role::ALL.len()],
    /// The bytes of each column's value. Strings have a number that no slice has.
    value_bytes: Vec<usize>,
    bool_columns: Vec<usize>,
    /// The dtype of the rewards, and how many a step has.
    rewards: (DType, usize),
    has_strings: bool,
    advice_on_discontinuity: String,
}

/// The columns `k` and `next/k` of an observation that is stored once. Only `next/k` is written, and a
/// step's `k` is read from the row before.
#[derive(Clone, Copy)]
pub(crate) struct SharedObservation {
    pub before: usize,
    pub after: usize,
}

impl Schema {
    pub(crate) fn new(spec: Spec, settings: &Settings) -> Result<Self> {
        let choices = settings.choices();
        require(!spec.leaves().is_empty(), "step", "at least one key", "none")?;
        require_keys(&spec, "updatable", &choices.updatable)?;
        require_keys(&spec, "cache", &choices.caches)?;
        require_keys(&spec, "compress", &choices.compressed)?;

        let shared_observations =
            if choices.share_observations { shared_observations(&spec)? } else { Vec::new() };
        let groups = groups::arrange(&spec, settings, &shared_observations)?;
        let mut places = vec![None; spec.leaves().len()];
        for (number, group) in groups.iter().enumerate() {
            for member in group.members() {
                for column in [member.column].into_iter().chain(member.column_before) {
                    places[column] = Some((number, member.field));
                }
            }
        }
        let role_columns =
            std::array::from_fn(|role| spec.keys().position(settings.key(Role::ALL[role])));
        let leaves = spec.leaves();
        let value_bytes =
            leaves.iter().map(|leaf| leaf.byte_size().unwrap_or(usize::MAX)).collect();
        let bool_columns =
            (0..leaves.len()).filter(|&column| leaves[column].dtype() == DType::Bool).collect();
        let reward = role_columns[Role::Reward as usize].map(|column| &leaves[column]);
        let rewards = reward.map_or((DType::F32, 0), |leaf| (leaf.dtype(), leaf.size()));
        let has_strings = groups.iter().any(|group| group.kind() == GroupKind::Strings);
        let mut schema = Self {
            spec,
            groups,
            places,
            shared_observations,
            role_columns,
            value_bytes,
            bool_columns,
            rewards,
            has_strings,
            advice_on_discontinuity: String::new(),
        };
        schema.advice_on_discontinuity = schema.advice_on_discontinuity(settings);
        Role::ALL
            .iter()
            .filter(|role| role.is_flag())
            .try_for_each(|&flag| schema.check_flag(flag))?;
        Ok(schema)
    }

    fn check_flag(&self, flag: Role) -> Result<()> {
        let Some(column) = self.column_of(flag) else { return Ok(()) };
        let (path, leaf) = (self.path(column), &self.spec.leaves()[column]);
        require(leaf.dtype() == DType::Bool && leaf.size() == 1, path, "one bool", leaf)?;
        let is_fixed = self.updatable_group_of(column).is_none();
        require(is_fixed, path, "a flag that never changes", "an updatable one")
    }

    #[inline(always)]
    pub(crate) fn spec(&self) -> &Spec {
        &self.spec
    }

    pub(crate) fn path(&self, column: usize) -> &str {
        &self.spec.keys().paths()[column]
    }

    #[inline(always)]
    pub(crate) fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The group that a column is stored in, and its place in that group's rows. `None` if it is empty.
    #[inline(always)]
    pub(crate) fn place_of(&self, column: usize) -> Option<(usize, Field)> {
        self.places[column]
    }

    pub(crate) fn updatable_group_of(&self, column: usize) -> Option<usize> {
        let (group, _) = self.places[column]?;
        self.groups[group].kind().is_updatable().then_some(group)
    }

    #[inline(always)]
    pub(crate) fn column_of(&self, role: Role) -> Option<usize> {
        self.role_columns[role as usize]
    }

    #[inline(always)]
    pub(crate) fn shared_observations(&self) -> &[SharedObservation] {
        &self.shared_observations
    }

    #[inline(always)]
    pub(crate) fn shares_observations(&self) -> bool {
        !self.shared_observations.is_empty()
    }

    #[inline(always)]
    pub(crate) fn has_strings(&self) -> bool {
        self.has_strings
    }

    pub(crate) fn has_compressed_keys(&self) -> bool {
        self.groups.iter().any(|group| group.kind() == GroupKind::Compressed)
    }

    /// The bytes of one step as it is added, with strings at an estimate.
    pub(crate) fn row_bytes(&self) -> usize {
        self.groups.iter().map(Group::stride).fold(0, usize::saturating_add).max(1)
    }

    /// The keys of each group.
    pub(crate) fn group_keys(&self) -> Vec<Vec<String>> {
        let key = |member: &Member| self.path(member.column).to_owned();
        self.groups.iter().map(|group| group.members().iter().map(key).collect()).collect()
    }
}

/// Fails unless each of `keys`, which `setting` lists, is in the steps.
pub(crate) fn require_keys<'a>(
    spec: &Spec,
    setting: &str,
    keys: impl IntoIterator<Item = &'a String>,
) -> Result<()> {
    let paths = spec.keys().paths();
    keys.into_iter().try_for_each(|key| {
        let found = paths.iter().any(|path| covers_key(key, path));
        require(found, setting, format_args!("one of the keys {paths:?}"), format_args!("`{key}`"))
    })
}

fn shared_observations(spec: &Spec) -> Result<Vec<SharedObservation>> {
    let (paths, leaves) = (spec.keys().paths(), spec.leaves());
    let mut shared = Vec::new();
    for (before, path) in paths.iter().enumerate().filter(|(_, path)| !path.starts_with(NEXT)) {
        if let Some(after) = spec.keys().position(&format!("{NEXT}{path}")) {
            let expected = format_args!("{} like `{path}`", leaves[before]);
            require(leaves[before] == leaves[after], &paths[after], expected, &leaves[after])?;
            shared.push(SharedObservation { before, after });
        }
    }
    Ok(shared)
}
