//! Checkpoints of a vector writer in each format version, which every later version must open.
//!
//! Version 0.1.0 wrote `checkpoint-v1-vector` with this file's `write_to`. In `checkpoint-v2` the environments share
//! chunks in one part, and the other has the delta codec.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use stepwell_replay::{
    Autoreset, Batch, Builder, Capacity, Prioritized, Replay, VectorStep, batch,
};
use stepwell_streams::{Checkpoint, Checkpoints};

use crate::Result;

const ENVIRONMENTS: u32 = 8;
const SAVED: u32 = 30;
const PARTS: [&str; 2] = ["raw", "compressed"];

fn directory(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

fn builder(part: &str) -> Builder {
    let builder =
        Replay::builder().capacity(Capacity::StepsPerWriter(12)).selector(Prioritized::new(1.0));
    builder
        .compress((part == "compressed").then_some("obs"))
        .chunk_steps(5)
        .identity(7)
        .resume_writer("actors")
}

fn step(environment: u32, time: u32) -> Batch {
    let frame = |time: u32| Vec::from_iter((0..80).map(|at| u8::from(at == time + environment)));
    batch! { "obs" => frame(time), "time" => time, "terminated" => (time + environment) % 7 == 6, "next/obs" => frame(time + 1) }
}

/// Returns the writer, so that it stays open.
fn add(replay: &Replay, times: Range<u32>) -> Result<impl Sized + use<>> {
    let mut writer =
        replay.named_vector_writer("actors", ENVIRONMENTS as usize, Autoreset::Disabled)?;
    for time in times {
        let steps = Batch::stack(&Vec::from_iter((0..ENVIRONMENTS).map(|at| step(at, time))), 0)?;
        writer
            .add(VectorStep::new(&steps).priorities(&[f64::from(time); ENVIRONMENTS as usize]))?;
    }
    Ok(writer)
}

pub(crate) fn write_to(directory: &Path) -> Result {
    let replays = [builder(PARTS[0]).build()?, builder(PARTS[1]).build()?];
    let _writers = [add(&replays[0], 0..SAVED)?, add(&replays[1], 0..SAVED)?];
    let mut checkpoints = Checkpoints::open(directory)?;
    checkpoints
        .begin(0)
        .part(PARTS[0], &replays[0])
        .part(PARTS[1], &replays[1])
        .commit()?
        .wait()?;
    drop(checkpoints);
    Ok(fs::remove_file(directory.join("lock"))?)
}

#[test]
#[ignore = "writes the fixture, and only where there is none: a released one must never change"]
fn write() -> Result {
    let directory = directory("checkpoint-v2");
    if directory.exists() { Ok(()) } else { write_to(&directory) }
}

fn opens_and_goes_on(name: &str) -> Result {
    let checkpoint = Checkpoint::list(directory(name))?.next().ok_or("no checkpoint")??;
    for part in PARTS {
        for end in [SAVED, SAVED + 9] {
            let (restored, left_alone) =
                (builder(part).restore(&checkpoint, part)?, builder(part).build()?);
            let _writers = [add(&restored, SAVED..end)?, add(&left_alone, 0..end)?];
            let steps = restored.positions().all()?;
            assert_eq!(steps, left_alone.positions().all()?);
            assert_eq!(restored.stats(), left_alone.stats());
            assert_eq!(restored.take_finished_episodes(), left_alone.take_finished_episodes());
            let times = steps.as_slice::<u32>("time")?.iter().map(|&time| f64::from(time));
            assert_eq!(restored.priorities(steps.get("step_id")?)?, Vec::from_iter(times));
        }
        let smaller = builder(part).capacity(Capacity::Steps(16)).restore(&checkpoint, part)?;
        assert_eq!(
            smaller.positions().all()?.as_slice::<u32>("time")?,
            [SAVED - 2, SAVED - 1].repeat(8)
        );
    }
    Ok(())
}

#[test]
fn version_1_opens_and_goes_on() -> Result {
    opens_and_goes_on("checkpoint-v1-vector")
}

#[test]
fn version_2_opens_and_goes_on() -> Result {
    opens_and_goes_on("checkpoint-v2")
}
