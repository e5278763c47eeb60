//! Carrying out a plan: memory for each output, a pass over each group, and the batch that results.

use stepwell_batch::{Batch, Tensor};

use super::buffer::{Buffer, Elements, StoredRows};
use super::finish::{self, Gathered};
use super::join::join_frames;
use super::rows::GroupRows;
use crate::core::Plan;
use crate::error::Result;
use crate::mem::{self, uncached};
use crate::ops::reading::{Output, Pass, Reading, Source};
use crate::ops::shared::Shared;
use crate::schema::{GroupKind, Schema};
use crate::sync::Deadline;

/// Where a batch's tensors get their memory.
#[derive(Clone, Copy)]
pub(in crate::ops) enum Memory {
    /// From the replay's pool, filled on up to this many threads.
    Pool { threads: usize },
    /// For a batch that is only read and then dropped: large columns stay where they are if they can.
    StoreWherePossible,
}

pub(in crate::ops) fn gather(
    shared: &Shared,
    reading: &Reading,
    plan: &mut Plan,
    memory: Memory,
) -> Result<Gathered> {
    let buffers = fill_buffers(shared, reading, plan, memory, |_| None)?;
    let mut tensors = Vec::with_capacity(reading.keys.len());
    for (buffer, output) in buffers.into_iter().zip(&reading.outputs).take(reading.keys.len()) {
        tensors.push(tensor(plan, output, buffer)?);
    }
    Ok(Gathered::new(reading, plan, Batch::from_parts(reading.keys.clone(), tensors)?))
}

/// Gathers into `out`, which [`Reading::prepare`] has accepted.
pub(super) fn gather_into(
    shared: &Shared,
    reading: &Reading,
    plan: &mut Plan,
    threads: usize,
    out: &mut Batch,
) -> Result<()> {
    let mut targets = Vec::from_iter(reading.outputs.iter().map(|_| None));
    for (path, tensor) in out.iter_mut() {
        let output = reading.keys.position(path).expect("the keys were checked");
        targets[output] = Some(Elements::of(tensor)?);
    }
    // Ids are written as `u64`, for which their other forms may not be aligned.
    let lend = |output: usize| {
        let is_direct = |target: &mut Elements<'_>| {
            matches!(target, Elements::Numbers(_))
                && reading.outputs[output].source != Source::StepId
        };
        let Elements::Numbers(bytes) = targets[output].take_if(is_direct)? else { return None };
        Some(bytes)
    };
    let buffers = fill_buffers(shared, reading, plan, Memory::Pool { threads }, lend)?;
    for (target, mut buffer) in targets.into_iter().zip(buffers) {
        match (target, &mut buffer) {
            (None, _) => {}
            (Some(target), Buffer::Strings(strings)) => target.overwrite(&[], strings),
            (Some(target), _) => target.overwrite(buffer.bytes(), &[]),
        }
    }
    Ok(())
}

impl Reading {
    /// Checks `out` and makes it writable, so that nothing can go wrong with it once items are drawn.
    pub(super) fn prepare(&self, items: usize, out: &mut Batch) -> Result<()> {
        self.check_shapes(items, out)?;
        out.tensors_mut().iter_mut().try_for_each(|tensor| Elements::of(tensor).map(drop))
    }
}

