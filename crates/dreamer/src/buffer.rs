//! A replay whose batches and updates are DreamerV3's.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use stepwell_batch::{Batch, DType, Tensor, TensorSpec};
use stepwell_replay::{Builder, Replay, Role, StepId};

use crate::chunk::{self, STEP_ID, STEP_ID_LEN};
use crate::ledger::Ledger;
use crate::{Directory, Result};

/// A replay that behaves as DreamerV3's: any key can be updated, and steps are named by a `stepid`
/// that is the same in batches and in files, across saves and loads.
///
/// ```
/// use stepwell_dreamer::Buffer;
/// use stepwell_dreamer::stepwell_replay::{Capacity, Replay, batch};
///
/// let buffer = Buffer::new(Replay::builder().windows(3).capacity(Capacity::Items(100)), 1024)?;
/// buffer.replay().writer().add_many(&batch! { "deter" => [0u8; 3], "is_first" => [false; 3] })?;
///
/// let batch = buffer.annotate(buffer.replay().sample(1)?)?;
/// assert_eq!(batch.as_slice::<bool>("is_first")?, [true, false, false]);
/// buffer.update(&batch.get("stepid")?.slice(1, 1..)?, &batch! { "deter" => [[7u8, 8]] })?;
/// assert_eq!(buffer.replay().sample(1)?.as_slice::<u8>("deter")?, [0, 7, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Buffer(Arc<Ledger>);

impl Buffer {
    /// Builds a replay of `builder`'s windows, capacity and selector, with chunks of `chunk_steps`.
    /// No key has a role in it, and none shares its storage with another.
    pub fn new(builder: Builder, chunk_steps: usize) -> Result<Self> {
        let roles = [Role::IsFirst, Role::IsLast, Role::Terminated, Role::Truncated, Role::Reward];
        let builder = roles.into_iter().fold(builder, Builder::without_role);
        let builder = builder.key(Role::StepId, STEP_ID).share_observations(false).all_updatable();
        let replay = builder.history(chunk_steps.saturating_sub(1)).build()?;
        Ok(Self(Arc::new(Ledger::new(&replay, chunk_steps, true))))
    }

    /// The replay, to add to and to sample from.
    pub fn replay(&self) -> &Replay {
        &self.0.replay
    }

    /// A directory to save to or load from. All of a buffer's share what has been saved and loaded.
    pub fn directory(&self, path: impl AsRef<Path>) -> Directory {
        Directory { path: path.as_ref().to_owned(), ledger: self.0.clone() }
    }

    /// How many chunks hold steps that are still needed.
    pub fn chunks(&self) -> usize {
        let entries = self.0.entries.lock();
        let writers = self.replay().positions().writers().into_iter();
        writers.map(|(writer, held)| self.0.pieces(&entries, writer, held).len()).sum()
    }

    /// Makes a batch of the replay's windows DreamerV3's. Its `stepid` becomes `u8[B, T, 20]`,
    /// `is_first` is set on each window's first step, and `is_last` before each `is_first`.
    pub fn annotate(&self, mut batch: Batch) -> Result<Batch> {
        batch.insert(STEP_ID, self.stepids(batch.get(STEP_ID)?)?)?;
        let Some(leading) = batch.get(STEP_ID)?.shape().get(..2).map(<[usize]>::to_vec) else {
            return Ok(batch);
        };
        let flags = |batch: &Batch, key| match batch.get(key) {
            Ok(flags) if flags.size() > 0 && flags.size() == leading[0] * leading[1] => {
                flags.cast(DType::Bool).map(|bools| Some((bools, flags.dtype())))
            }
            _ => Ok(None),
        };
        let Some((mut first, dtype)) = flags(&batch, "is_first")? else { return Ok(batch) };
        first.as_slice_mut()?.iter_mut().step_by(leading[1]).for_each(|flag| *flag = true);
        if let Some((mut last, dtype)) = flags(&batch, "is_last")? {
            let firsts = first.as_slice::<bool>()?.chunks(leading[1]);
            for (last, first) in last.as_slice_mut::<bool>()?.chunks_mut(leading[1]).zip(firsts) {
                last.iter_mut().zip(&first[1..]).for_each(|(last, first)| *last |= first);
            }
            batch.insert("is_last", last.cast(dtype)?)?;
        }
        batch.insert("is_first", first.cast(dtype)?)?;
        Ok(batch)
    }

