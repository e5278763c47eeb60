//! Saving, and going on with the restored replay.

use stepwell_replay::{Builder, Replay, Stream};
use stepwell_streams::{Checkpoint, Checkpoints};

use super::setup::builder;
use super::{NAMES, World, assert_same};
use crate::Outcome;
use crate::model::cases::{Settings, WRITERS};

impl World {
    pub(super) fn save(&mut self) -> Outcome<Checkpoint> {
        if self.checkpoints.is_none() {
            self.checkpoints = Some(Checkpoints::open(self.directory.path().join("saves"))?);
        }
        let (step, checkpoints) = (self.number(), self.checkpoints.as_mut().unwrap());
        checkpoints.begin(step.into()).part("replay", &self.replay).commit()?.wait()?;
        Ok(checkpoints.latest()?.expect("one was saved"))
    }

    pub(super) fn restore(&mut self, settings: Settings, resume: bool, unchanged: bool) -> Outcome {
        let checkpoint = self.save()?;
        let (builder, spy) = builder(&settings, self.directory.path());
        let builder = NAMES.into_iter().filter(|_| resume).fold(builder, Builder::resume_writer);
        let saved = std::mem::replace(&mut self.replay, builder.restore(&checkpoint, "replay")?);
        self.spy = spy;
        if resume && unchanged && !saved.is_empty() {
            let draw = |replay: &Replay| replay.sampler(8).seed(5).for_evaluation().next();
            assert_same(&draw(&self.replay)?, &draw(&saved)?);
        }
        let mut closed: Vec<usize> = Vec::new();
        if resume {
            for (open, name) in self.writers.iter_mut().zip(NAMES) {
                if let Some((writer, _)) = open {
                    *writer = self.replay.named_writer(name)?;
                }
            }
            if let Some((_, first)) = self.vector.take() {
                self.vector = Some((self.vector_writer()?, first));
            }
        } else {
            closed.extend((0..=WRITERS).flat_map(|writer| self.close(writer)));
            closed.sort_unstable();
        }
        self.naive.restore(settings, &closed);
        Ok(())
    }
}
