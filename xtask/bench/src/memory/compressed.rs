//! Compressed frames beside the same ones uncompressed: real games', and noisy ones like a camera's.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use stepwell_replay::{Builder, Replay};

use super::resident;
use crate::harness::{Bench, Timing, race};
use crate::peers;
use crate::replay::atari::{self, FRAME, Play};
use crate::replay::bare::Dice;
use crate::row::{Row, duration};

/// What is stored, and how it is sampled.
struct Workload {
    shape: &'static [usize],
    builder: fn() -> Builder,
    batch: usize,
}

const STACKS: Workload = Workload { shape: &atari::SHAPE, builder: atari::builder, batch: 32 };
const COLOUR_WINDOWS: Workload =
    Workload { shape: &[64, 64, 3], builder: || Replay::builder().windows(64), batch: 16 };

/// The rows `name` and `name_sample`, which are means over `games`.
struct Recording {
    name: &'static str,
    source: &'static str,
    games: &'static [&'static str],
    workload: Workload,
    most_bytes: Option<f64>,
    most_over_raw: Option<f64>,
}

const RECORDINGS: [Recording; 3] = [
    Recording {
        name: "memory/atari",
        source: "atari",
        games: &["pong", "breakout", "seaquest", "ms_pacman", "space_invaders"],
        workload: STACKS,
        most_bytes: Some(300.0),
        most_over_raw: Some(1.75),
    },
    Recording {
        name: "memory/atari_other",
        source: "atari",
        games: &["enduro", "riverraid", "qbert", "beam_rider", "road_runner"],
        workload: STACKS,
        most_bytes: Some(500.0),
        most_over_raw: None,
    },
    Recording {
        name: "memory/crafter",
        source: "crafter",
        games: &["crafter"],
        workload: COLOUR_WINDOWS,
        most_bytes: None,
        most_over_raw: None,
    },
];

const UNIT: &str = "bytes per transition";

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    // Kept to the end, so that no measurement can reuse the memory of another unseen.
    let mut kept = Vec::new();
    if bench.wants_any(&["memory/photos", "memory/photos_sample"]) {
        let photos = measure(&STACKS, &photos(2000), bench.scaled(20_000, 100_000))?;
        let note = format!("uncompressed {:.0}; {}", photos.raw.bytes, describe_adds(&[&photos]));
        bench.push(Row::value("memory/photos", photos.compressed.bytes, UNIT).note(note));
        bench.push(Row::ratio("memory/photos_sample", photos.sampling));
        kept.push(photos);
    }
    for recording in &RECORDINGS {
        kept.extend(run_recording(bench, recording)?);
    }
    Ok(())
}

fn run_recording(bench: &mut Bench, recording: &Recording) -> Result<Vec<Measured>> {
    let (name, sample_name) = (recording.name, format!("{}_sample", recording.name));
    let wanted = bench.python().is_some() && bench.wants_any(&[name, &sample_name]);
    let mut games = Vec::new();
    let rows = match wanted.then(|| peers::recorded_frames(bench, recording.source)).flatten() {
        None => return Ok(games),
        Some(Err(error)) => {
            [name, &sample_name].map(|row| Row::failed(row, recording.source, &error))
        }
        Some(Ok(folder)) => {
            let mut sizes = Vec::new();
            for game in recording.games {
                let path = folder.join(format!("{game}.u8"));
                let frames =
                    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                let measured = measure(&recording.workload, &frames, 100_000)?;
                sizes.push(format!("{game} {:.0}", measured.compressed.bytes));
                games.push(measured);
            }
            let bytes = mean(games.iter().map(|game| game.compressed.bytes));
            let note = format!("{}; {}", sizes.join(", "), describe_adds(&Vec::from_iter(&games)));
            let timing = Timing {
                ns: mean(games.iter().map(|game| game.sampling.ns)),
                limit_ns: mean(games.iter().map(|game| game.sampling.limit_ns)),
            };
            [Row::value(name, bytes, UNIT).note(note), Row::ratio(&sample_name, timing)]
        }
    };
    for (row, bound) in rows.into_iter().zip([recording.most_bytes, recording.most_over_raw]) {
        bench.push(bound.into_iter().fold(row, Row::at_most));
    }
    Ok(games)
}

struct Measured {
    compressed: Filling,
    raw: Filling,
    sampling: Timing,
    _compressed_replay: Replay,
}

/// What it took to fill a replay: memory for each step, and the nanoseconds of an add.
struct Filling {
    bytes: f64,
    mean_add: f64,
    /// All but one add in a thousand are quicker.
    slow_add: f64,
    slowest_add: f64,
}

fn measure(workload: &Workload, frames: &[u8], steps: usize) -> Result<Measured> {
    let builder = || (workload.builder)().identity(1);
    let play = || Play::new(frames, workload.shape);
    let (replay, raw_replay) = (builder().compress(["obs"]).build()?, builder().build()?);
    let (compressed, raw) = (fill(&replay, play()?, steps)?, fill(&raw_replay, play()?, steps)?);
    let batch = workload.batch;
    ensure!(replay.sample(batch)? == raw_replay.sample(batch)?, "compression changed a batch");
    let sampling = race(|| replay.sample(batch), || raw_replay.sample(batch));
    Ok(Measured { compressed, raw, sampling, _compressed_replay: replay })
}

fn fill(replay: &Replay, mut play: Play<'_>, steps: usize) -> Result<Filling> {
    // Not zeros, whose pages would become resident only during the measurement.
    let mut adds = vec![f64::NAN; steps];
    let (before, mut writer) = (resident()?, replay.writer());
    for add in &mut adds {
        let start = Instant::now();
        play.add(&mut writer, 1)?;
        *add = start.elapsed().as_nanos() as f64;
    }
    // The heap may have had free pages from earlier rows, so the replay's own count is a floor.
    let bytes = (resident()? - before).max(replay.usage().memory() as f64) / steps as f64;
    adds.sort_unstable_by(f64::total_cmp);
    let (slow_add, slowest_add) = (adds[steps - steps / 1000], adds[steps - 1]);
    Ok(Filling { bytes, mean_add: mean(adds.into_iter()), slow_add, slowest_add })
}

fn describe_adds(games: &[&Measured]) -> String {
    let describe = |side: fn(&Measured) -> &Filling| {
        let fillings = || games.iter().map(|game| side(game));
        format!(
            "{}, one in 1,000 over {}, the slowest {}",
            duration(mean(fillings().map(|filling| filling.mean_add))),
            duration(mean(fillings().map(|filling| filling.slow_add))),
            duration(fillings().map(|filling| filling.slowest_add).fold(0.0, f64::max)),
        )
    };
    let (compressed, raw) = (describe(|game| &game.compressed), describe(|game| &game.raw));
    format!("an add takes {compressed} (uncompressed {raw})")
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}

/// A drifting pattern of light under a few levels of sensor noise.
fn photos(count: usize) -> Vec<u8> {
    let mut dice = Dice(10);
    let pixel = |at: usize| {
        let (time, y, x) = ((at / FRAME) as f32, (at % FRAME / 84) as f32, (at % 84) as f32);
        let light = 120.0 + 50.0 * ((x + time) / 13.0).sin() + 40.0 * (y / 9.0 + time / 50.0).cos();
        light as u8 + dice.below(6) as u8
    };
    (0..count * FRAME).map(pixel).collect()
}
