//! Concatenating batches that were sampled from unlike replays.
//!
//! A prioritized replay adds `weight`, and a uniform one does not. Episodes are padded to the longest
//! of their own batch. So one episode of 2 steps and one of 3, the second with a weight, become:
//!
//! ```text
//! x [[1, 2]]      mask [[T, T]]                         x    [[1, 2, 0], [7, 8, 9]]
//! x [[7, 8, 9]]   mask [[T, T, T]]   weight [0.5]  ->   mask [[T, T, F], [T, T, T]]   weight [1, 0.5]
//! ```

use stepwell_batch::{Batch, DType, Result, Tensor};

const MASK: &str = "mask";
const STEP_ID: &str = "step_id";
const WEIGHT: &str = "weight";

/// Concatenates `parts` along axis 0. There is at least one.
pub(super) fn join(parts: &[Batch]) -> Result<Batch> {
    let mut parts = parts.to_vec();
    if let Some(weight) = parts.iter().find_map(|part| part.get(WEIGHT).ok()).cloned() {
        for part in parts.iter_mut().filter(|part| lacks(part, WEIGHT)) {
            part.insert(
                WEIGHT,
                Tensor::from(1.0f32).cast(weight.dtype())?.broadcast(&[part.len()?])?,
            )?;
        }
    }
    let has_mask = parts.iter().any(|part| part.get(MASK).is_ok());
    let Some(lengths) = parts.iter().map(length).collect::<Option<Vec<_>>>().filter(|_| has_mask)
    else {
        return Batch::cat(&parts);
    };
    for (part, length) in parts.iter_mut().zip(&lengths).filter(|(part, _)| lacks(part, MASK)) {
        part.insert(MASK, Tensor::from(true).broadcast(&[part.len()?, *length])?)?;
    }
    Batch::zip_map(&parts, |_, tensors| match differ_in_time_alone(tensors, &lengths) {
        true => cat_padded(tensors, &lengths),
        false => Tensor::cat(tensors.iter().copied()),
    })
}

fn lacks(part: &Batch, key: &str) -> bool {
    !part.keys().is_empty() && !part.contains(key)
}

/// The steps in each item, if the items are sequences.
fn length(part: &Batch) -> Option<usize> {
    match (part.get(MASK), part.get(STEP_ID)) {
        (Ok(mask), _) if mask.dtype() == DType::Bool && mask.rank() == 2 => Some(mask.shape()[1]),
        (Err(_), Ok(ids)) if ids.rank() == 3 => Some(ids.shape()[1]),
        _ => None,
    }
}

/// A key with no time axis has one shape in all parts, so it cannot match lengths that differ.
fn differ_in_time_alone(tensors: &[&Tensor], lengths: &[usize]) -> bool {
    let follows = |(tensor, length): (&&Tensor, &usize)| {
        tensor.shape().get(1) == Some(length)
            && tensor.shape().get(2..) == tensors[0].shape().get(2..)
    };
    lengths.iter().any(|length| *length != lengths[0]) && tensors.iter().zip(lengths).all(follows)
}

fn cat_padded(tensors: &[&Tensor], lengths: &[usize]) -> Result<Tensor> {
    let mut shape = tensors[0].shape().to_vec();
    shape[0] = tensors.iter().map(|tensor| tensor.shape()[0]).fold(0, usize::saturating_add);
    shape[1] = lengths.iter().copied().fold(0, usize::max);
    let (mut joined, mut row) = (Tensor::zeros(tensors[0].dtype(), &shape)?, 0);
    for (tensor, length) in tensors.iter().zip(lengths) {
        let rows = row..row + tensor.shape()[0];
        row = rows.end;
        joined.assign((rows, ..*length), tensor)?;
    }
    Ok(joined)
}
