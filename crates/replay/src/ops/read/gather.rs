//! Carrying out a plan: memory for each output, a pass over each group, and the batch that results.

use smallvec::SmallVec;
use stepwell_batch::{Batch, Tensor};

use super::buffer::{Buffer, StoredRows};
use super::finish::{self, Gathered};
use super::rows::GroupRows;
use crate::core::Plan;
use crate::error::Result;
use crate::mem::{self, uncached};
use crate::ops::reading::{Output, Pass, Reading};
use crate::ops::shared::Shared;
use crate::schema::{GroupKind, Schema};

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
    mut plan: Plan,
    memory: Memory,
) -> Result<Gathered> {
    let schema = shared.core().schema();
    if shared.core().settings().spill_directory().is_some() {
        // All reads from disk start at once, so that their waits overlap.
        reading.passes.iter().for_each(|pass| {
            GroupRows::new(schema, &plan, pass.group, false).start_reading(plan.runs(pass.frames))
        });
    }
    let mut buffers = Vec::with_capacity(reading.outputs.len());
    for (number, output) in reading.outputs.iter().enumerate() {
        let lends = matches!(memory, Memory::StoreWherePossible);
        let stored = lends.then(|| stored_rows(schema, reading, &plan, number)).flatten();
        let steps = plan.anchors() * plan.steps_per_anchor(output.view);
        buffers.push(match (stored, output.spec.byte_size()) {
            (Some(stored), _) => Buffer::Stored(stored),
            (None, Some(size)) => {
                Buffer::Pooled(shared.batch_pool().take_about(steps.saturating_mul(size))?)
            }
            (None, None) => Buffer::Strings(mem::filled(
                String::new(),
                steps.saturating_mul(output.spec.size()),
            )?),
        });
    }
    let threads = if let Memory::Pool { threads } = memory { threads } else { 1 };
    let is_large = buffers.iter_mut().map(|buffer| buffer.bytes().len()).sum::<usize>()
        >= uncached::LARGE_BATCH;
    for passes in reading.passes.chunk_by(|a, b| a.group == b.group) {
        let rows = GroupRows::new(schema, &plan, passes[0].group, is_large);
        fill(shared, &rows, &plan, passes, &mut buffers, threads)?;
    }
    plan.release_rows();

    finish::finish(reading, &plan, &mut buffers);
    let mut tensors = Vec::with_capacity(reading.keys.len());
    for (buffer, output) in buffers.into_iter().zip(&reading.outputs).take(reading.keys.len()) {
        tensors.push(tensor(&plan, output, buffer)?);
    }
    Ok(Gathered::new(reading, &plan, Batch::from_parts(reading.keys.clone(), tensors)?))
}

/// Fills the outputs of all `passes` over one group.
fn fill(
    shared: &Shared,
    rows: &GroupRows<'_>,
    plan: &Plan,
    passes: &[Pass],
    buffers: &mut [Buffer],
    threads: usize,
) -> Result<()> {
    let group = &shared.core().schema().groups()[passes[0].group];
    let is_one_column = group.members().len() == 1;
    if let [first, second] = passes
        && is_one_column
        && threads <= 1
        && let Ok([Buffer::Pooled(first_out), Buffer::Pooled(second_out)]) =
            buffers.get_disjoint_mut([first.outputs[0].0, second.outputs[0].0])
    {
        return rows.copy_by_turns([
            (plan.runs(first.frames), first_out.as_mut()),
            (plan.runs(second.frames), second_out.as_mut()),
        ]);
    }
    for pass in passes {
        let runs = plan.runs(pass.frames);
        match &mut buffers[pass.outputs[0].0] {
            Buffer::Stored(_) => {}
            Buffer::Strings(strings) => rows.copy_strings(runs, strings)?,
            Buffer::Pooled(block) if is_one_column && pass.outputs.len() == 1 => {
                rows.copy_on_threads(threads, runs, block.as_mut())?
            }
            Buffer::Pooled(_) => {
                rows.split_into_columns(runs, &pass.outputs, buffers, shared.batch_pool())?
            }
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

fn tensor(plan: &Plan, output: &Output, buffer: Buffer) -> Result<Tensor> {
    let mut shape = SmallVec::<[usize; 8]>::from_slice(&[plan.anchors()]);
    shape.extend(output.has_time_axis.then(|| plan.steps_per_anchor(output.view)));
    shape.extend_from_slice(output.spec.shape());
    Ok(match buffer {
        Buffer::Pooled(block) => Tensor::from_owner(output.spec.dtype(), &shape, block),
        Buffer::Strings(strings) => Tensor::from_vec(&shape, strings),
        Buffer::Stored(rows) => Tensor::from_read_only(output.spec.dtype(), &shape, rows),
    }?)
}
