//! Checkpoints that pass their checksums: manifests, a replay's metadata and blobs, streams' states.
//!
//! An input is a list of edits to a genuine checkpoint, so that nearly every one reaches the code
//! behind the decoding of MessagePack.

mod edit;
mod files;
mod replays;

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use stepwell::batch::{Batch, batch};
use stepwell::replay::{Builder, Replay, SavedReplay};
use stepwell::streams::{Checkpoint, Checkpoints, Epochs, Mixer, Stream, Zip, generate};

use self::edit::Edit;
use self::files::Files;
use self::replays::SETTINGS;
use crate::scratch;

/// The first byte of an input that is one LZ4 block.
const BLOCK: u8 = 255;
const ROW_BYTES: usize = 400;

pub(crate) fn seeds() -> Result<Vec<Vec<u8>>> {
    let unedited = (0..SETTINGS).map(|settings| vec![settings, settings]);
    let edited = (0..SETTINGS).map(|settings| [&[settings; 2][..], &[0; 4 * Edit::LEN]].concat());
    let blocks = [1, 3, 17, 40].map(|period| {
        let row: Vec<u8> = (0..ROW_BYTES).map(|at| (at % period + at / 150) as u8).collect();
        [vec![BLOCK], lz4_flex::block::compress(&row)].concat()
    });
    Ok(unedited.chain(edited).chain(blocks).collect())
}

/// The first two bytes choose the settings of the replay that is saved and of the one restored.
pub(crate) fn run(input: &[u8]) -> bool {
    match input {
        [BLOCK, block @ ..] => decode_block(block).is_ok(),
        [saved, restored, edits @ ..] => {
            restore(saved % SETTINGS, restored % SETTINGS, edits).is_ok()
        }
        _ => false,
    }
}

fn restore(saved: u8, restored: u8, edits: &[u8]) -> Result<()> {
    static GENUINE: LazyLock<Vec<Files>> =
        LazyLock::new(|| (0..SETTINGS).map(|settings| genuine(settings).unwrap()).collect());
    let edits: Vec<Edit> = edits.as_chunks().0.iter().map(Edit::new).collect();
    let folder = scratch();
    GENUINE[usize::from(saved)].write(folder.path(), &edits).unwrap();

    let mut checkpoints = Checkpoints::open(&folder)?;
    let checkpoint = checkpoints.latest()?.expect("one was written");
    let mut stream = pipeline().unwrap();
    let loaded = checkpoint.load_stream("stream", &mut stream);
    (0..4).for_each(|_| _ = stream.next());

    let inspected = inspect(&checkpoint);
    let replay = replays::builder(restored, folder.path()).restore(&checkpoint, "replay")?;
    replays::exercise(&replay);
    checkpoints.begin(1).part("replay", &replay).commit()?.wait()?;
    replay.clear();
    loaded.and(checkpoint.verify())?;
    inspected
}

/// Reads it by its own saved settings, but never spills, since an edit may have changed where to.
fn inspect(checkpoint: &Checkpoint) -> Result<()> {
    let saved = SavedReplay::in_checkpoint(checkpoint, "replay")?;
    let described = saved.describe();
    replays::exercise(&saved.builder_for_reading()?.load(&saved)?);
    Ok(described.map(drop)?)
}

fn genuine(settings: u8) -> Result<Files> {
    let (folder, mut stream) = (scratch(), pipeline()?);
    let replay = replays::builder(settings, folder.path()).build()?;
    let _open = replays::fill(&replay, settings)?;
    stream.next()?;
    let mut checkpoints = Checkpoints::open(&folder)?;
    checkpoints.begin(0).part("replay", &replay).stream("stream", &stream).commit()?.wait()?;
    Files::read(folder.path())
}

/// One of each stage that has a state of its own.
fn pipeline() -> Result<impl Stream<Item = Batch>> {
    let windows = batch! { "x" => [[1u8; 4]; 3], "is_first" => [[false; 4]; 3] };
    let epochs = Epochs::shuffled(windows.clone(), 2, 0)?.boxed();
    let sources =
        [("epochs", 1.0, epochs), ("same", 1.0, generate(move |_| windows.clone()).boxed())];
    Ok(Zip::new([Mixer::new(sources, 0)?])?.consec(2, 2))
}

/// Restores a replay whose one row is `block`, and compares the row with what lz4_flex makes of it.
fn decode_block(block: &[u8]) -> Result<()> {
    fn builder() -> Builder {
        Replay::builder().compress(["x"]).chunk_steps(1)
    }
    static GENUINE: LazyLock<Files> = LazyLock::new(|| {
        let (folder, replay) = (scratch(), builder().build().unwrap());
        replay.writer().add(&batch! { "x" => vec![0u8; ROW_BYTES] }).unwrap();
        let mut checkpoints = Checkpoints::open(&folder).unwrap();
        checkpoints.begin(0).part("replay", &replay).commit().unwrap().wait().unwrap();
        let mut files = Files::read(folder.path()).unwrap();
        // The codec of rows that version 1 stored. The target `frames` has the other.
        files.replace_word("delta", "lz4");
        files
    });
    let (folder, mut files) = (scratch(), GENUINE.clone());
    files.set_blob("1", block);
    files.set_blob("1.sizes", &(block.len() as u64).to_le_bytes());
    files.write(folder.path(), &[]).unwrap();

    let checkpoint = Checkpoint::list(&folder)?.next().expect("one was written")?;
    let row = builder().restore(&checkpoint, "replay")?.sample_timeout(1, Duration::ZERO)?;
    if block.len() != ROW_BYTES {
        let expected = lz4_flex::block::decompress(block, ROW_BYTES).unwrap();
        assert_eq!(row.as_slice::<u8>("x")?, expected);
    }
    Ok(())
}
