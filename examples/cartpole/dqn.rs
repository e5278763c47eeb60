//! Double DQN with prioritized replay and 3-step returns on CartPole.
//!
//! ```sh
//! cargo run --release --features candle --example dqn
//! ```
//!
//! It saves a checkpoint every few seconds and on Ctrl-C, and the same command goes on from the
//! last one, after a kill too. To use it as a template, copy this folder.
#![allow(clippy::print_stdout)]

mod environments;
mod network;
mod progress;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use candle_core::Device;
use candle_nn::{AdamW, Optimizer};
use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};
use stepwell::batch::{Batch, Tensor, batch};
use stepwell::replay::{Autoreset, Capacity, Prioritized, Replay, Transitions, VectorWriter};
use stepwell::streams::{Checkpoints, Rng, Stream};

use crate::environments::{ACTIONS, Environments, OBSERVATION};
use crate::network::{Network, of_actions, tensor};
use crate::progress::{History, Progress};

/// One step of each environment goes with one update.
const ENVIRONMENTS: usize = 16;
const BATCH: usize = 128;
const CAPACITY: usize = 200_000;
const WARM_UP: usize = 2_000;
const N_STEP: usize = 3;
const GAMMA: f64 = 0.99;
const LEARNING_RATE: f64 = 5e-4;
/// The environment steps between two copies to the target network.
const TARGET_PERIOD: u64 = 100 * ENVIRONMENTS as u64;
/// The environment steps over which exploration falls and the importance weights grow.
const SCHEDULE: f64 = 100_000.0;
const FIRST_BETA: f64 = 0.4;
/// Keeps the values, which would reach 1 / (1 - γ), in a range that a fresh network learns quickly.
const REWARD_SCALE: f64 = 0.05;
const SAVE_PERIOD: Duration = Duration::from_secs(3);

/// Trains DQN on CartPole until the mean return is 475.
#[derive(Parser)]
struct Args {
    /// Stop after this long, solved or not.
    #[arg(long, default_value_t = 180)]
    seconds: u64,
    /// Seeds the weights, the environments, the actions and the sampling.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for the checkpoints and the learning curve. Delete it to start afresh.
    #[arg(long, default_value = "target/dqn")]
    out: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }

    let mut checkpoints = Checkpoints::open(args.out.join("checkpoints"))?;
    let builder = Replay::builder()
        .transitions(Transitions::new().n_step(N_STEP, GAMMA))
        .selector(Prioritized::new(0.6).beta(FIRST_BETA).epsilon(1e-3))
        .capacity(Capacity::Steps(CAPACITY))
        .seed(args.seed);
    let mut agent = Agent::new(&mut Rng::new(args.seed, 0))?;
    let latest = checkpoints.latest()?;
    let replay = match &latest {
        Some(checkpoint) => builder.restore(checkpoint, "replay")?,
        None => builder.build()?,
    };
    let (mut batches, mut history) = (replay.sampler(BATCH), History::default());
    if let Some(checkpoint) = latest {
        checkpoint.load_stream("batches", &mut batches)?;
        agent.set_weights(checkpoint.value("weights")?)?;
        history = checkpoint.value("history")?;
        println!(
            "Going on from step {}; delete {} to start afresh.",
            history.steps,
            args.out.display()
        );
        println!(
            "Restored: the replay with its priorities, the sampler, both networks and the curve."
        );
        println!("Not restored: Adam's moments, and the open episodes, which count as truncated.");
    }

    let rng = &mut Rng::new(args.seed, 1 + history.steps);
    let mut environments = Environments::new(ENVIRONMENTS, rng);
    // `Environments` reports true final states and makes no call that only resets.
    let mut writer = replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled);
    let mut progress = Progress::new(history, args.seconds)?;
    let mut saved = Instant::now();
    loop {
        let stop = progress.is_over() || interrupted.load(Ordering::Relaxed);
        if stop || saved.elapsed() > SAVE_PERIOD {
            // It is written in the background, while training goes on.
            let draft = checkpoints.begin(progress.history.steps).part("replay", &replay);
            let draft = draft.stream("batches", &batches).value("history", &progress.history);
            draft.value("weights", &agent.weights()?).commit()?;
            saved = Instant::now();
        }
        if stop {
            checkpoints.wait().context("the last checkpoint was not saved")?;
            return progress.finish("DQN on CartPole", &args.out);
        }

        let stage = (progress.history.steps as f64 / SCHEDULE).min(1.0);
        let actions = agent.act(environments.observations(), 1.0 - 0.99 * stage, rng)?;
        let finished = collect(&mut environments, actions, &mut writer, rng)?;
        progress.record(ENVIRONMENTS, &finished);
        if replay.len() >= WARM_UP {
            replay.set_beta(FIRST_BETA + (1.0 - FIRST_BETA) * stage)?;
            let batch = batches.next()?;
            replay.update_priorities(batch.get("step_id")?, &agent.learn(&batch)?)?;
        }
        if progress.history.steps.is_multiple_of(TARGET_PERIOD) {
            agent.update_target()?;
        }
    }
}

