//! Nested dicts as batches.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use stepwell::batch::{self, Batch, DType, ErrorKind, MAX_DEPTH, Spec, Tensor, Value};
use stepwell::replay::{NEXT, covers_key};

use super::cast::Target;
use super::plan::{Entry, Node, Plan, Values};
use super::tree::{as_dict, members};
use crate::error::Result;

/// The dtypes that the user gave, by path. Each is for a leaf or a whole tree, and its twin under `next/`.
#[derive(Clone, Default)]
pub(crate) struct Declared(pub(crate) Arc<[(String, DType)]>);

impl Declared {
    pub(crate) fn dtype(&self, path: &str) -> Option<DType> {
        let covering = self.0.iter().filter(|(declared, _)| covers_key(declared, path));
        covering.max_by_key(|(declared, _)| declared.len()).map(|(_, dtype)| *dtype)
    }
}

/// Reads dicts as batches, for one replay. A key with `/` is the same as nesting.
pub(crate) struct Reader {
    declared: Declared,
    skips: fn(&str) -> bool,
    last: Mutex<Option<Arc<Plan>>>,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new(Declared::default())
    }
}

impl Reader {
    pub(crate) fn new(declared: Declared) -> Self {
        Self { declared, skips: |_| false, last: Mutex::default() }
    }

    /// Leaves out the entries at the paths that `skips` accepts, without looking at their values.
    pub(crate) fn skipping(self, skips: fn(&str) -> bool) -> Self {
        Self { skips, ..self }
    }

    /// Casts each key that `spec` has for its column. Missing keys and shapes are the replay's to check.
    pub(crate) fn read(&self, data: &Bound<'_, PyAny>, spec: Option<&Spec>) -> Result<Batch> {
        let mut values = Values::new();
        self.leaves(data, spec, &mut values)?.batch(&values)
    }

    /// Puts the leaves of `data` into `values`, which is empty, and gives their plan.
    #[inline]
    pub(crate) fn leaves<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        spec: Option<&Spec>,
        values: &mut Values<'py>,
    ) -> Result<Arc<Plan>> {
        // Never `lock`: in a forked child, the holder may be gone.
        match self.last.try_lock().and_then(|last| last.clone()) {
            Some(plan) if plan.has_spec() == spec.is_some() && plan.follow(data, values)? => {
                Ok(plan)
            }
            _ => self.plan(data, spec, values),
        }
    }

    #[cold]
    fn plan<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        spec: Option<&Spec>,
        values: &mut Values<'py>,
    ) -> Result<Arc<Plan>> {
        let Some(dict) = members(data)? else {
            let message = format!("expected a dict of arrays, got `{}`", data.get_type().name()?);
            return Err(PyTypeError::new_err(message).into());
        };
        values.clear();
        let mut numbered = Vec::new();
        let entries = self.survey(&dict, "", spec, values, &mut numbered)?;
        let numbered = Batch::from_pairs(numbered)?;
        let leaf = |(path, number): (&str, &Tensor)| {
            let (stored, declared) =
                (spec.and_then(|spec| spec.get(path).ok()), self.declared.dtype(path));
            let dtype = stored.map(|leaf| leaf.dtype()).or(declared);
            let target = dtype.map(|dtype| Target { dtype, declared: declared.is_some() });
            Ok((target, number.scalar::<u64>()? as usize))
        };
        let leaves = numbered.iter().map(leaf).collect::<Result<_>>()?;
        let plan = Arc::new(Plan::new(data.py(), entries, numbered.keys(), leaves, spec));
        let _old = self.last.try_lock().map(|mut last| last.replace(plan.clone()));
        Ok(plan)
    }

    /// Appends each leaf to `values`, and its path and number to `numbered`.
    fn survey<'py>(
        &self,
        dict: &Bound<'py, PyDict>,
        prefix: &str,
        spec: Option<&Spec>,
        values: &mut Values<'py>,
        numbered: &mut Vec<(String, Value)>,
    ) -> Result<Vec<Entry>> {
        if prefix.matches('/').count() >= MAX_DEPTH {
            return Err(batch::Error::from(ErrorKind::TooDeep).into());
        }
        let mut entries = Vec::new();
        for (key, value) in dict.copy()?.iter() {
            let Ok(name) = key.cast::<PyString>() else {
                let message =
                    format!("expected keys that are strings, got {prefix}{}", key.repr()?);
                return Err(PyValueError::new_err(message).into());
            };
            let path = format!("{prefix}{}", name.to_str()?);
            let node = if (self.skips)(&path) {
                Node::Skipped
            } else if let Some(child) = self.branch(&path, &value, spec)? {
                if child.is_empty() {
                    numbered.push((path.clone(), Batch::new().into()));
                }
                Node::Dict(self.survey(&child, &format!("{path}/"), spec, values, numbered)?)
            } else {
                numbered.push((path, (values.len() as u64).into()));
                values.push(value);
                Node::Leaf
            };
            entries.push(Entry { key: key.unbind(), node });
        }
        Ok(entries)
    }

    /// The members of the value at `path`, unless it is a leaf. A tuple may be either, so for it the
    /// replay's keys decide, if they say.
    fn branch<'py>(
        &self,
        path: &str,
        value: &Bound<'py, PyAny>,
        spec: Option<&Spec>,
    ) -> PyResult<Option<Bound<'py, PyDict>>> {
        if !value.is_instance_of::<PyTuple>() {
            return members(value);
        }
        let stored = spec.map_or(&[][..], |spec| spec.keys().paths());
        let declared = self.declared.0.iter().map(|(key, _)| key.as_str());
        let first_member = format!("{}/0", path.strip_prefix(NEXT).unwrap_or(path));
        let mut known = stored.iter().map(String::as_str).chain(declared);
        if stored.iter().any(|key| key == path) {
            Ok(None)
        } else if known.any(|key| covers_key(&first_member, key)) {
            as_dict(value)
        } else {
            members(value)
        }
    }
}
