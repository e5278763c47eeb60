//! Between Python's dicts of arrays and batches of tensors.

mod array;
mod cast;
mod destination;
mod exact;
mod foreign;
mod output;
mod plan;
mod read;
mod tree;
mod value;
mod write;

pub(crate) use array::{dtype_from_numpy, dtype_to_numpy, to_array};
pub(crate) use cast::Target;
pub(crate) use destination::{Leaf, fill_in_place};
pub(crate) use output::Output;
pub(crate) use plan::{Plan, Values};
pub(crate) use read::{Declared, Reader};
pub(crate) use tree::members;
pub(crate) use value::to_tensor;
pub(crate) use write::{DictWriter, to_dict};

/// The bytes of a batch's numbers.
pub(crate) fn bytes(batch: &stepwell::batch::Batch) -> usize {
    batch.tensors().iter().filter_map(|tensor| tensor.as_bytes()).map(<[u8]>::len).sum()
}