    /// DreamerV3's `stepid`, `u8[..., 20]`, for each of the replay's step ids, `u64[..., 2]`.
    pub fn stepids(&self, ids: &Tensor) -> Result<Tensor> {
        let (steps, entries) = (StepId::from_tensor(ids)?, self.0.entries.lock());
        let (mut bytes, mut last) = (Vec::with_capacity(steps.len() * STEP_ID_LEN), None);
        for id in steps {
            let (writer, index) = (id.writer(), id.index() as i64);
            last.take_if(|(own, (_, rows)): &mut (u64, (_, std::ops::Range<i64>))| {
                *own != writer || !rows.contains(&index)
            });
            let (_, (uuid, rows)) =
                last.get_or_insert_with(|| (writer, self.0.chunk(&entries, writer, id.index())));
            bytes.extend(chunk::stepid(*uuid, (index - rows.start) as u32));
        }
        Ok(Tensor::from_vec(&[&ids.shape()[..ids.rank() - 1], &[STEP_ID_LEN]].concat(), bytes)?)
    }

    /// Overwrites, for each row of `stepids`, `u8[B, T, 20]`, the steps from its first on. `values`
    /// has stored keys as `[B, T, ...]`. A row whose first chunk is gone is skipped.
    pub fn update(&self, stepids: &Tensor, values: &Batch) -> Result<()> {
        let rows = rows(stepids)?;
        let (entries, time) = (self.0.entries.lock(), rows[1]);
        let held: HashMap<_, _> = self.replay().positions().writers().into_iter().collect();
        let (stepids, mut ids) = (stepids.to_contiguous()?, vec![0; rows[0] * time * 2]);
        let firsts = stepids.as_slice::<u8>()?.as_chunks().0.iter().step_by(time.max(1));
        for (stepid, ids) in firsts.zip(ids.chunks_mut(time.max(1) * 2)) {
            let (uuid, row) = chunk::parse_stepid(stepid);
            let is_held = |(writer, first): &(u64, i64)| {
                held.get(writer).is_some_and(|held| (*first).max(0) as u64 >= held.start)
            };
            let Some((writer, first)) = self.0.place(&entries, uuid).filter(is_held) else {
                continue;
            };
            for (id, index) in ids.as_chunks_mut().0.iter_mut().zip(first + i64::from(row)..) {
                *id = self.0.id(writer, index as u64);
            }
        }
        drop(entries);
        self.replay().update(&Tensor::from_vec(&[rows[0], time, 2], ids)?, values)?;
        Ok(())
    }

    /// Sets a priority for each of `stepids`, `u8[B, T, 20]`, in a replay with
    /// [step priorities](Builder::step_priorities). Steps that are gone are skipped.
    pub fn update_priorities(&self, stepids: &Tensor, priorities: &[f64]) -> Result<()> {
        let ([batch, time], entries) = (rows(stepids)?, self.0.entries.lock());
        let id = |stepid| {
            let (uuid, row) = chunk::parse_stepid(stepid);
            let place = self.0.place(&entries, uuid);
            place.map_or([0; 2], |(writer, first)| {
                self.0.id(writer, (first + i64::from(row)) as u64)
            })
        };
        let stepids = stepids.to_contiguous()?;
        let ids = stepids.as_slice::<u8>()?.as_chunks().0.iter().flat_map(id).collect();
        drop(entries);
        self.replay().update_priorities(&Tensor::from_vec(&[batch, time, 2], ids)?, priorities)?;
        Ok(())
    }
}

/// `B` and `T`.
fn rows(stepids: &Tensor) -> Result<[usize; 2]> {
    let [batch, time] = [0, 1].map(|axis| stepids.shape().get(axis).copied().unwrap_or(1));
    let expected = TensorSpec::new(DType::U8, &[batch, time, STEP_ID_LEN])?;
    expected.check(stepids).map_err(|error| error.at(STEP_ID))?;
    Ok([batch, time])
}
