//! Changing priorities and stored columns by step id.

use std::time::Duration;

use stepwell_batch::{Batch, Tensor};

use super::shared::Shared;
use crate::error::{Error, Result, require};
use crate::id::StepId;
use crate::schema::{check_priorities, check_tensor};
use crate::sync::Deadline;

impl Shared {
    pub(crate) fn update_priorities<P: Copy + Into<f64>>(
        &self,
        ids: &Tensor,
        priorities: &[P],
    ) -> Result<usize> {
        let steps = self.owners_of_priorities(ids)?;
        let are_of_steps = self.core().settings().choices().step_priorities.is_some();
        check_priorities(priorities, steps.len(), if are_of_steps { "steps" } else { "items" })?;
        let updates = steps.iter().zip(priorities).filter(|(id, _)| !id.is_padding());
        self.core().set_priorities(updates.map(|(&id, &priority)| (id, priority.into())))
    }

    pub(crate) fn priorities(&self, ids: &Tensor) -> Result<Vec<f64>> {
        self.core().priorities(&self.owners_of_priorities(ids)?)
    }

    /// Each of `ids` if steps have priorities, and otherwise the anchor of each item.
    fn owners_of_priorities(&self, ids: &Tensor) -> Result<Vec<StepId>> {
        let (mut steps, settings) = (self.own_ids(ids)?, self.core().settings());
        let (view, are_of_steps) =
            (settings.choices().items.view(), settings.choices().step_priorities.is_some());
        if let &[_, time, _] = ids.shape()
            && view.has_axis()
            && !are_of_steps
        {
            let is_whole = time > 0 && view.len().is_none_or(|len| len == time);
            require(
                is_whole,
                "ids",
                "whole items, as sampled",
                format_args!("{time} steps of each"),
            )?;
            // An item goes by its anchor, which comes after any padded burn-in.
            steps = steps
                .into_iter()
                .skip(settings.windowing().prefix() as usize)
                .step_by(time)
                .collect();
        }
        Ok(steps)
    }

    pub(crate) fn set_beta(&self, beta: f64) -> Result<()> {
        require(
            self.core().has_weights(),
            "set_beta",
            "a selector that was given a `beta`",
            "one without",
        )?;
        require(beta.is_finite() && beta >= 0.0, "beta", "a finite number of 0 or more", beta)?;
        self.core().with_selector(|selector| selector.set_beta(beta));
        Ok(())
    }

    pub(crate) fn update(
        &self,
        ids: &Tensor,
        values: &Batch,
        timeout: Option<Duration>,
    ) -> Result<usize> {
        let steps = self.own_ids(ids)?;
        let (mut groups, mut columns) = (Vec::new(), Vec::new());
        for (path, tensor) in values.iter() {
            let updatable = self.schema().and_then(|schema| {
                let column = schema.spec().keys().position(path)?;
                Some((schema, column, schema.updatable_group_of(column)?))
            });
            let Some((schema, column, group)) = updatable else {
                let expected = "a stored key that is declared `updatable` or `cache`";
                return Err(Error::invalid(path, expected, "another"));
            };
            check_tensor(schema, column, &ids.shape()[..ids.rank() - 1], tensor)?;
            groups.push(group);
            columns.push((schema.groups()[group].stride(), tensor.to_contiguous()?));
        }
        if groups.is_empty() {
            return Ok(0);
        }
        let overwrite =
            self.core().begin_overwrite(&steps, &groups, &mut Deadline::new(timeout))?;
        for (&group, (stride, tensor)) in groups.iter().zip(columns) {
            overwrite.write(group, stride, tensor.as_bytes().expect("it was made contiguous"))?;
        }
        Ok(overwrite.gone())
    }

    pub(super) fn own_ids(&self, ids: &Tensor) -> Result<Vec<StepId>> {
        let (steps, expected) = (StepId::from_tensor(ids)?, self.core().identity());
        match steps.iter().find(|id| id.replay() != expected && !id.is_padding()) {
            Some(id) if id.replay() == 0 => Err(Error::invalid(
                "ids",
                "step ids as a batch has them",
                "ones that have lost their upper bits, as in a cast to 32 bits, which JAX makes unasked",
            )),
            Some(foreign) => Err(Error::ForeignId { expected, got: foreign.replay() }),
            None => Ok(steps),
        }
    }
}
