//! Sampling a replay of eight times its memory budget.

use std::fs::{self, File};
use std::io::Write;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};
use stepwell_replay::Replay;

use super::resident;
use crate::harness::{Bench, alternate, race, time};
use crate::replay::bare::{Dice, Pages};
use crate::replay::windows::{STEP_BYTES, Steps};
use crate::row::{Row, duration};

const WINDOW: usize = 64 * STEP_BYTES;

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    Ok(found)
}

fn drop_cached_pages(paths: &[PathBuf]) {
    for path in paths {
        fadvise(File::open(path).expect("it is there"), 0, None, Advice::DontNeed)
            .expect("the advice is valid");
    }
}

pub(super) fn run(bench: &mut Bench, steps: &Steps) -> Result<()> {
    if !bench.wants("memory/spill_sample") {
        return Ok(());
    }
    let budget: usize = bench.scaled(128 << 20, 512 << 20);
    let (folder, before) = (tempfile::tempdir_in(bench.folder())?, resident()?);
    let builder = Replay::builder().windows(64).spill(folder.path(), budget);
    let (replay, _writers) = steps.fill(builder, 8, 8 * budget / STEP_BYTES)?;
    steps.check(&replay.sample(16)?)?;
    let (used, ours) = (resident()? - before, files(folder.path())?);
    ensure!(used <= budget as f64, "the replay takes {used} bytes of a budget of {budget}");

    // The limit has as much on disk, in one file, and the rest in memory.
    let (on_disk, total) = (replay.usage().disk, replay.stats().bytes);
    let (path, block) = ([folder.path().join("limit")], Dice(12).bytes(WINDOW));
    let mut file = File::options().read(true).write(true).create_new(true).open(&path[0])?;
    (0..on_disk.div_ceil(WINDOW) + 1).try_for_each(|_| file.write_all(&block))?;
    rustix::fs::syncfs(&file)?;
    let (memory, mut output, mut dice) =
        (Pages::used(total - on_disk), Pages::used(16 * WINDOW), Dice(13));
    let mut limit = || {
        let starts = [(); 16].map(|()| dice.below((total - WINDOW) / STEP_BYTES) * STEP_BYTES);
        for &start in starts.iter().filter(|&&start| start < on_disk) {
            fadvise(&file, start as u64, NonZero::new(WINDOW as u64), Advice::WillNeed)
                .expect("the advice is valid");
        }
        for (window, start) in output.chunks_exact_mut(WINDOW).zip(starts) {
            match start {
                start if start < on_disk => {
                    file.read_exact_at(window, start as u64).expect("the file is long enough")
                }
                start => window.copy_from_slice(&memory[start - on_disk..][..WINDOW]),
            }
        }
    };
    let cold = alternate(
        bench.scaled(21, 61),
        || {
            drop_cached_pages(&ours);
            time(|| replay.sample(16))
        },
        || {
            drop_cached_pages(&path);
            time(&mut limit)
        },
    );
    for path in ours.iter().chain(&path) {
        std::io::copy(&mut File::open(path)?, &mut std::io::sink())?;
    }
    let warm = race(|| replay.sample(16), limit);
    let (share, ratio) = (used / budget as f64 * 100.0, warm.ratio());
    let note = format!(
        "cold; warm {} and {ratio:.2}x; resident {share:.0}% of the budget",
        duration(warm.ns)
    );
    bench.push(Row::ratio("memory/spill_sample", cold).at_most(1.5).note(note));
    Ok(())
}
