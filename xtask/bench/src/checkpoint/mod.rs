//! The `checkpoint/` rows, and `replay/parallel_*`, which saves as it goes.

mod full;
mod parallel;
mod small_steps;
mod stall;

use anyhow::{Context, Result};
use stepwell_replay::{Builder, Replay};
use stepwell_streams::Checkpoints;
use stepwell_streams::checkpoint::Saved;
use tempfile::TempDir;

use crate::harness::Bench;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    full::run(bench)?;
    small_steps::run(bench)?;
    parallel::run(bench)
}

/// An empty directory of checkpoints, which is removed with this.
struct Scratch {
    checkpoints: Checkpoints,
    folder: TempDir,
}

impl Scratch {
    fn new(bench: &Bench) -> Result<Self> {
        let folder = tempfile::tempdir_in(bench.folder())?;
        Ok(Self { checkpoints: Checkpoints::open(&folder)?, folder })
    }

    fn save(&mut self, replay: &Replay) -> Result<Saved> {
        Ok(self.checkpoints.begin(0).part("replay", replay).commit()?.wait()?)
    }

    fn load(&self, builder: Builder) -> Result<Replay> {
        let saved = self.checkpoints.latest()?.context("nothing was saved")?;
        Ok(builder.restore(&saved, "replay")?)
    }
}
