//! A directory saved in format version 1, which every later version must open.

use std::fs;
use std::path::{Path, PathBuf};

use stepwell_replay::{
    Batch, Builder, Capacity, Prioritized, Replay, SamplesPerInsert, SavedReplay, Stream, batch,
};
use stepwell_streams::{BoxStream, Checkpoint, Checkpoints, Epochs, Mixer, Zip, generate};

use crate::Result;

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/checkpoint-v1")
}

fn builder() -> Builder {
    let builder =
        Replay::builder().windows(4).capacity(Capacity::Steps(20)).selector(Prioritized::new(1.0));
    let builder = builder
        .rate_limit(SamplesPerInsert::new(1.0, 1000.0))
        .compress(["image"])
        .updatable(["state"]);
    builder.chunk_steps(6).identity(7).resume_writer("actor")
}

fn step(serial: u8, state: f32) -> Batch {
    batch! {
        "image" => vec![serial; 128],
        "serial" => serial,
        "next/serial" => serial + 1,
        "note" => format!("step {serial}").as_str(),
        "state" => vec![state; 20],
        "is_first" => serial.is_multiple_of(10),
    }
}

fn windows(replay: &Replay) -> impl Stream<Item = Batch> {
    replay.sampler(1).ahead(1).consec(2, 2)
}

fn rows() -> Result<BoxStream<Batch>> {
    let epochs = Epochs::shuffled(batch! { "x" => [0u64, 1, 2, 3, 4] }, 2, 1)?.boxed();
    let counter = || generate(|index| batch! { "x" => [100 + index] }).boxed();
    Ok(Mixer::new(
        [("both", 1.0, Zip::new([epochs, counter()])?.boxed()), ("counter", 1.0, counter())],
        2,
    )?
    .boxed())
}

/// Gives all the priority to the window that starts at position `start`.
fn favour(replay: &Replay, start: usize) -> Result {
    let ids = replay.positions().all()?.get("step_id")?.clone();
    for first in 0..replay.len() {
        let window = ids.slice(0, first..first + 4)?.reshape(&[1, 4, 2])?;
        replay.update_priorities(&window, &[if first == start { 1e12 } else { 0.0 }])?;
    }
    Ok(())
}

#[test]
#[ignore = "writes the fixture, and only where there is none: a released one must never change"]
fn write() -> Result {
    if directory().exists() {
        return Ok(());
    }
    let mut checkpoints = Checkpoints::open(directory())?;
    let replay = builder().build()?;
    let mut writer = replay.named_writer("actor")?;
    (0..15).try_for_each(|serial| writer.add(&step(serial, 0.0)))?;
    checkpoints.begin(15).part("replay", &replay).commit()?.wait()?;

    (15..25).try_for_each(|serial| writer.add(&step(serial, 0.0)))?;
    replay.update(
        replay.positions().get(&[3])?.get("step_id")?,
        &batch! { "state" => [[0.5f32; 20]] },
    )?;
    let (mut windows, mut rows) = (windows(&replay), rows()?);
    favour(&replay, 0)?;
    windows.next()?;
    favour(&replay, 10)?;
    (0..5).try_for_each(|_| rows.next().map(drop))?;

    let draft = checkpoints
        .begin(25)
        .part("replay", &replay)
        .stream("windows", &windows)
        .stream("rows", &rows);
    let draft = draft.value("rate", &("adam", 0.001)).bytes("bytes", [0, 255]);
    draft.file("weights.bin", |path| fs::write(path, [1, 0, 2])).commit()?.wait()?;
    drop(checkpoints);
    Ok(fs::remove_file(directory().join("lock"))?)
}

#[test]
fn version_1_opens() -> Result {
    let [newest, older] =
        &Checkpoint::list(directory())?.collect::<stepwell_streams::Result<Vec<_>>>()?[..]
    else {
        panic!("there are two checkpoints");
    };
    assert_eq!((older.step(), builder().restore(older, "replay")?.stats().steps), (15, 15));
    assert_eq!((newest.step(), newest.value("rate")?), (25, ("adam".to_owned(), 0.001)));
    assert_eq!(
        (newest.bytes("bytes")?, fs::read(newest.file("weights.bin")?)?),
        (vec![0, 255], vec![1, 0, 2])
    );

    let replay = builder().restore(newest, "replay")?;
    let expected: Vec<_> =
        (5..25).map(|serial| step(serial, if serial == 8 { 0.5 } else { 0.0 })).collect();
    assert_eq!(replay.positions().all()?.exclude(["step_id"])?, Batch::stack(&expected, 0)?);
    assert_eq!(
        (replay.identity(), replay.len(), replay.stats().inserts, replay.stats().samples),
        (7, 17, 25, 2)
    );

    // The rest of the batch being cut, the batch gathered ahead, and then a draw by the saved priorities.
    let mut windows = windows(&replay);
    newest.load_stream("windows", &mut windows)?;
    for expected in [[7u8, 8], [5, 6], [7, 8], [15, 16]] {
        assert_eq!(windows.next()?.get("serial")?.to_vec::<u8>()?, expected);
    }
    replay.named_writer("actor")?.add(&step(25, 0.0))?;
    assert_eq!(replay.stats().item_inserts, 23);

    // These stages' random numbers are part of the format.
    let mut rows = rows()?;
    newest.load_stream("rows", &mut rows)?;
    let next = rows
        .iter()
        .take(6)
        .map(|batch| Ok(batch?.get("x")?.to_vec()?))
        .collect::<Result<Vec<Vec<u64>>>>()?;
    assert_eq!(next, [&[102][..], &[1, 4, 103], &[3, 0, 104], &[103], &[104], &[105]]);
    Ok(())
}

#[test]
fn version_1_is_described_and_read_without_its_settings() -> Result {
    let newest = Checkpoint::list(directory())?.next().expect("there are two checkpoints")?;
    let saved = SavedReplay::in_checkpoint(&newest, "replay")?;
    let description = saved.describe()?;
    assert_eq!((description.items, description.steps, description.episodes), (17, 20, 3));
    assert!(description.settings.is_empty() && saved.builder().is_err());
    let expected = builder().restore(&newest, "replay")?.positions().all()?;
    assert_eq!(saved.builder_for_reading()?.load(&saved)?.positions().all()?, expected);
    Ok(())
}
