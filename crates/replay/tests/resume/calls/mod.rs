//! Any sequence of public calls logs the same with no saves, with slow saves, and resumed from each save.

mod cases;
mod program;

use std::sync::Arc;

use cases::{Call, Setup};
use parking_lot::{Condvar, Mutex};
use program::{Entry, Program};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stepwell_streams::checkpoint::{Operation, Saving};
use stepwell_streams::{Checkpoint, Checkpoints};

use crate::Result;

/// A disk that writes nothing until the program cannot go on without it.
struct SlowDisk {
    checkpoints: Checkpoints,
    is_stalled: Arc<(Mutex<bool>, Condvar)>,
    saving: Option<Saving>,
}

impl SlowDisk {
    fn new(directory: &std::path::Path) -> Result<Self> {
        let is_stalled = Arc::new((Mutex::new(false), Condvar::new()));
        let shared = is_stalled.clone();
        let stall = move |operation, _: &_| {
            if operation == Operation::Create {
                shared.1.wait_while(&mut shared.0.lock(), |is_stalled| *is_stalled);
            }
            Ok(())
        };
        let checkpoints = Checkpoints::builder().keep(1000).before_io(stall).open(directory)?;
        Ok(Self { checkpoints, is_stalled, saving: None })
    }

    fn start_saving(&mut self, step: usize, program: &Program) -> Result {
        self.catch_up();
        *self.is_stalled.0.lock() = true;
        self.saving = Some(program.save(self.checkpoints.begin(step as u64)).commit()?);
        Ok(())
    }

    fn release(&self) {
        *self.is_stalled.0.lock() = false;
        self.is_stalled.1.notify_all();
    }

    fn catch_up(&mut self) {
        self.release();
        self.saving.take().map(|saving| saving.wait().expect("the disk is only slow"));
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        self.release();
    }
}

fn assert_same(run: &str, calls: &[Call], log: &[Entry], expected: &[Entry]) {
    for (call, (entry, expected)) in calls.iter().zip(log.iter().zip(expected)) {
        assert!(entry == expected, "{run}, {call:?} gave\n{entry:?}\nand not\n{expected:?}");
    }
}

fn check(setup: &Setup, calls: &[Call]) -> Result {
    let directory = tempfile::tempdir()?;
    let (spill, saves) = (directory.path().join("spill"), directory.path().join("saves"));
    let run_plainly = |mut program: Program, calls: &[Call]| {
        Vec::from_iter(calls.iter().map(|call| program.run(call, &mut || {})))
    };
    let expected = run_plainly(Program::new(setup.builder(&spill), setup.has_text)?, calls);

    let (mut program, mut log) = (Program::new(setup.builder(&spill), setup.has_text)?, Vec::new());
    let mut disk = SlowDisk::new(&saves)?;
    for (step, call) in calls.iter().enumerate() {
        if matches!(call, Call::Save) {
            disk.start_saving(step, &program)?;
        }
        log.push(program.run(call, &mut || disk.catch_up()));
    }
    disk.catch_up();
    assert_same("with slow saves", calls, &log, &expected);

    for checkpoint in Checkpoint::list(&saves)? {
        let checkpoint = checkpoint?;
        let step = checkpoint.step() as usize;
        let log = run_plainly(Program::resume(setup.builder(&spill), &checkpoint)?, &calls[step..]);
        assert_same(&format!("resumed at {step}"), &calls[step..], &log, &expected[step..]);
    }
    Ok(())
}

/// `PROPTEST_RNG_SEED` sets another.
fn seed() -> RngSeed {
    Some(ProptestConfig::default().rng_seed)
        .filter(|&seed| seed != RngSeed::Random)
        .unwrap_or(RngSeed::Fixed(0))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: seed(),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn saving_and_resuming_change_nothing(setup in Setup::any(), calls in vec(Call::any(), 1..60)) {
        check(&setup, &calls).unwrap();
    }
}
