//! The arguments of an update of priorities.

use pyo3::exceptions::PyValueError;
use stepwell::batch::{Batch, DType, Tensor};
use stepwell::streams::rows_from_source;

use super::Object;
use super::ids::{leading_axes, step_ids};
use crate::arguments;
use crate::error::Result;

pub(super) struct NewPriorities {
    ids: Tensor,
    priorities: Tensor,
}

impl NewPriorities {
    pub(super) fn read(ids: &Object<'_>, priorities: &Object<'_>) -> Result<Self> {
        let priorities = arguments::tensor(priorities, "priorities", DType::F64)?;
        let update = Self { ids: step_ids(ids)?, priorities };
        update.check_axes().map(|()| update)
    }

    /// Only the rows of a zip's batch that came from source `number`, which `sources` says.
    pub(super) fn of_source(self, number: usize, sources: &Object<'_>) -> Result<Self> {
        let sources = arguments::tensor(sources, "source", DType::I32)?;
        let all = Batch::from_pairs([
            ("source", sources),
            ("ids", self.ids),
            ("priorities", self.priorities),
        ])?;
        let rows = rows_from_source(&all, number)?;
        Ok(Self { ids: rows.get("ids")?.clone(), priorities: rows.get("priorities")?.clone() })
    }

    pub(super) fn ids_and_priorities(&self) -> Result<(&Tensor, &[f64])> {
        Ok((&self.ids, self.priorities.as_slice()?))
    }

    /// Fails if the priorities have the axes of the ids in another order, which their count does not show.
    fn check_axes(&self) -> Result<()> {
        let (expected, got) = (leading_axes(&self.ids), self.priorities.shape());
        let long_axes =
            |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&len| len > 1));
        if got.len() > 1 && self.priorities.size() == expected.iter().product::<usize>() {
            let (of_ids, of_priorities) = (long_axes(expected), long_axes(got));
            if of_ids.len() == of_priorities.len() && of_ids != of_priorities {
                let message = format!("`priorities`: expected shape {expected:?}, got {got:?}");
                return Err(PyValueError::new_err(message).into());
            }
        }
        Ok(())
    }
}
