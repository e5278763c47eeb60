//! Batches as dicts.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use stepwell::batch::{Batch, Keys};

use super::Output;
use crate::error::Result;

/// Makes dicts of batches, whose memory the arrays take over.
///
/// It remembers the last batch's keys, so that the next with the same costs no string work.
#[derive(Default)]
pub(crate) struct DictWriter {
    flat: bool,
    last: Mutex<Option<Arc<Plan>>>,
}

/// Where things go. Each is the number of a dict, with 0 the outermost, and a key in that.
struct Plan {
    keys: Keys,
    dicts: Vec<(usize, Py<PyString>)>,
    leaves: Vec<(usize, Py<PyString>)>,
}

impl DictWriter {
    /// One that keeps paths such as `"obs/image"` as keys. The default nests.
    pub(crate) fn flat() -> Self {
        Self { flat: true, last: Mutex::default() }
    }

    pub(crate) fn write<'py>(&self, py: Python<'py>, batch: Batch) -> Result<Bound<'py, PyDict>> {
        self.write_as(py, batch, &Output::default())
    }

    pub(crate) fn write_as<'py>(
        &self,
        py: Python<'py>,
        batch: Batch,
        output: &Output,
    ) -> Result<Bound<'py, PyDict>> {
        let (keys, tensors) = batch.into_parts();
        let leaves = keys.paths().iter().zip(tensors);
        self.arrange(py, &keys, leaves.map(|(path, tensor)| output.leaf(py, path, tensor)))
    }

    /// A dict with one of `values` at each of `keys`.
    pub(crate) fn arrange<'py>(
        &self,
        py: Python<'py>,
        keys: &Keys,
        values: impl Iterator<Item = Result<Bound<'py, PyAny>>>,
    ) -> Result<Bound<'py, PyDict>> {
        // Never `lock`: in a forked child, the holder may be gone.
        let last = self.last.try_lock().and_then(|last| last.clone());
        let plan = last.filter(|plan| plan.keys == *keys).unwrap_or_else(|| self.plan(py, keys));
        let mut dicts = smallvec::SmallVec::<[_; 4]>::from_iter([PyDict::new(py)]);
        for (parent, name) in &plan.dicts {
            let dict = PyDict::new(py);
            dicts[*parent].set_item(name, &dict)?;
            dicts.push(dict);
        }
        for ((parent, name), value) in plan.leaves.iter().zip(values) {
            dicts[*parent].set_item(name, value?)?;
        }
        Ok(dicts.swap_remove(0))
    }

    #[cold]
    fn plan(&self, py: Python<'_>, keys: &Keys) -> Arc<Plan> {
        let (mut dicts, mut numbers) = (Vec::new(), HashMap::new());
        // The number of the dict that `path` is in, made with its parents if need be, and the name there.
        let mut place = |path: &str| {
            let (mut parent, mut start) = (0, 0);
            for (end, _) in path.match_indices('/').filter(|_| !self.flat) {
                parent = *numbers.entry(path[..end].to_owned()).or_insert_with(|| {
                    dicts.push((parent, PyString::intern(py, &path[start..end]).unbind()));
                    dicts.len()
                });
                start = end + 1;
            }
            (parent, PyString::intern(py, &path[start..]).unbind())
        };
        let leaves = keys.paths().iter().map(|path| place(path)).collect();
        keys.reserved().iter().for_each(|path| _ = place(&format!("{path}/")));
        let plan = Arc::new(Plan { keys: keys.clone(), dicts, leaves });
        let _old = self.last.try_lock().map(|mut last| last.replace(plan.clone()));
        plan
    }
}

/// A nested dict of one batch.
pub(crate) fn to_dict(py: Python<'_>, batch: Batch) -> Result<Bound<'_, PyDict>> {
    DictWriter::default().write(py, batch)
}
