//! Steps on their way in: checked against the spec, and seen as columns of bytes.

use std::borrow::Cow;

use stepwell_batch::{Batch, DType, Spec, Tensor, TensorSpec, bf16, f16};

use super::Schema;
use crate::config::Role;
use crate::error::{Error, Result, require};
use crate::mem::Ragged;

/// Steps that fit the schema, numbered from 0 in row-major order.
#[derive(Clone, Copy)]
pub(crate) struct CheckedSteps<'a> {
    len: usize,
    /// The values of each column, end to end. Empty for strings.
    columns: &'a [&'a [u8]],
    /// The columns of strings, encoded.
    strings: &'a [(usize, Ragged)],
}

/// The lists that the [`CheckedSteps`] of a batch borrow.
#[derive(Default)]
pub(crate) struct ColumnLists<'batch> {
    few_columns: [&'batch [u8]; 16],
    /// In the place of those, if they are too few.
    many_columns: Vec<&'batch [u8]>,
    strings: Vec<(usize, Ragged)>,
}

impl<'a> CheckedSteps<'a> {
    /// Checks that `batch` is steps of the schema along the axes `leading`, and makes it contiguous.
    #[inline(always)]
    pub(crate) fn new<'batch>(
        schema: &Schema,
        batch: &'batch mut Cow<'_, Batch>,
        leading: &[usize],
        lists: &'a mut ColumnLists<'batch>,
    ) -> Result<Self> {
        schema.spec.keys().check(batch.keys())?;
        let mut is_contiguous = true;
        for (column, tensor) in batch.tensors().iter().enumerate() {
            check_tensor(schema, column, leading, tensor)?;
            is_contiguous &= tensor.is_contiguous();
        }
        if !is_contiguous {
            *batch = Cow::Owned(batch.to_contiguous()?);
        }
        let (tensors, len) = (Batch::tensors(batch), leading.iter().product());
        let columns = lists.few_columns.get_mut(..tensors.len()).unwrap_or_else(|| {
            lists.many_columns.resize(tensors.len(), &[]);
            &mut lists.many_columns
        });
        for (column, tensor) in columns.iter_mut().zip(tensors) {
            *column = tensor.as_bytes().unwrap_or_default();
        }
        if schema.has_strings {
            lists.strings = encode_strings(tensors, len)?;
        }
        Ok(Self { len, columns, strings: &lists.strings })
    }

    /// Checks that `values` are one step: the bytes of each key, in the order of the spec.
    #[inline(always)]
    pub(crate) fn of_bytes(schema: &Schema, values: &'a [&'a [u8]]) -> Result<Self> {
        let leaves = schema.spec.leaves();
        require(
            values.len() == leaves.len(),
            "values",
            format_args!("one for each of {} keys", leaves.len()),
            values.len(),
        )?;
        let mut sizes = values.iter().zip(&schema.value_bytes);
        let has_other_bytes = |&column: &usize| match *values[column] {
            [byte] => byte > 1,
            ref bytes => bytes.iter().any(|&byte| byte > 1),
        };
        let misfit = sizes.position(|(value, &size)| value.len() != size);
        if let Some(column) =
            misfit.or_else(|| schema.bool_columns.iter().copied().find(has_other_bytes))
        {
            return Err(bytes_misfit(schema.path(column), &leaves[column], values[column]));
        }
        Ok(Self { len: 1, columns: values, strings: &[] })
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// All values of a column of numbers.
    #[inline(always)]
    pub(crate) fn column(&self, column: usize) -> &'a [u8] {
        self.columns[column]
    }

    /// One step's value of any column, as it is stored. `size` is that of a value that is no string.
    #[inline(always)]
    pub(crate) fn value(&self, column: usize, size: usize, step: usize) -> &[u8] {
        match self.strings.iter().find(|(encoded, _)| *encoded == column) {
            Some((_, strings)) => strings.row(step),
            None => &self.columns[column][step * size..][..size],
        }
    }

    /// All values of the key that has `role`, such as a byte for each step of a flag. Nothing, if there is no such key.
    #[inline(always)]
    pub(crate) fn values_of(&self, schema: &Schema, role: Role) -> &'a [u8] {
        schema.column_of(role).map_or(&[], |column| self.columns[column])
    }

    /// The sum of each step's rewards, or 0 if the steps have none.
    #[inline(always)]
    pub(crate) fn rewards(&self, schema: &Schema) -> impl Fn(usize) -> f64 + Copy + use<'a> {
        let (bytes, (dtype, size)) = (self.values_of(schema, Role::Reward), schema.rewards);
        let plain_rewards =
            if (dtype, size) == (DType::F32, 1) { bytes.as_chunks().0 } else { &[] };
        move |step| match plain_rewards.get(step) {
            Some(&reward) => f32::from_le_bytes(reward).into(),
            None => sum_of_rewards(bytes, dtype, step * size, size),
        }
    }
}

