//! The keys of a dict that has been read, so that the next with the same costs no string work.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use smallvec::SmallVec;
use stepwell::batch::{Batch, Keys, Spec, TensorSpec};

use super::cast::Target;
use super::exact::{Column, Word};
use super::tree::{as_dict, is_tuple_of_arrays};
use super::value::to_tensor;
use crate::error::{Result, with_key};

/// Most steps have no more leaves, and then need no allocation.
const FEW_LEAVES: usize = 16;

/// The leaves, in the order in which the dicts have them.
pub(crate) type Values<'py> = SmallVec<[Bound<'py, PyAny>; FEW_LEAVES]>;

pub(crate) struct Plan {
    entries: Vec<Entry>,
    keys: Keys,
    /// For each of `keys`, its column, and its place in [`Values`].
    leaves: Vec<(Option<Target>, usize)>,
    has_spec: bool,
    is_flat: bool,
    /// For each of `keys`, if those are the replay's, and are few and all have numbers. With it is its place.
    columns: Option<Vec<(Column, usize)>>,
    step_bytes: usize,
}

pub(super) struct Entry {
    pub(super) key: Py<PyAny>,
    pub(super) node: Node,
}

pub(super) enum Node {
    Leaf,
    Skipped,
    Dict(Vec<Entry>),
}

impl Plan {
    pub(super) fn new(
        py: Python<'_>,
        entries: Vec<Entry>,
        keys: &Keys,
        leaves: Vec<(Option<Target>, usize)>,
        spec: Option<&Spec>,
    ) -> Self {
        let matching = spec.filter(|spec| spec.keys() == keys);
        let stored = matching.map(Spec::leaves).filter(|stored| stored.len() <= FEW_LEAVES);
        let column = |(leaf, &(_, at)): (_, &(_, usize))| Some((Column::new(py, leaf)?, at));
        let columns = stored.and_then(|stored| stored.iter().zip(&leaves).map(column).collect());
        let step_bytes = stored.into_iter().flatten().filter_map(TensorSpec::byte_size).sum();
        let is_flat = entries.iter().all(|entry| matches!(entry.node, Node::Leaf));
        // The spec's own list is recognized by its address.
        let keys = matching.map_or(keys, Spec::keys).clone();
        Self { entries, keys, leaves, has_spec: spec.is_some(), is_flat, columns, step_bytes }
    }

    /// Whether it was made when the replay knew its keys.
    #[inline]
    pub(crate) fn has_spec(&self) -> bool {
        self.has_spec
    }

    /// Whether each member of the dict is a leaf.
    #[inline]
    pub(crate) fn is_flat(&self) -> bool {
        self.is_flat
    }

    /// Appends the leaves of `data` to `values`, and says whether it has just these keys, in this order.
    #[inline]
    pub(crate) fn follow<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        values: &mut Values<'py>,
    ) -> PyResult<bool> {
        follow(&self.entries, data, values)
    }

    /// The same for the dict's `members` without their keys.
    #[inline]
    pub(crate) fn follow_members<'py>(
        &self,
        members: &[Bound<'py, PyAny>],
        values: &mut Values<'py>,
    ) -> PyResult<bool> {
        for (entry, member) in self.entries.iter().zip(members) {
            if !entry.node.follow(member.clone(), values)? {
                return Ok(false);
            }
        }
        Ok(members.len() == self.entries.len())
    }

    /// Casts each value for its column. Missing keys and shapes are the replay's to check.
    pub(crate) fn batch(&self, values: &[Bound<'_, PyAny>]) -> Result<Batch> {
        let mut tensors = Vec::with_capacity(values.len());
        for (path, &(target, at)) in self.keys.paths().iter().zip(&self.leaves) {
            let tensor = to_tensor(&values[at], target);
            tensors.push(tensor.map_err(|error| with_key(values[at].py(), path, error))?);
        }
        Ok(Batch::from_parts(self.keys.clone(), tensors)?)
    }

    /// Calls `add` with the bytes of each key of the replay and with their sum, if `values` are one step that
    /// needs no cast.
    #[inline]
    pub(crate) fn with_bytes<T>(
        &self,
        values: &[Bound<'_, PyAny>],
        add: impl FnOnce(&[&[u8]], usize) -> T,
    ) -> Option<T> {
        let columns = self.columns.as_ref()?;
        let (mut words, mut bytes) = ([Word::default(); FEW_LEAVES], [&[][..]; FEW_LEAVES]);
        for (((column, at), word), bytes) in columns.iter().zip(&mut words).zip(&mut bytes) {
            *bytes = column.bytes(&values[*at], word)?;
        }
        Some(add(&bytes[..columns.len()], self.step_bytes))
    }
}

impl Node {
    #[inline]
    fn follow<'py>(&self, value: Bound<'py, PyAny>, values: &mut Values<'py>) -> PyResult<bool> {
        match self {
            Self::Leaf if value.is_instance_of::<PyDict>() || is_tuple_of_arrays(&value) => {
                Ok(false)
            }
            Self::Leaf => {
                values.push(value);
                Ok(true)
            }
            Self::Skipped => Ok(true),
            Self::Dict(entries) => follow(entries, &value, values),
        }
    }
}

fn follow<'py>(
    entries: &[Entry],
    data: &Bound<'py, PyAny>,
    values: &mut Values<'py>,
) -> PyResult<bool> {
    let Some(dict) = as_dict(data)?.filter(|dict| dict.len() == entries.len()) else {
        return Ok(false);
    };
    for (entry, (key, value)) in entries.iter().zip(dict.iter()) {
        let is_same_key = entry.key.is(&key) || key.eq(&entry.key)?;
        if !(is_same_key && entry.node.follow(value, values)?) {
            return Ok(false);
        }
    }
    Ok(true)
}
