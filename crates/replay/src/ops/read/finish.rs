//! What is computed for a gathered batch: ids, masks, flags, n-step sums and new goals.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use stepwell_batch::{Batch, DType, Element, Keys, Tensor, TensorSpec};
use stepwell_streams::BoxError;

use super::buffer::Buffer;
use crate::config::Hindsight;
use crate::core::Plan;
use crate::error::{Error, Result};
use crate::index::Span;
use crate::ops::reading::{Flags, LookAhead, Reading, Relabelling, Source};

trait Float: Pod + Element + Into<f64> {
    fn round(value: f64) -> Self;
}

impl Float for f32 {
    fn round(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn round(value: f64) -> Self {
        value
    }
}

pub(super) fn finish(reading: &Reading, plan: &Plan, buffers: &mut [Buffer<'_>]) {
    for (output, buffer) in reading.outputs.iter().zip(&mut *buffers) {
        let spans = plan.spans(output.view);
        match output.source {
            Source::StepId => write_ids(spans, plan.first_ids(), cast_slice_mut(buffer.bytes())),
            Source::Mask => write_mask(spans, buffer.bytes()),
            Source::Weight => buffer.bytes().copy_from_slice(cast_slice(plan.weights())),
            Source::Column(_) | Source::LookAhead => {}
        }
    }
    show_episode_edges(reading, plan, buffers);
    if let Some(outputs) = &reading.look_ahead {
        match reading.outputs[outputs.discount].spec.dtype() {
            DType::F32 => look_ahead::<f32>(reading, outputs, plan, buffers),
            _ => look_ahead::<f64>(reading, outputs, plan, buffers),
        }
    }
    if let Some(outputs) = &reading.relabelling {
        replace_goals(outputs, &relabelled_rows(reading, outputs, plan), plan, buffers);
    }
}

fn write_mask(spans: &[Span], mut mask: &mut [u8]) {
    for span in spans {
        let own = mask.split_off_mut(..span.len()).expect("the spans fill the output");
        own.fill(span.is_real().into());
    }
}

/// For each step, whether it is not padding.
fn are_real(spans: &[Span]) -> impl Iterator<Item = bool> {
    spans.iter().flat_map(|span| std::iter::repeat_n(span.is_real(), span.len()))
}

fn write_ids(spans: &[Span], first_ids: &[[u64; 2]], mut ids: &mut [[u64; 2]]) {
    if ids.len() == first_ids.len() {
        return ids.copy_from_slice(first_ids);
    }
    for (span, &[high, low]) in spans.iter().zip(first_ids) {
        let stride = u64::from(span.first().is_some());
        let own = ids.split_off_mut(..span.len()).expect("the spans fill the output");
        (0..).zip(own).for_each(|(step, id)| *id = [high, low + stride * step]);
    }
}

/// Shows the ends of episodes that no stored flag shows, and applies DreamerV3's annotation.
fn show_episode_edges(reading: &Reading, plan: &Plan, buffers: &mut [Buffer<'_>]) {
    let Flags { is_first, is_last, truncated, are_of_windows_across_episodes } = reading.flags;
    let mut set = |flag: Option<usize>, place_of: &dyn Fn(usize, usize) -> Option<usize>| {
        let Some(output) = flag else { return };
        let view = reading.outputs[output].view;
        let places = plan
            .cut_offs(view)
            .iter()
            .filter_map(|&step| place_of(step, plan.steps_per_anchor(view)));
        places.for_each(|place| buffers[output].bytes()[place] = 1);
    };
    set(truncated, &|step, _| Some(step));
    if !are_of_windows_across_episodes {
        return set(is_last, &|step, _| Some(step));
    }
    // DreamerV3 leaves a window's last step alone.
    set(is_last, &|step, length| (!(step + 1).is_multiple_of(length)).then_some(step));
    set(is_first, &|step, length| (!(step + 1).is_multiple_of(length)).then_some(step + 1));

    // Every window starts an episode, and every start inside one follows an end.
    let Some(is_first) = is_first else { return };
    let length = plan.steps_per_anchor(reading.outputs[is_first].view);
    buffers[is_first].bytes().iter_mut().step_by(length).for_each(|flag| *flag = 1);
    let Some(Ok([firsts, lasts])) =
        is_last.map(|is_last| buffers.get_disjoint_mut([is_first, is_last]))
    else {
        return;
    };
    for (firsts, lasts) in
        firsts.bytes().chunks_exact(length).zip(lasts.bytes().chunks_exact_mut(length))
    {
        lasts.iter_mut().zip(&firsts[1..]).for_each(|(last, first)| *last |= first);
    }
}

/// Sums each transition's rewards over the steps that it looks ahead, and writes the discount of what follows.
fn look_ahead<T: Float>(
    reading: &Reading,
    outputs: &LookAhead,
    plan: &Plan,
    buffers: &mut [Buffer<'_>],
) {
    let LookAhead { gamma, rewards_and_sum, terminated, discount } = *outputs;
    match rewards_and_sum {
        None => cast_slice_mut(buffers[discount].bytes()).fill(T::round(gamma)),
        Some((rewards, sum)) => {
            let (view, size) =
                (reading.outputs[rewards].view, reading.outputs[rewards].spec.size());
            let [rewards, sums, discounts] = buffers
                .get_disjoint_mut([rewards, sum, discount])
                .expect("they are three outputs")
                .map(|buffer| cast_slice_mut::<u8, T>(buffer.bytes()));
            let (n, mut are_real) = (plan.steps_per_anchor(view), are_real(plan.spans(view)));
            for (item, discount) in discounts.iter_mut().enumerate() {
                let steps = are_real.by_ref().take(n).filter(|&is_real| is_real).count();
                for element in 0..size {
                    let rewards = (0..steps)
                        .rev()
                        .map(|step| rewards[(item * n + step) * size + element].into());
                    sums[item * size + element] =
                        T::round(rewards.fold(0.0, |later, reward: f64| reward + gamma * later));
                }
                *discount = T::round((0..steps).fold(1.0, |power, _| power * gamma));
            }
        }
    }
    let [terminated, discounts] =
        buffers.get_disjoint_mut([terminated, discount]).expect("they are two outputs");
    for (discount, terminated) in
        cast_slice_mut::<u8, T>(discounts.bytes()).iter_mut().zip(terminated.bytes())
    {
        *discount = if *terminated != 0 { T::round(0.0) } else { *discount };
    }
}

/// The rows that get a new goal.
fn relabelled_rows(reading: &Reading, outputs: &Relabelling, plan: &Plan) -> Vec<usize> {
    let are_relabelled = are_real(plan.spans(reading.outputs[outputs.reached].view));
    (0..)
        .zip(are_relabelled)
        .filter_map(|(row, is_relabelled)| is_relabelled.then_some(row))
        .collect()
}

fn replace_goals(outputs: &Relabelling, rows: &[usize], plan: &Plan, buffers: &mut [Buffer<'_>]) {
    for &goal in &outputs.goals {
        let [reached, goal] =
            buffers.get_disjoint_mut([outputs.reached, goal]).expect("they are two outputs");
        copy_rows(goal.bytes(), reached.bytes(), rows, plan.anchors());
    }
}

/// Copies some of the `count` rows of `source`.
fn copy_rows<T: Copy>(target: &mut [T], source: &[T], rows: &[usize], count: usize) {
    let size = source.len() / count;
    rows.iter().for_each(|row| {
        target[row * size..][..size].copy_from_slice(&source[row * size..][..size])
    });
}

/// A batch that lacks only the rewards for its new goals.
///
/// Those come from the user's function, which may use the replay. So it is called by the thread that
/// takes the batch: on the gather thread it would hold up later batches, and the updates that wait for them.
#[derive(Clone)]
pub(in crate::ops) struct Gathered {
    batch: Batch,
    /// The function, the rewards' output, and the rows that have new goals.
    relabelled: Option<(Hindsight, usize, Vec<usize>)>,
    /// The keys that the caller gets, if that is not all.
    chosen_keys: Option<Keys>,
}

impl Gathered {
    pub(super) fn new(reading: &Reading, plan: &Plan, batch: Batch) -> Self {
        let relabelled = |outputs: &Relabelling| {
            (outputs.hindsight.clone(), outputs.reward, relabelled_rows(reading, outputs, plan))
        };
        let relabelled = reading.relabelling.as_ref().map(relabelled);
        Self { batch, relabelled, chosen_keys: reading.chosen_keys.clone() }
    }

    pub(super) fn complete(batch: Batch) -> Self {
        Self { batch, relabelled: None, chosen_keys: None }
    }

    pub(super) fn lacks_rewards(&self) -> bool {
        self.relabelled.is_some()
    }

    /// Takes the batch out. After an error it is still there.
    pub(in crate::ops) fn with_new_rewards(&mut self) -> Result<Batch> {
        if let Some((hindsight, reward, rows)) = &self.relabelled {
            let new = hindsight.rewards(&self.batch).map_err(failure_of_rewards)?;
            let old = &mut self.batch.tensors_mut()[*reward];
            TensorSpec::from(&*old)
                .check(&new)
                .map_err(|error| failure_of_rewards(error.into()))?;
            match old.dtype() {
                DType::F32 => replace_rewards::<f32>(old, &new, rows)?,
                _ => replace_rewards::<f64>(old, &new, rows)?,
            }
        }
        let batch = std::mem::take(&mut self.batch);
        let Some(keys) = self.chosen_keys.take() else { return Ok(batch) };
        let tensors = keys.paths().iter().map(|path| batch.get(path).cloned());
        let tensors = tensors.collect::<Result<_, _>>()?;
        Ok(Batch::from_parts(keys, tensors)?)
    }
}

/// A function that was interrupted in a wait of its own has not failed.
fn failure_of_rewards(error: BoxError) -> Error {
    let of_streams = matches!(error.downcast_ref(), Some(stepwell_streams::Error::Interrupted));
    if of_streams || matches!(error.downcast_ref(), Some(Error::Interrupted)) {
        return Error::Interrupted;
    }
    Error::callback("the hindsight reward function", error)
}

fn replace_rewards<T: Float>(old: &mut Tensor, new: &Tensor, rows: &[usize]) -> Result<()> {
    copy_rows(old.as_slice_mut::<T>()?, &new.to_vec::<T>()?, rows, new.shape()[0]);
    Ok(())
}
