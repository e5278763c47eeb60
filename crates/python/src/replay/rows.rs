//! The arguments of an add of several steps.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stepwell::batch::{self, Batch, DType, Tensor};
use stepwell::replay::{NEXT, VectorStep};

use crate::arguments;
use crate::convert::{Declared, Reader};
use crate::error::Result;

/// Steps, with what else belongs to each.
pub(super) struct Rows {
    steps: Batch,
    mask: Option<Tensor>,
    finals: Option<Batch>,
    priorities: Option<Tensor>,
}

impl Rows {
    #[inline]
    pub(super) fn read(
        steps: Batch,
        mask: Option<&Bound<'_, PyAny>>,
        finals: Option<&Bound<'_, PyAny>>,
        priorities: Option<&Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let finals = finals.map(|finals| read_finals(finals, &steps)).transpose()?;
        let mask = optional(mask, "mask", DType::Bool)?;
        let priorities = optional(priorities, "priorities", DType::F64)?;
        Ok(Self { steps, mask, finals, priorities })
    }

    /// The replay sees only their lengths, which are also those of `[N, T]`.
    pub(super) fn require_two_axes(&self) -> Result<()> {
        let first = self.steps.tensors().first();
        let Some(expected) = first.and_then(|first| first.shape().get(..2)) else { return Ok(()) };
        for (name, tensor) in [("mask", &self.mask), ("priorities", &self.priorities)] {
            if let Some(got) = tensor.as_ref().map(Tensor::shape).filter(|&got| got != expected) {
                let message = format!("`{name}`: expected shape {expected:?}, got {got:?}");
                return Err(PyValueError::new_err(message).into());
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn steps(&self) -> &Batch {
        &self.steps
    }

    #[inline]
    pub(super) fn priorities(&self) -> batch::Result<Option<&[f64]>> {
        self.priorities.as_ref().map(Tensor::as_slice).transpose()
    }

    #[inline]
    pub(super) fn vector_step(&self) -> batch::Result<VectorStep<'_>> {
        let mut step = VectorStep::new(&self.steps);
        if let Some(mask) = &self.mask {
            step = step.mask(mask.as_slice()?);
        }
        if let Some(finals) = &self.finals {
            step = step.final_observations(finals);
        }
        if let Some(priorities) = self.priorities()? {
            step = step.priorities(priorities);
        }
        Ok(step)
    }

    /// The same for a replay in another process.
    #[cfg(target_os = "linux")]
    pub(super) fn remote_vector_step(&self) -> batch::Result<stepwell::share::VectorStep> {
        let mut step = stepwell::share::VectorStep::new(&self.steps);
        if let Some(mask) = &self.mask {
            step = step.mask(mask.as_slice()?);
        }
        if let Some(finals) = &self.finals {
            step = step.final_observations(finals);
        }
        if let Some(priorities) = self.priorities()? {
            step = step.priorities(priorities);
        }
        Ok(step)
    }

    /// All but the first `count` along the first axis.
    pub(super) fn after(&self, count: usize) -> batch::Result<Self> {
        let rest =
            |tensor: &Option<Tensor>| tensor.as_ref().map(|own| own.slice(0, count..)).transpose();
        Ok(Self {
            steps: self.steps.slice(0, count..)?,
            mask: rest(&self.mask)?,
            finals: self.finals.as_ref().map(|finals| finals.slice(0, count..)).transpose()?,
            priorities: rest(&self.priorities)?,
        })
    }
}

fn optional(value: Option<&Bound<'_, PyAny>>, name: &str, dtype: DType) -> Result<Option<Tensor>> {
    value.map(|value| arguments::tensor(value, name, dtype)).transpose()
}

/// The keys `k` of the final observations, each cast to the dtype of `next/k` in `steps`. Gymnasium
/// casts the observations that it batches to their space's dtype, but not the final ones.
fn read_finals(finals: &Bound<'_, PyAny>, steps: &Batch) -> Result<Batch> {
    let dtypes = steps
        .iter()
        .filter_map(|(path, leaf)| Some((path.strip_prefix(NEXT)?.to_owned(), leaf.dtype())));
    Reader::new(Declared(dtypes.collect())).read(finals, None)
}
