//! Tiny transitions: `f32[4]`, an action, a reward and two flags, in episodes as short as those of
//! CartPole under random play.

use std::hint::black_box;

use anyhow::{Result, ensure};
use stepwell_replay::{Autoreset, Batch, Builder, Capacity, Prioritized, Replay, Writer, batch};

use super::bare::{Dice, Pages, Rings};
use crate::harness::{Bench, race, solo};
use crate::row::Row;

pub(crate) const CAPACITY: usize = 1_000_000;
const EPISODE: usize = 25;
const SIZES: [usize; 5] = [16, 8, 4, 1, 1];
const ROW_BYTES: usize = 30;

/// Step `time` of an environment. Its observations count up, and start again after each episode.
pub(crate) fn step(environment: usize, time: usize) -> Batch {
    let time = (time + environment) % EPISODE;
    let obs = |time: usize| [time as f32, environment as f32, 0.5, -1.0];
    batch! {
        "obs" => obs(time), "action" => (time % 3) as i64, "reward" => time as f32,
        "terminated" => time + 1 == EPISODE, "truncated" => false, "next/obs" => obs(time + 1),
    }
}

fn check(batch: &Batch) -> Result<()> {
    let (obs, next) = (batch.as_slice::<f32>("obs")?, batch.as_slice::<f32>("next/obs")?);
    for (row, &reward) in batch.as_slice::<f32>("reward")?.iter().enumerate() {
        ensure!((obs[4 * row], next[4 * row]) == (reward, reward + 1.0), "a wrong transition");
    }
    Ok(())
}

/// A replay that has had twice its `capacity` in steps, from one writer that is between episodes.
pub(crate) fn fill(builder: Builder, capacity: usize) -> Result<(Replay, Writer)> {
    let replay = builder.capacity(Capacity::Steps(capacity)).build()?;
    let steps = Batch::stack(&(0..1000).map(|time| step(0, time)).collect::<Vec<_>>(), 0)?;
    let mut writer = replay.writer();
    (0..2 * capacity / 1000).try_for_each(|_| writer.add_many(&steps))?;
    check(&replay.sample(256)?)?;
    Ok((replay, writer))
}

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants("replay/dqn_add") {
        let (replay, mut writer) = fill(Replay::builder(), CAPACITY)?;
        let steps: Vec<_> = (0..EPISODE).map(|time| step(0, time)).collect();
        let ns = solo(|| steps.iter().for_each(|step| writer.add(step).expect("the step fits")));
        check(&replay.sample(256)?)?;
        bench.push(Row::time("replay/dqn_add", ns / EPISODE as f64).times_peer(500.0));
    }
    if bench.wants("replay/dqn_add_1024") {
        add_1024(bench)?;
    }
    for (name, capacity) in
        [("replay/dqn_sample", CAPACITY), ("replay/dqn_sample_10x", 10 * CAPACITY)]
    {
        if bench.wants(name) {
            let (replay, _writer) = fill(Replay::builder(), capacity)?;
            let (rows, mut dice, mut output) =
                (Pages::used(capacity * ROW_BYTES), Dice(4), Output::new());
            let timing =
                race(|| replay.sample(256), || output.gather(rows.as_chunks().0, &mut dice));
            bench.push(Row::ratio(name, timing).at_most(1.25));
        }
    }
    if bench.wants("replay/dqn_prioritized") {
        let (replay, _writer) =
            fill(Replay::builder().selector(Prioritized::new(0.6).beta(0.4)), CAPACITY)?;
        let mut dice = Dice(5);
        let ns = solo(|| -> Result<usize> {
            let errors: [f32; 256] = std::array::from_fn(|_| (1 + dice.below(1000)) as f32 / 100.0);
            Ok(replay.update_priorities(replay.sample(256)?.get("step_id")?, &errors)?)
        });
        let stats = replay.stats();
        ensure!(stats.updates > 0 && stats.dropped_updates == 0, "the priorities were not applied");
        bench.push(Row::time("replay/dqn_prioritized", ns).times_peer(6.0));
    }
    Ok(())
}

struct Output {
    obs: [[[u8; 16]; 256]; 2],
    action: [[u8; 8]; 256],
    reward: [[u8; 4]; 256],
    flags: [[u8; 256]; 2],
}

impl Output {
    fn new() -> Box<Self> {
        Box::new(Self {
            obs: [[[0; 16]; 256]; 2],
            action: [[0; 8]; 256],
            reward: [[0; 4]; 256],
            flags: [[0; 256]; 2],
        })
    }

    /// From packed rows. A step's next observation is in its own, and its observation in the one before.
    fn gather(&mut self, rows: &[[u8; ROW_BYTES]], dice: &mut Dice) {
        fn field<const N: usize>(row: &[u8; ROW_BYTES], offset: usize) -> [u8; N] {
            *row[offset..].first_chunk().expect("it is in the row")
        }
        for place in 0..256 {
            let at = dice.below(rows.len() - 1);
            let (before, row) = (&rows[at], &rows[at + 1]);
            (self.obs[0][place], self.obs[1][place]) = (field(before, 0), field(row, 0));
            (self.action[place], self.reward[place]) = (field(row, 16), field(row, 24));
            (self.flags[0][place], self.flags[1][place]) = (row[28], row[29]);
        }
        black_box(self);
    }
}

fn add_1024(bench: &mut Bench) -> Result<()> {
    const ENVIRONMENTS: usize = 1024;
    const RING: usize = CAPACITY / ENVIRONMENTS;
    let stacked =
        |time| Batch::stack(&(0..ENVIRONMENTS).map(|at| step(at, time)).collect::<Vec<_>>(), 0);
    let steps = (0..EPISODE).map(stacked).collect::<Result<Vec<_>, _>>()?;
    let replay = Replay::builder().capacity(Capacity::Steps(CAPACITY)).build()?;
    let (mut writer, mut turns) =
        (replay.vector_writer(ENVIRONMENTS, Autoreset::Disabled), steps.iter().cycle());
    let mut ours = || writer.add(turns.next().expect("it cycles")).expect("the step fits");
    (0..3 * RING).for_each(|_| ours());

    let mut rings = Rings::new(SIZES.map(|size| size * ENVIRONMENTS), RING, Pages::used);
    let mut rows = (0..RING).cycle();
    let keys = ["next/obs", "action", "reward", "terminated", "truncated"];
    let columns = |step| {
        keys.map(|key| Batch::get(step, key).ok().and_then(|t| t.as_bytes()).expect("it is there"))
    };
    let mut turns = steps.iter().map(columns).collect::<Vec<_>>().into_iter().cycle();
    let limit = || {
        let (step, row) = turns.next().zip(rows.next()).expect("they cycle");
        for ((ring, size), values) in rings.columns.iter_mut().zip(step) {
            ring[row * *size..][..*size].copy_from_slice(values);
        }
    };
    let timing = race(ours, limit);
    check(&replay.sample(256)?)?;
    bench.push(Row::ratio("replay/dqn_add_1024", timing).at_most(2.0));
    Ok(())
}
