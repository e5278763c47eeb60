//! A checkpoint of format version 1 with frames in LZ4, which every later version must open.
//!
//! Version 0.1.0 wrote it, from `builder` and the first `SAVED` steps. Its chunks hold LZ4 blocks,
//! blocks mixed with a frame that did not shrink, noise alone, and the frames of an open chunk.

use std::path::{Path, PathBuf};

use stepwell_replay::{Batch, Builder, Replay, batch};
use stepwell_streams::{Checkpoint, Checkpoints};

use crate::{Result, save};

const SAVED: u32 = 33;
const EPISODE: u32 = 12;

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/checkpoint-v1-lz4")
}

fn builder() -> Builder {
    Replay::builder().stack(["obs"], 2).chunk_steps(8).identity(7).resume_writer("actor")
}

/// A spot that moves over stripes, or noise.
fn frame(time: u32) -> Vec<u8> {
    let is_noise = time == 3 || (16..24).contains(&time);
    let noise = |at: u32| ((at + 200 * time + 1000).pow(2).wrapping_mul(0x9E37_79B9) >> 24) as u8;
    let scene = |at: u32| if at / 3 == time { 255 } else { (at / 40 + at % 3) as u8 };
    (0..200).map(|at| if is_noise { noise(at) } else { scene(at) }).collect()
}

fn step(serial: u32) -> Batch {
    let time = serial + serial / EPISODE;
    batch! {
        "obs" => frame(time),
        "action" => serial,
        "terminated" => serial % EPISODE == EPISODE - 1,
        "next/obs" => frame(time + 1),
    }
}

#[test]
fn lz4_frames_open_and_can_be_added_to_and_saved_again() -> Result {
    let checkpoint = Checkpoint::list(directory())?.next().ok_or("no checkpoint")??;
    for compressed in [&["obs"][..], &[]] {
        let builder = || builder().compress(compressed.iter().copied());
        let raw = self::builder().build()?;
        let mut raw_writer = raw.named_writer("actor")?;
        (0..SAVED).try_for_each(|serial| raw_writer.add(&step(serial)))?;
        let restored = builder().restore(&checkpoint, "replay")?;
        assert_eq!(restored.positions().all()?, raw.positions().all()?);

        let mut writer = restored.named_writer("actor")?;
        for step in (SAVED..SAVED + 20).map(step) {
            writer.add(&step)?;
            raw_writer.add(&step)?;
        }
        let folder = tempfile::tempdir()?;
        let again = save(&mut Checkpoints::open(&folder)?, &restored)?;
        assert_eq!(builder().restore(&again, "replay")?.positions().all()?, raw.positions().all()?);
    }
    Ok(())
}
