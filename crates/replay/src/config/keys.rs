//! Keys that mean something to the replay, and how a setting names keys.

use std::str::FromStr;

use crate::error::{Error, Result};

/// What stands before the key of an observation that a step led to, as in `next/obs`.
#[doc(hidden)] // For the Python binding.
pub const NEXT: &str = "next/";

/// Whether `key` is `path` or a tree that holds it.
pub(crate) fn contains_key(key: &str, path: &str) -> bool {
    path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a setting that lists `key` applies to the leaf `path`: the same leaf, a leaf in that tree, or
/// either of those under `next/`.
///
/// ```
/// use stepwell_replay::covers_key;
///
/// assert!(covers_key("obs", "obs/image") && covers_key("obs", "next/obs/image"));
/// assert!(!covers_key("obs", "observation") && !covers_key("next/obs", "obs"));
/// ```
#[doc(hidden)] // For the Python binding.
pub fn covers_key(key: &str, path: &str) -> bool {
    contains_key(key, path) || path.strip_prefix(NEXT).is_some_and(|path| contains_key(key, path))
}

pub(crate) fn owned_keys(keys: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    keys.into_iter().map(Into::into).collect()
}

/// A key that means something to the replay. [`Builder::key`](crate::Builder::key) renames one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// `is_first`, a bool: an episode starts with this step.
    IsFirst,
    /// `is_last`, a bool: the episode ends with this step.
    IsLast,
    /// `terminated`, a bool: the episode ends with this step, and nothing is to be bootstrapped.
    Terminated,
    /// `truncated`, a bool: the episode was cut off after this step.
    Truncated,
    /// `reward`, for n-step sums, hindsight and the returns of finished episodes.
    Reward,
    /// `step_id`, which batches get.
    StepId,
    /// `mask`, which padded batches get.
    Mask,
    /// `weight`, which batches get from a selector with importance weights.
    Weight,
    /// `discount`, which n-step batches get.
    Discount,
}

impl Role {
    /// Every role.
    pub const ALL: &[Self] = &[
        Self::IsFirst,
        Self::IsLast,
        Self::Terminated,
        Self::Truncated,
        Self::Reward,
        Self::StepId,
        Self::Mask,
        Self::Weight,
        Self::Discount,
    ];

    /// The key of a role that none has. No path is empty.
    pub(crate) const NO_KEY: &str = "";

    /// The flags that end an episode.
    pub(crate) const END_FLAGS: [Self; 3] = [Self::IsLast, Self::Terminated, Self::Truncated];

    /// The key that has this role unless another is given it, such as `"is_first"`.
    pub fn name(self) -> &'static str {
        match self {
            Self::IsFirst => "is_first",
            Self::IsLast => "is_last",
            Self::Terminated => "terminated",
            Self::Truncated => "truncated",
            Self::Reward => "reward",
            Self::StepId => "step_id",
            Self::Mask => "mask",
            Self::Weight => "weight",
            Self::Discount => "discount",
        }
    }

    /// Whether it marks an episode's start or end.
    pub(crate) fn is_flag(self) -> bool {
        self == Self::IsFirst || Self::END_FLAGS.contains(&self)
    }
}

/// The role of a [name](Role::name).
impl FromStr for Role {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|role| role.name() == name).ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|role| role.name()));
            Error::invalid("roles", format_args!("one of {names:?}"), format_args!("`{name}`"))
        })
    }
}
