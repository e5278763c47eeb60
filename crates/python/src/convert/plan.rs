//! The keys of a dict that has been read, so that the next with the same costs no string work.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;
use stepwell::batch::{Batch, Keys, Spec};

use super::cast::Target;
use super::exact::{Column, Word};
use super::tree::{as_dict, is_tuple_of_arrays};
use super::value::to_tensor;
use crate::error::{Result, with_key};

/// Something for each leaf. Most steps have few enough to need no allocation.
type PerLeaf<T> = SmallVec<[T; 16]>;
/// The leaves, in the order in which the dicts have them.
pub(crate) type Values<'py> = PerLeaf<Bound<'py, PyAny>>;

pub(crate) struct Plan {
    entries: Vec<Entry>,
    keys: Keys,
    /// For each of `keys`, its column, and its place in [`Values`].
    leaves: Vec<(Option<Target>, usize)>,
    has_spec: bool,
    /// For each of `keys`, if those are the replay's and all have numbers.
    columns: Option<Vec<Column>>,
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
        let columns = matching
            .and_then(|spec| spec.leaves().iter().map(|leaf| Column::new(py, leaf)).collect());
        // The spec's own list is recognized by its address.
        let keys = matching.map_or(keys, Spec::keys).clone();
        Self { entries, keys, leaves, has_spec: spec.is_some(), columns }
    }

    /// Whether it was made when the replay knew its keys.
    #[inline]
    pub(crate) fn has_spec(&self) -> bool {
        self.has_spec
    }

    /// Appends the leaves of `data` to `values`, and says whether it has just these keys, in this order.
    #[inline]
    pub(super) fn follow<'py>(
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
        members: &Bound<'py, PyTuple>,
        values: &mut Values<'py>,
    ) -> PyResult<bool> {
        for (entry, member) in self.entries.iter().zip(members) {
            if !entry.node.follow(member, values)? {
                return Ok(false);
            }
        }
        Ok(members.len() == self.entries.len())
    }

    /// Casts each value for its column. Missing keys and shapes are the replay's to check.
    pub(crate) fn batch(&self, values: &Values<'_>) -> Result<Batch> {
        let mut tensors = Vec::with_capacity(values.len());
        for (path, &(target, at)) in self.keys.paths().iter().zip(&self.leaves) {
            let tensor = to_tensor(&values[at], target);
            tensors.push(tensor.map_err(|error| with_key(values[at].py(), path, error))?);
        }
        Ok(Batch::from_parts(self.keys.clone(), tensors)?)
    }

    /// Calls `add` with the bytes of each key of the replay, if `values` are one step that needs no cast.
    #[inline]
    pub(crate) fn with_bytes<T>(
        &self,
        values: &Values<'_>,
        add: impl FnOnce(&[&[u8]]) -> T,
    ) -> Option<T> {
        let columns = self.columns.as_ref()?;
        let mut words = PerLeaf::from_elem(Word::default(), columns.len());
        let mut bytes = PerLeaf::new();
        for ((column, &(_, at)), word) in columns.iter().zip(&self.leaves).zip(&mut words) {
            bytes.push(column.bytes(&values[at], word)?);
        }
        Some(add(&bytes))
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
