//! Replays and their streams, saved and restored.

mod calls;
mod fixture;
mod fixture_lz4;
mod fixture_vector;
mod kill;
#[cfg(target_os = "linux")]
mod memory;
mod persistence;
mod training;

use std::path::Path;
use std::process::Command;

use stepwell_replay::{Builder, Replay};
use stepwell_streams::{Checkpoint, Checkpoints};

type Result<T = ()> = std::result::Result<T, stepwell_replay::BoxError>;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
enum Store {
    Raw,
    Compressed,
    Spilled,
}

const STORES: [Store; 3] = [Store::Raw, Store::Compressed, Store::Spilled];

impl Store {
    /// A builder for steps with an `image`, of which a spilled store keeps 256 KiB in memory.
    fn builder(self, directory: &Path) -> Builder {
        let builder = Replay::builder().identity(1).chunk_steps(8);
        match self {
            Self::Raw => builder,
            Self::Compressed => builder.compress(["image"]),
            Self::Spilled => builder.spill(directory.join("spill"), 256 << 10),
        }
    }
}

/// 4 KiB that tell `serial` and compress well.
fn image(serial: u64) -> Vec<u8> {
    serial.to_le_bytes().repeat(512)
}

fn save(checkpoints: &mut Checkpoints, replay: &Replay) -> Result<Checkpoint> {
    checkpoints.begin(replay.stats().inserts).part("replay", replay).commit()?.wait()?;
    Ok(checkpoints.latest()?.ok_or("no checkpoint")?)
}

/// Runs the ignored test `name` of this program in a process of its own.
fn child(name: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--exact", name, "--ignored", "--nocapture", "--quiet"]);
    Ok(command)
}
