//! The shapes of a reading's batches, before one is drawn.

use smallvec::SmallVec;
use stepwell_batch::{Batch, Spec, Tensor, TensorSpec};

use super::{Output, Reading, Source};
use crate::error::{Error, Result, require};
use crate::id::words_of_id;

pub(in crate::ops) type Shape = SmallVec<[usize; 8]>;

impl Output {
    /// Its shape in a batch of `items`, for each of which its view has `steps`.
    pub(in crate::ops) fn shape(&self, items: usize, steps: usize) -> Shape {
        let mut shape = Shape::from_slice(&[items]);
        shape.extend(self.has_time_axis.then_some(steps));
        shape.extend_from_slice(self.spec.shape());
        shape
    }
}

impl Reading {
    pub(in crate::ops) fn batch_spec(&self, items: usize) -> Result<Option<Spec>> {
        let mut leaves = Vec::new();
        for path in self.returned_keys().paths() {
            let output = self.returned_output(path)?;
            let Some(steps) = self.lookup.steps_in(output.view) else { return Ok(None) };
            leaves.push(TensorSpec::new(output.spec.dtype(), &output.shape(items, steps))?);
        }
        Ok(Some(Spec::from_parts(self.returned_keys().clone(), leaves)?))
    }

    /// Fails unless `out` has some of the keys of a batch of `items`, each as such a batch has it.
    pub(in crate::ops) fn check_shapes(&self, items: usize, out: &Batch) -> Result<()> {
        require(!out.keys().is_empty(), "out", "at least one key", "none")?;
        out.iter().try_for_each(|(path, tensor)| self.check_shape(items, path, tensor))
    }

    fn check_shape(&self, items: usize, path: &str, tensor: &Tensor) -> Result<()> {
        let output = self.returned_output(path)?;
        let steps = self.lookup.steps_in(output.view).ok_or_else(|| {
            Error::invalid("out", "items of one length, such as padded windows", "whole episodes")
        })?;
        let (mut dtype, mut shape) = (output.spec.dtype(), output.shape(items, steps));
        if let (Source::StepId, Some(words)) = (output.source, words_of_id(tensor.dtype())) {
            (dtype, *shape.last_mut().expect("ids have an axis")) = (tensor.dtype(), words);
        }
        let fits = tensor.dtype() == dtype && tensor.shape() == &shape[..];
        require(fits, path, format_args!("{dtype}{shape:?} in `out`"), tensor)
    }

    fn returned_output(&self, path: &str) -> Result<&Output> {
        let returned = self.returned_keys();
        let number = returned.position(path).and_then(|_| self.keys.position(path));
        number.map(|number| &self.outputs[number]).ok_or_else(|| {
            let expected = format_args!("some of the keys {:?}", returned.paths());
            Error::invalid("out", expected, format_args!("`{path}`"))
        })
    }
}
