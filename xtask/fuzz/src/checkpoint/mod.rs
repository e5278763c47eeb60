//! Saves that pass their checksums: manifests, a replay's one file, its metadata and blobs in each
//! format version, and streams' states.
//!
//! An input is a list of edits to a genuine checkpoint, so that nearly every one reaches the code
//! behind the decoding of MessagePack.

mod edit;
mod files;
mod replays;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use stepwell::batch::{Batch, batch};
use stepwell::replay::{Builder, Replay, SavedReplay};
use stepwell::streams::{Checkpoint, Checkpoints, Epochs, Mixer, Stream, Zip, generate};

use self::edit::Edit;
use self::files::Files;
use self::replays::Subject;
use crate::{fixture_path, scratch};

/// An input's first byte. Then come the subject that is saved, the one whose settings restore it,
/// and the edits.
const DIRECTORY: u8 = 0;
/// Then come the subject that is saved, and the edits. It is loaded with its own settings.
const ONE_FILE: u8 = 1;
/// Then comes one LZ4 block.
const BLOCK: u8 = 2;
const ROW_BYTES: usize = 400;

pub(crate) fn seeds() -> Result<Vec<Vec<u8>>> {
    let starts = (0..Subject::COUNT).flat_map(|n| [vec![DIRECTORY, n, n], vec![ONE_FILE, n]]);
    // Zeros are edits that change nothing.
    let edited = starts.map(|start| [start, vec![0; 4 * Edit::LEN]].concat());
    let blocks = [1, 3, 17, 40].map(|period| {
        let row: Vec<u8> = (0..ROW_BYTES).map(|at| (at % period + at / 150) as u8).collect();
        [vec![BLOCK], lz4_flex::block::compress(&row)].concat()
    });
    Ok(edited.chain(blocks).collect())
}

pub(crate) fn run(input: &[u8]) -> bool {
    let parse = |edits: &[u8]| Vec::from_iter(edits.as_chunks().0.iter().map(Edit::new));
    match *input {
        [DIRECTORY, saved, restored, ref edits @ ..] => {
            restore(saved, Subject::new(restored), &parse(edits)).is_ok()
        }
        [ONE_FILE, saved, ref edits @ ..] => load(saved, &parse(edits)).is_ok(),
        [BLOCK, ref block @ ..] => decode_block(block).is_ok(),
        _ => false,
    }
}

fn restore(saved: u8, restored: Subject, edits: &[Edit]) -> Result<()> {
    let folder = scratch();
    genuine(saved).write(folder.path(), edits).unwrap();

    let mut checkpoints = Checkpoints::open(&folder)?;
    let checkpoint = checkpoints.latest()?.expect("one was written");
    let mut stream = pipeline().unwrap();
    let loaded = checkpoint.load_stream("stream", &mut stream);
    (0..4).for_each(|_| _ = stream.next());

    let replay = restored.builder(folder.path()).restore(&checkpoint, "replay")?;
    restored.exercise(&replay);
    checkpoints.begin(1).part("replay", &replay).commit()?.wait()?;
    replay.clear();
    Ok(loaded.and(checkpoint.verify())?)
}

fn load(number: u8, edits: &[Edit]) -> Result<()> {
    let (subject, folder) = (Subject::new(number), scratch());
    let path = folder.path().join("replay.stepwell");
    fs::write(&path, genuine(number).one_file(edits).unwrap()).unwrap();

    let saved = SavedReplay::open(&path)?;
    let inspected = saved.builder_for_reading().and_then(|builder| builder.load(&saved));
    inspected.iter().for_each(|replay| subject.exercise(replay));
    let settings = saved.describe()?.settings;
    let replay = if settings.is_empty() {
        subject.builder(folder.path()).load(&saved)?
    } else if settings.iter().any(|&(name, _)| name == "spill") {
        // An edit may have changed where to.
        replays::spilling(saved.builder()?, folder.path()).load(&saved)?
    } else {
        Replay::load(&path)?
    };
    subject.exercise(&replay);
    replay.save(&path)?;
    Ok(inspected.map(drop)?)
}

/// The checkpoint of the subject with this number: its replay, and a stream.
fn genuine(number: u8) -> &'static Files {
    static ALL: LazyLock<Vec<Files>> = LazyLock::new(|| {
        (0..Subject::COUNT)
            .map(|number| save(Subject::new(number), scratch().path()).unwrap())
            .collect()
    });
    &ALL[usize::from(number) % ALL.len()]
}

fn save(subject: Subject, folder: &Path) -> Result<Files> {
    let (replay, mut stream) = (subject.builder(folder).build()?, pipeline()?);
    let _open = subject.fill(&replay)?;
    stream.next()?;
    let mut checkpoints = Checkpoints::open(folder)?;
    checkpoints.begin(0).part("replay", &replay).stream("stream", &stream).commit()?.wait()?;
    let files = Files::read(folder, 1)?;
    let Some((name, number, entry)) = subject.in_version_1() else { return Ok(files) };
    files.with_replay(Files::read(&fixture_path("replay", name), number)?, entry)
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
        let mut files = Files::read(folder.path(), 1).unwrap();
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