/// Makes every output, in the bytes that are `given` for it or else in `memory`.
fn fill_buffers<'a>(
    shared: &Shared,
    reading: &Reading,
    plan: &mut Plan,
    memory: Memory,
    mut given: impl FnMut(usize) -> Option<&'a mut [u8]>,
) -> Result<Vec<Buffer<'a>>> {
    let no_updates = match plan.take_permit() {
        Some(permit) => Some(permit),
        None => shared.core().read_permit(&Deadline::new(None))?,
    };
    let (schema, plan) = (shared.core().schema(), &*plan);
    if shared.core().settings().spill_directory().is_some() {
        // All reads from disk start at once, so that their waits overlap.
        reading.passes.iter().for_each(|pass| {
            GroupRows::new(schema, plan, pass.group, false).start_reading(plan.runs(pass.frames))
        });
    }
    let mut buffers = Vec::with_capacity(reading.outputs.len());
    for (number, output) in reading.outputs.iter().enumerate() {
        let lends = matches!(memory, Memory::StoreWherePossible);
        let stored = lends.then(|| stored_rows(schema, reading, plan, number)).flatten();
        let steps = plan.anchors() * plan.steps_per_anchor(output.view);
        buffers.push(match (given(number), stored, output.spec.byte_size()) {
            (Some(bytes), ..) => Buffer::Given(bytes),
            (_, Some(stored), _) => Buffer::Stored(stored),
            (.., Some(size)) => {
                Buffer::Pooled(shared.batch_pool().take_about(steps.saturating_mul(size))?)
            }
            (.., None) => Buffer::Strings(mem::filled(
                String::new(),
                steps.saturating_mul(output.spec.size()),
            )?),
        });
    }
    let threads = if let Memory::Pool { threads } = memory { threads } else { 1 };
    let is_large = buffers.iter_mut().map(|buffer| buffer.bytes().len()).sum::<usize>()
        >= *uncached::LARGE_BATCH;
    for passes in reading.passes.chunk_by(|a, b| a.group == b.group) {
        let rows = GroupRows::new(schema, plan, passes[0].group, is_large);
        fill(shared, &rows, plan, passes, &mut buffers, threads)?;
    }
    drop(no_updates);

    for (output, buffer) in reading.outputs.iter().zip(&mut buffers) {
        output.join.map_or(Ok(()), |join| join_frames(buffer.bytes(), join))?;
    }
    finish::finish(reading, plan, &mut buffers);
    Ok(buffers)
}

/// Fills the outputs of all `passes` over one group.
fn fill(
    shared: &Shared,
    rows: &GroupRows<'_>,
    plan: &Plan,
    passes: &[Pass],
    buffers: &mut [Buffer<'_>],
    threads: usize,
) -> Result<()> {
    let group = &shared.core().schema().groups()[passes[0].group];
    let is_one_column = group.members().len() == 1;
    if let [first, second] = passes
        && is_one_column
        && threads <= 1
        && let Ok([first_out, second_out]) =
            buffers.get_disjoint_mut([first.outputs[0].0, second.outputs[0].0])
        && !(first_out.bytes().is_empty() || second_out.bytes().is_empty())
    {
        return rows.copy_by_turns([
            (plan.runs(first.frames), first_out.bytes()),
            (plan.runs(second.frames), second_out.bytes()),
        ]);
    }
    for pass in passes {
        let runs = plan.runs(pass.frames);
        match &mut buffers[pass.outputs[0].0] {
            Buffer::Stored(_) => {}
            Buffer::Strings(strings) => rows.copy_strings(runs, strings)?,
            buffer if is_one_column && pass.outputs.len() == 1 => {
                rows.copy_on_threads(threads, runs, buffer.bytes())?
            }
            _ => rows.split_into_columns(runs, &pass.outputs, buffers)?,
        }
    }
    Ok(())
}

/// An output's rows in the store, if they are large, in one piece and never change.
fn stored_rows(
    schema: &Schema,
    reading: &Reading,
    plan: &Plan,
    output: usize,
) -> Option<StoredRows> {
    let pass = reading.passes.iter().find(|pass| pass.outputs[0].0 == output)?;
    let (group, &[run]) = (&schema.groups()[pass.group], plan.runs(pass.frames)) else {
        return None;
    };
    let log = plan.chunks().get(run.chunk as usize)?[pass.group].log()?;
    let bytes = run.rows().start * group.stride()..run.rows().end * group.stride();
    let is_fixed = matches!(group.kind(), GroupKind::Plain | GroupKind::Compressed);
    (is_fixed && group.members().len() == 1 && group.stride() > 1)
        .then(|| StoredRows(log.clone(), bytes))
}

fn tensor(plan: &Plan, output: &Output, buffer: Buffer<'_>) -> Result<Tensor> {
    let shape = output.shape(plan.anchors(), plan.steps_per_anchor(output.view));
    Ok(match buffer {
        Buffer::Pooled(block) => Tensor::from_owner(output.spec.dtype(), &shape, block),
        Buffer::Given(_) => unreachable!("the caller has that tensor"),
        Buffer::Strings(strings) => Tensor::from_vec(&shape, strings),
        Buffer::Stored(rows) => Tensor::from_read_only(output.spec.dtype(), &shape, rows),
    }?)
}
