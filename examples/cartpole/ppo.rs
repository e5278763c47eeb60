//! PPO (Schulman et al., 2017) on many CartPoles.
//!
//! ```sh
//! cargo run --release --features candle --example ppo
//! ```
//!
//! Each rollout is written in place into one `[T, N, ...]` batch. `bootstrap` gives truncated
//! episodes the value of their true final state, and `gae_and_returns` makes the targets.
//! To use it as a template, copy this folder.
#![allow(clippy::print_stdout)]

mod environments;
mod network;
mod progress;

use std::path::PathBuf;

use anyhow::{Context, Result};
use candle_core::Device;
use candle_nn::ops::log_softmax;
use candle_nn::{AdamW, Optimizer};
use clap::Parser;
use ndarray::{Array2, Axis, Ix2, s};
use stepwell::batch::{Batch, DType, Spec};
use stepwell::returns::{Autoreset, FinalValue, Steps, bootstrap, gae_and_returns};
use stepwell::streams::Rng;

use crate::environments::{ACTIONS, Environments, OBSERVATION};
use crate::network::{Network, of_actions, tensor};
use crate::progress::{History, Progress};

const ENVIRONMENTS: usize = 32;
const ROLLOUT: usize = 64;
const EPOCHS: usize = 4;
const MINIBATCH: usize = 256;
const GAMMA: f64 = 0.99;
const LAMBDA: f64 = 0.95;
const CLIP: f32 = 0.2;
const LEARNING_RATE: f64 = 1e-3;
/// Keeps the values, which would reach 1 / (1 - γ), in a range that a fresh network learns quickly.
const REWARD_SCALE: f32 = 0.05;

/// Trains PPO on CartPole until the mean return is 475.
#[derive(Parser)]
struct Args {
    /// Stop after this long, solved or not.
    #[arg(long, default_value_t = 120)]
    seconds: u64,
    /// Seeds the weights, the environments and the actions.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The folder for the learning curve.
    #[arg(long, default_value = "target/ppo")]
    out: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    std::fs::create_dir_all(&args.out).with_context(|| format!("cannot create {:?}", args.out))?;
    let rng = &mut Rng::new(args.seed, 0);
    let mut environments = Environments::new(ENVIRONMENTS, rng);
    let mut agent = Agent::new(rng)?;
    let mut rollout = Spec::builder()
        .leaf("obs", DType::F32, &[OBSERVATION])
        .leaf("action", DType::U32, &[])
        .leaf("log_prob", DType::F32, &[])
        .leaf("reward", DType::F32, &[])
        .leaf("terminated", DType::Bool, &[])
        .leaf("truncated", DType::Bool, &[])
        .leaf("advantage", DType::F32, &[])
        .leaf("return", DType::F32, &[])
        .build()?
        .zeros(&[ROLLOUT, ENVIRONMENTS])?;

    let mut progress = Progress::new(History::default(), args.seconds)?;
    while !progress.is_over() {
        collect(&agent, &mut environments, &mut rollout, &mut progress, rng)?;
        let steps = rollout.reshape_leading(2, &[ROLLOUT * ENVIRONMENTS])?;
        let mut order: Vec<usize> = (0..ROLLOUT * ENVIRONMENTS).collect();
        for _ in 0..EPOCHS {
            rng.shuffle(&mut order);
            for rows in order.chunks(MINIBATCH) {
                agent.learn(&steps.gather(rows)?)?;
            }
        }
    }
    progress.finish("PPO on CartPole", &args.out)
}