/// Takes and stores one step of each environment. Returns the returns of the episodes that ended.
fn collect(
    environments: &mut Environments,
    actions: Vec<u32>,
    writer: &mut VectorWriter,
    rng: &mut Rng,
) -> Result<Vec<f32>> {
    let rows = |floats: &[f32]| Tensor::from_slice(&[ENVIRONMENTS, OBSERVATION], floats);
    let observations = rows(environments.observations())?;
    let outcome = environments.step(&actions, rng);
    writer.add(&batch! {
        "obs" => observations,
        "action" => actions,
        "reward" => outcome.reward,
        "terminated" => outcome.terminated,
        "truncated" => outcome.truncated,
        "next/obs" => rows(outcome.reached.as_flattened())?,
    })?;
    Ok(outcome.finished)
}

struct Agent {
    online: Network,
    target: Network,
    optimizer: AdamW,
}

impl Agent {
    fn new(rng: &mut Rng) -> Result<Self> {
        let (online, target) = (Network::new(ACTIONS, rng)?, Network::new(ACTIONS, rng)?);
        let agent = Self { optimizer: online.adam(LEARNING_RATE)?, online, target };
        agent.update_target()?;
        Ok(agent)
    }

    /// The best action for each observation, or with chance `epsilon` a random one.
    fn act(&self, observations: &[f32], epsilon: f64, rng: &mut Rng) -> Result<Vec<u32>> {
        let mut actions = self.online.forward(&tensor(observations)?)?.argmax(1)?.to_vec1()?;
        for action in &mut actions {
            if rng.f64() < epsilon {
                *action = rng.below(ACTIONS as u64) as u32;
            }
        }
        Ok(actions)
    }

    /// One update. Returns each transition's absolute error, its new priority.
    fn learn(&mut self, batch: &Batch) -> Result<Vec<f32>> {
        let batch = batch.to_candle(&Device::Cpu)?;
        // The replay has looked ahead: `reward` is the n-step sum, `next/obs` the state after it,
        // and `discount` is γ to the number of steps, or 0 after termination.
        let next_action = self.online.forward(&batch["next/obs"])?.argmax(1)?;
        let next_value = of_actions(&self.target.forward(&batch["next/obs"])?, &next_action)?;
        let target =
            (&batch["reward"] * REWARD_SCALE)? + (&batch["discount"] * next_value.detach())?;

        let value = of_actions(&self.online.forward(&batch["obs"])?, &batch["action"])?;
        let error = (value - target?)?;
        self.optimizer.backward_step(&(error.sqr()? * &batch["weight"])?.mean_all()?)?;
        Ok(error.abs()?.to_vec1()?)
    }

    fn update_target(&self) -> Result<()> {
        let mut pairs = self.target.parameters.iter().zip(&self.online.parameters);
        Ok(pairs.try_for_each(|(target, online)| target.set(online))?)
    }

    fn parameters(&self) -> impl Iterator<Item = &candle_core::Var> {
        self.online.parameters.iter().chain(&self.target.parameters)
    }

    fn weights(&self) -> Result<Vec<Vec<f32>>> {
        self.parameters().map(|parameter| Ok(parameter.flatten_all()?.to_vec1()?)).collect()
    }

    fn set_weights(&self, weights: Vec<Vec<f32>>) -> Result<()> {
        let fits = weights.iter().map(Vec::len).eq(self.parameters().map(|p| p.elem_count()));
        ensure!(fits, "the checkpoint is of a network of another size");
        for (parameter, values) in self.parameters().zip(weights) {
            parameter.set(&tensor(&values)?.reshape(parameter.shape())?)?;
        }
        Ok(())
    }
}