/// The columns of strings among the `tensors` of so many `steps`, encoded.
#[cold]
fn encode_strings(tensors: &[Tensor], steps: usize) -> Result<Vec<(usize, Ragged)>> {
    let has_strings =
        |(_, tensor): &(usize, &Tensor)| tensor.dtype() == DType::Str && tensor.size() > 0;
    let encode = |(column, tensor): (usize, &Tensor)| {
        Ok((
            column,
            Ragged::of_strings(tensor.as_slice::<String>()?.chunks(tensor.size() / steps))?,
        ))
    };
    tensors.iter().enumerate().filter(has_strings).map(encode).collect()
}

#[inline(never)]
fn sum_of_rewards(bytes: &[u8], dtype: DType, first: usize, count: usize) -> f64 {
    macro_rules! sum {
        ($type:ty, $number:expr) => {{
            let values = bytes.as_chunks().0[first..first + count].iter();
            values
                .map(|&value| <$type>::from_le_bytes(value))
                .map($number)
                .fold(0.0, |sum, own| sum + own)
        }};
    }
    match dtype {
        DType::Bool | DType::U8 => sum!(u8, f64::from),
        DType::U16 => sum!(u16, f64::from),
        DType::U32 => sum!(u32, f64::from),
        DType::U64 => sum!(u64, |value| value as f64),
        DType::I8 => sum!(i8, f64::from),
        DType::I16 => sum!(i16, f64::from),
        DType::I32 => sum!(i32, f64::from),
        DType::I64 => sum!(i64, |value| value as f64),
        DType::F16 => sum!(f16, f64::from),
        DType::BF16 => sum!(bf16, f64::from),
        DType::F32 => sum!(f32, f64::from),
        DType::F64 => sum!(f64, f64::from),
        _ => 0.0,
    }
}

/// The spec of one step of `batch`, whose steps lie along the axes `leading`.
pub(crate) fn spec_of_one_step(batch: &Batch, leading: &[usize]) -> Result<Spec> {
    let leaf = |(path, tensor): (&str, &Tensor)| match tensor.shape().strip_prefix(leading) {
        Some(shape) => Ok(TensorSpec::new(tensor.dtype(), shape)?),
        None => {
            let expected = format_args!("steps along first axes of {leading:?}");
            Err(Error::invalid(path, expected, TensorSpec::from(tensor)))
        }
    };
    Ok(Spec::from_parts(batch.keys().clone(), batch.iter().map(leaf).collect::<Result<_>>()?)?)
}

/// Fails unless `tensor` has the dtype of `column`, and its shape after the axes `leading`.
#[inline(always)]
pub(crate) fn check_tensor(
    schema: &Schema,
    column: usize,
    leading: &[usize],
    tensor: &Tensor,
) -> Result<()> {
    let (leaf, shape) = (&schema.spec.leaves()[column], tensor.shape());
    // Element by element: for so few, that is faster than the `memcmp` behind `==`.
    let fits = tensor.dtype() == leaf.dtype()
        && shape.len() == leading.len() + leaf.shape().len()
        && shape.iter().zip(leading).all(|(a, b)| a == b)
        && shape[leading.len()..].iter().zip(leaf.shape()).all(|(a, b)| a == b);
    if fits { Ok(()) } else { Err(misfit(schema.path(column), leaf, leading, tensor)) }
}

#[cold]
fn misfit(path: &str, leaf: &TensorSpec, leading: &[usize], tensor: &Tensor) -> Error {
    let expected = format!("{}{:?}", leaf.dtype(), [leading, leaf.shape()].concat());
    Error::invalid(path, expected, TensorSpec::from(tensor))
}

#[cold]
fn bytes_misfit(path: &str, leaf: &TensorSpec, value: &[u8]) -> Error {
    match leaf.byte_size() {
        None => Error::invalid(path, "strings, which only a batch can hold", "bytes"),
        Some(size) if size == value.len() => {
            Error::invalid(path, "bools, which are 0 or 1", "other bytes")
        }
        Some(size) => Error::invalid(path, format_args!("the {size} bytes of {leaf}"), value.len()),
    }
}

/// Fails unless there is one priority for each of `count` `things`, and none is NaN or negative.
pub(crate) fn check_priorities<P: Copy + Into<f64>>(
    priorities: &[P],
    count: usize,
    things: &str,
) -> Result<()> {
    let expected = format_args!("one for each of {count} {things}");
    require(priorities.len() == count, "priority", expected, priorities.len())?;
    let mut numbers = priorities.iter().map(|&priority| priority.into()).enumerate();
    let Some((at, bad)) = numbers.find(|(_, number)| number.is_nan() || *number < 0.0) else {
        return Ok(());
    };
    Err(Error::invalid("priority", "a number of 0 or more", format_args!("{bad} at index {at}")))
}