/// Overwrites `rollout` with new steps and their targets.
fn collect(
    agent: &Agent,
    environments: &mut Environments,
    rollout: &mut Batch,
    progress: &mut Progress,
    rng: &mut Rng,
) -> Result<()> {
    let mut final_values = Vec::new();
    for step in 0..ROLLOUT {
        let (actions, log_probs) = agent.act(environments.observations(), rng)?;
        rollout.set_row("obs", step, environments.observations())?;
        rollout.set_row("action", step, &actions)?;
        rollout.set_row("log_prob", step, &log_probs)?;

        let mut outcome = environments.step(&actions, rng);
        outcome.reward.iter_mut().for_each(|reward| *reward *= REWARD_SCALE);
        rollout.set_row("reward", step, &outcome.reward)?;
        rollout.set_row("terminated", step, &outcome.terminated)?;
        rollout.set_row("truncated", step, &outcome.truncated)?;
        for env in (0..ENVIRONMENTS).filter(|&env| outcome.truncated[env]) {
            let value = agent.values(&outcome.reached[env])?[0];
            final_values.push(FinalValue { step, env, value });
        }
        progress.record(ENVIRONMENTS, &outcome.finished);
    }

    let mut values = agent.values(rollout.as_slice("obs")?)?;
    values.extend(agent.values(environments.observations())?);
    let values = Array2::from_shape_vec((ROLLOUT + 1, ENVIRONMENTS), values)?;
    let reward = rollout.view::<f32, Ix2>("reward")?;
    let (terminated, truncated) = (rollout.view("terminated")?, rollout.view("truncated")?);
    // In this mode every row is a transition. Under `NextStep`, weigh the loss by `boot.mask`.
    let mode = Autoreset::SameStep { final_values: &final_values };
    let boot = bootstrap(&values, terminated, truncated, mode)?;
    let steps = Steps::new(reward, &boot.next_value, terminated, truncated, Axis(0))?;
    let (advantage, returns) = gae_and_returns(&steps, values.slice(s![..-1, ..]), GAMMA, LAMBDA)?;

    let mean = advantage.sum() / advantage.len() as f32;
    let normalized = (&advantage - mean) / (advantage.std(0.0) + 1e-8);
    rollout.view_mut::<f32, Ix2>("advantage")?.assign(&normalized);
    rollout.view_mut::<f32, Ix2>("return")?.assign(&returns);
    Ok(())
}

struct Agent {
    actor: Network,
    critic: Network,
    optimizers: [AdamW; 2],
}

impl Agent {
    fn new(rng: &mut Rng) -> Result<Self> {
        let (actor, critic) = (Network::new(ACTIONS, rng)?, Network::new(1, rng)?);
        let optimizers = [actor.adam(LEARNING_RATE)?, critic.adam(LEARNING_RATE)?];
        Ok(Self { actor, critic, optimizers })
    }

    /// An action drawn for each observation, and its log-probability.
    fn act(&self, observations: &[f32], rng: &mut Rng) -> Result<(Vec<u32>, Vec<f32>)> {
        let log_probs =
            log_softmax(&self.actor.forward(&tensor(observations)?)?, 1)?.to_vec2::<f32>()?;
        let draw = |log_probs: &Vec<f32>| {
            let mut left = rng.f64() as f32;
            let found = log_probs.iter().position(|log_prob| {
                left -= log_prob.exp();
                left < 0.0
            });
            let action = found.unwrap_or(ACTIONS - 1);
            (action as u32, log_probs[action])
        };
        Ok(log_probs.iter().map(draw).unzip())
    }

    fn values(&self, observations: &[f32]) -> Result<Vec<f32>> {
        Ok(self.critic.forward(&tensor(observations)?)?.flatten_all()?.to_vec1()?)
    }

    fn learn(&mut self, steps: &Batch) -> Result<()> {
        let steps = steps.to_candle(&Device::Cpu)?;
        let (observations, advantage) = (&steps["obs"], &steps["advantage"]);

        let log_probs = log_softmax(&self.actor.forward(observations)?, 1)?;
        let ratio = (of_actions(&log_probs, &steps["action"])? - &steps["log_prob"])?.exp()?;
        let clipped = (ratio.clamp(1.0 - CLIP, 1.0 + CLIP)? * advantage)?;
        let objective = (ratio * advantage)?.minimum(&clipped)?.mean_all()?;
        self.optimizers[0].backward_step(&objective.neg()?)?;

        let error = (self.critic.forward(observations)?.squeeze(1)? - &steps["return"])?;
        Ok(self.optimizers[1].backward_step(&error.sqr()?.mean_all()?)?)
    }
}
