//! Learns how many bytes a flip can be expected to save, from the flips tried so far.
//!
//! Each credited flip is one step in a replay. A stream samples them, and the model is a Poisson
//! regression, `saving = exp(weights · features)`, with weights of its own for each action.

use anyhow::Result;
use stepwell::batch::ndarray::{ArrayView1, Ix2, Ix3};
use stepwell::batch::{Batch, batch};
use stepwell::replay::{Capacity, Replay, Sampler, Writer};
use stepwell::streams::checkpoint::Draft;
use stepwell::streams::{Checkpoint, Stream};

use super::flips::{Candidate, FEATURES};
use crate::recipe::Action;

type Weights = [[f32; FEATURES]; Action::ALL.len()];

/// The weights before any flip is tried, in the order of [`Action::ALL`] and of the features.
const FIRST_WEIGHTS: Weights = [
    [2.0, -1.0, -2.0, 0.3, 0.8, 0.0, 0.0, 0.0, 0.0, 0.0],
    [1.5, -1.0, -2.0, 0.3, 0.8, 0.0, 0.0, 0.0, 0.0, 0.0],
    [1.5, -2.0, -2.0, 0.7, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    [0.5, -2.0, -2.0, 0.3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
];
const REPLAY_STEPS: usize = 100_000;
const BATCH_STEPS: usize = 64;
const UPDATES_PER_ROUND: usize = 300;
const LEARNING_RATE: f32 = 0.01;
/// How strongly the weights are drawn back to the first ones.
const PULL_TO_FIRST: f32 = 0.1;
/// One lucky flip should not set the order of the rest.
const LARGEST_SAVING: f32 = 300.0;

pub(super) struct Learner {
    weights: Weights,
    batches: Sampler,
    writer: Writer,
    replay: Replay,
}

impl Learner {
    pub(super) fn new(saved: Option<&Checkpoint>) -> Result<Self> {
        let builder = Replay::builder().windows(1).capacity(Capacity::Steps(REPLAY_STEPS)).seed(0);
        let replay = match saved {
            Some(saved) => builder.restore(saved, "replay")?,
            None => builder.build()?,
        };
        let (batches, writer) = (replay.sampler(BATCH_STEPS), replay.writer());
        let mut learner = Self { weights: FIRST_WEIGHTS, batches, writer, replay };
        if let Some(saved) = saved {
            saved.load_stream("batches", &mut learner.batches)?;
            learner.weights = saved.value("weights")?;
        }
        Ok(learner)
    }

    pub(super) fn save<'a>(&self, draft: Draft<'a>) -> Draft<'a> {
        let draft = draft.value("weights", &self.weights).stream("batches", &self.batches);
        draft.part("replay", &self.replay)
    }

    pub(super) fn expected_saving(&self, candidate: &Candidate) -> f32 {
        predict(&self.weights[candidate.flip.action as usize], (&candidate.features).into())
    }

    /// Stores a flip that was credited with `saved` bytes.
    pub(super) fn add(&mut self, candidate: &Candidate, saved: i64) -> Result<()> {
        // A flip that loses is dropped, so how much it lost does not count.
        Ok(self.writer.add(&batch! {
            "features" => candidate.features.to_vec(),
            "action" => candidate.flip.action as u8,
            "reward" => (saved as f32).clamp(0.0, LARGEST_SAVING),
        })?)
    }

    pub(super) fn train(&mut self) -> Result<()> {
        if !self.replay.is_empty() {
            for _ in 0..UPDATES_PER_ROUND {
                let batch = self.batches.next()?;
                self.update(&batch)?;
            }
        }
        Ok(())
    }

    /// One step of gradient descent.
    fn update(&mut self, batch: &Batch) -> Result<()> {
        let features = batch.view::<f32, Ix3>("features")?;
        let (actions, rewards) =
            (batch.view::<u8, Ix2>("action")?, batch.view::<f32, Ix2>("reward")?);
        let mut gradients = [[0.0; FEATURES]; Action::ALL.len()];
        for ((features, &action), reward) in features.rows().into_iter().zip(actions).zip(rewards) {
            let error = reward - predict(&self.weights[usize::from(action)], features);
            for (gradient, feature) in gradients[usize::from(action)].iter_mut().zip(features) {
                *gradient += error * feature / BATCH_STEPS as f32;
            }
        }
        let targets = gradients.as_flattened().iter().zip(FIRST_WEIGHTS.as_flattened());
        for (weight, (gradient, first)) in self.weights.as_flattened_mut().iter_mut().zip(targets) {
            *weight += LEARNING_RATE * (gradient + PULL_TO_FIRST * (first - *weight));
        }
        Ok(())
    }
}

fn predict(weights: &[f32; FEATURES], features: ArrayView1<'_, f32>) -> f32 {
    features.dot(&ArrayView1::from(weights)).exp().min(LARGEST_SAVING)
}
