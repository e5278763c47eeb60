//! Atari transitions: frames of `u8[84, 84]`, stacked by 4, with 3-step returns.

use anyhow::{Result, ensure};
use stepwell_replay::{Batch, Builder, Replay, StepId, Tensor, Transitions, Writer, batch};

use super::bare::{Dice, Pages};
use crate::harness::{Bench, race};
use crate::row::Row;

pub(crate) const SHAPE: [usize; 2] = [84, 84];
pub(crate) const FRAME: usize = SHAPE[0] * SHAPE[1];
/// The steps of an episode, which has one frame more.
const EPISODE: usize = 999;

pub(crate) fn builder() -> Builder {
    Replay::builder().transitions(Transitions::new().n_step(3, 0.99)).stack(["obs"], 4)
}

/// Episodes that show `frames` in order, and from the start again when those run out.
pub(crate) struct Play<'a> {
    frames: Vec<&'a [u8]>,
    shown: usize,
    step: Batch,
}

impl<'a> Play<'a> {
    pub(crate) fn new(frames: &'a [u8], shape: &[usize]) -> Result<Self> {
        let size = shape.iter().product();
        let frame = || Tensor::from_vec(shape, vec![0u8; size]);
        let step = batch! {
            "obs" => frame()?, "action" => 0i64, "reward" => 1.0f32,
            "terminated" => false, "truncated" => false, "next/obs" => frame()?,
        };
        Ok(Self { frames: frames.chunks_exact(size).collect(), shown: 0, step })
    }

    pub(crate) fn add(&mut self, writer: &mut Writer, steps: usize) -> Result<()> {
        for _ in 0..steps {
            let last = self.shown % (EPISODE + 1) == EPISODE - 1;
            self.step.set_elements("obs", self.frames[self.shown % self.frames.len()])?;
            self.step
                .set_elements("next/obs", self.frames[(self.shown + 1) % self.frames.len()])?;
            self.step.set_scalar("terminated", last)?;
            writer.add(&self.step)?;
            self.shown += 1 + usize::from(last);
        }
        Ok(())
    }

    /// Checks the newest frame of each sampled stack.
    fn check(&self, batch: &Batch) -> Result<()> {
        let stacks = batch.as_slice::<u8>("obs")?.chunks(4 * FRAME);
        for (id, stack) in StepId::from_tensor(batch.get("step_id")?)?.into_iter().zip(stacks) {
            ensure!(
                stack[3 * FRAME..] == *self.frames[(id.index() as usize - 1) % self.frames.len()],
                "a wrong frame"
            );
        }
        Ok(())
    }
}

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants("replay/atari_sample") {
        return Ok(());
    }
    let (stored, frames) = (bench.scaled(50_000, 200_000), Dice(6).bytes(11 * FRAME));
    let (replay, mut play) = (builder().build()?, Play::new(&frames, &SHAPE)?);
    play.add(&mut replay.writer(), stored)?;
    play.check(&replay.sample(32)?)?;

    let (ring, mut output, mut dice) =
        (Pages::used(stored * FRAME), Pages::used(32 * 8 * FRAME), Dice(7));
    let limit = || {
        for stacks in output.chunks_exact_mut(8 * FRAME) {
            let start = dice.below(stored - 7) * FRAME;
            stacks[..4 * FRAME].copy_from_slice(&ring[start..][..4 * FRAME]);
            stacks[4 * FRAME..].copy_from_slice(&ring[start + 3 * FRAME..][..4 * FRAME]);
        }
    };
    bench.push(Row::ratio("replay/atari_sample", race(|| replay.sample(32), limit)).at_most(1.15));
    Ok(())
}
