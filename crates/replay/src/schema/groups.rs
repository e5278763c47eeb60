//! Which columns are stored together.

use stepwell_batch::{DType, Spec};

use super::SharedObservation;
use crate::config::{Role, Settings, covers_key};
use crate::error::{Error, Result};
use crate::mem::copy::Field;

/// Columns of at most this many bytes share a group.
pub(crate) const LARGEST_SMALL_COLUMN: usize = 64;
/// What one string is expected to take, for sizing chunks.
const STRING_BYTES: usize = 48;

pub(crate) struct Group {
    kind: GroupKind,
    stride: usize,
    members: Vec<Member>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GroupKind {
    Plain,
    Compressed,
    Updatable,
    /// Updatable, and not saved again after an update.
    Cache,
    Strings,
}

/// A column in its group.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub column: usize,
    /// If the column is the `next/k` of a shared observation, the column `k`.
    pub column_before: Option<usize>,
    pub field: Field,
}

impl Group {
    #[inline(always)]
    pub(crate) fn kind(&self) -> GroupKind {
        self.kind
    }

    /// The bytes of a row; for strings, an estimate.
    #[inline(always)]
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub(crate) fn members(&self) -> &[Member] {
        &self.members
    }
}

impl GroupKind {
    pub(crate) fn is_updatable(self) -> bool {
        matches!(self, Self::Updatable | Self::Cache)
    }
}

/// Puts every column that has to be stored into a group.
pub(super) fn arrange(
    spec: &Spec,
    settings: &Settings,
    shared: &[SharedObservation],
) -> Result<Vec<Group>> {
    let (mut groups, mut small_group) = (Vec::<Group>::new(), None);
    for (column, (path, leaf)) in spec.iter().enumerate() {
        if leaf.size() == 0 || shared.iter().any(|pair| pair.before == column) {
            continue;
        }
        let column_before = shared.iter().find(|pair| pair.after == column).map(|pair| pair.before);
        let size = leaf.byte_size().unwrap_or(leaf.size().saturating_mul(STRING_BYTES));
        let kind = kind_of(settings, path, leaf.dtype(), size, column_before.is_some())?;
        let is_small = kind == GroupKind::Plain && size <= LARGEST_SMALL_COLUMN;
        let number = if is_small { *small_group.get_or_insert(groups.len()) } else { groups.len() };
        if number == groups.len() {
            groups.push(Group { kind, stride: 0, members: Vec::new() });
        }
        let group = &mut groups[number];
        let field = Field { offset: group.stride, size };
        group.members.push(Member { column, column_before, field });
        group.stride += size;
    }
    Ok(groups)
}

fn kind_of(
    settings: &Settings,
    path: &str,
    dtype: DType,
    size: usize,
    is_shared: bool,
) -> Result<GroupKind> {
    let choices = settings.choices();
    let is_listed = |keys: &[String]| keys.iter().any(|key| covers_key(key, path));
    let (is_cache, is_compressed) = (is_listed(&choices.caches), is_listed(&choices.compressed));
    if is_cache || is_listed(&choices.updatable) {
        let refusals = [
            (dtype == DType::Str, "strings"),
            (is_compressed, "a compressed one"),
            (is_shared, "a shared observation (see `share_observations`)"),
        ];
        return match refusals.into_iter().find(|(applies, _)| *applies) {
            Some((_, got)) => Err(Error::invalid(path, "a column that can be updatable", got)),
            None if is_cache => Ok(GroupKind::Cache),
            None => Ok(GroupKind::Updatable),
        };
    }
    let is_fixed = is_compressed || is_shared || settings.roles_of(path).any(Role::is_flag);
    Ok(match dtype {
        DType::Str => GroupKind::Strings,
        _ if choices.all_updatable && !is_fixed => GroupKind::Updatable,
        _ if is_compressed && size > LARGEST_SMALL_COLUMN => GroupKind::Compressed,
        _ => GroupKind::Plain,
    })
}
