//! Saving replays of small steps, where the index is a large part of what there is to save.

use anyhow::{Result, ensure};
use stepwell_replay::{Autoreset, Batch, Builder, Capacity, Prioritized, Replay, Tensor, batch};

use super::{Scratch, stall};
use crate::harness::{Bench, time};
use crate::replay::bare::Dice;
use crate::replay::dqn;
use crate::row::Row;

const ENVIRONMENTS: usize = 4096;
const EPISODE: usize = 100;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let mut written = Vec::new();
    if bench.wants_any(&["checkpoint/stall_prioritized", "checkpoint/unchanged"]) {
        written.push(bytes_of_unchanged_save(bench, prioritized)?);
    }
    if bench.wants_any(&["checkpoint/stall_4096_envs", "checkpoint/unchanged"]) {
        written.push(bytes_of_unchanged_save(bench, many_environments)?);
    }
    if let [prioritized, environments] = written[..] {
        let row = Row::value("checkpoint/unchanged", prioritized.max(environments) as f64, "bytes");
        bench.push(
            row.at_most(200_000.0)
                .note(format!("prioritized {prioritized}, 4,096 environments {environments}")),
        );
    }
    Ok(())
}

fn bytes_of_unchanged_save(
    bench: &mut Bench,
    measure_stall: fn(&mut Bench) -> Result<Replay>,
) -> Result<u64> {
    let (replay, mut scratch) = (measure_stall(bench)?, Scratch::new(bench)?);
    scratch.save(&replay)?;
    Ok(scratch.save(&replay)?.bytes_written)
}

fn comes_back(builder: Builder, scratch: &Scratch, steps: usize) -> Result<()> {
    ensure!(scratch.load(builder)?.stats().steps == steps, "the replay did not come back whole");
    Ok(())
}

/// With each add, the actor's thread also samples 256 transitions and changes their priorities.
fn prioritized(bench: &mut Bench) -> Result<Replay> {
    let (builder, capacity) =
        (|| Replay::builder().selector(Prioritized::new(0.6)), 10 * dqn::CAPACITY);
    let (replay, mut writer) = dqn::fill(builder(), capacity)?;
    let (mut time_step, mut dice) = (0, Dice(6));
    let add = || {
        let step = dqn::step(0, time_step);
        let errors: [f32; 256] = std::array::from_fn(|_| (1 + dice.below(1000)) as f32 / 100.0);
        time_step += 1;
        time(|| {
            writer.add(&step).expect("the step fits");
            let batch = replay.sample(256).expect("it is full");
            replay
                .update_priorities(batch.get("step_id").expect("it has ids"), &errors)
                .expect("they fit")
        })
    };
    if bench.wants("checkpoint/stall_prioritized") {
        let check = |scratch: &Scratch| comes_back(builder(), scratch, capacity);
        stall::measure(
            bench,
            "checkpoint/stall_prioritized",
            "with a sample and an update",
            &replay,
            add,
            check,
        )?;
    }
    Ok(replay)
}

/// One environment in a hundred ends its episode.
fn vector_step(time_step: usize) -> Result<Batch> {
    let of_environments =
        || (0..ENVIRONMENTS).map(|environment| (environment + time_step) % EPISODE);
    let observations = |ahead: usize| {
        let values = of_environments().flat_map(|time| [(time + ahead) as f32; 48]);
        Tensor::from_vec(&[ENVIRONMENTS, 48], values.collect())
    };
    Ok(batch! {
        "obs" => observations(0)?, "next/obs" => observations(1)?, "reward" => vec![1.0f32; ENVIRONMENTS],
        "terminated" => Vec::from_iter(of_environments().map(|time| time + 1 == EPISODE)),
    })
}

fn many_environments(bench: &mut Bench) -> Result<Replay> {
    let capacity = 100 * ENVIRONMENTS;
    let replay = Replay::builder().capacity(Capacity::Steps(capacity)).build()?;
    let steps = (0..EPISODE).map(vector_step).collect::<Result<Vec<_>>>()?;
    let (mut writer, mut turns) =
        (replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled), steps.iter().cycle());
    let mut add = || time(|| writer.add(turns.next().expect("it cycles")).expect("the step fits"));
    (0..250).for_each(|_| _ = add());
    if bench.wants("checkpoint/stall_4096_envs") {
        let check = |scratch: &Scratch| comes_back(Replay::builder(), scratch, capacity);
        stall::measure(bench, "checkpoint/stall_4096_envs", "0.1 GB", &replay, add, check)?;
    }
    Ok(replay)
}
