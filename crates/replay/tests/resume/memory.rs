//! Saving and loading take little memory beside the steps, and running out of it ends no process.

use std::process::Command;
use std::{env, fs};

use stepwell_replay::{Autoreset, Error, Prioritized, Replay, Rng, batch};
use stepwell_streams::Checkpoints;

use crate::{Result, child, save};

/// The most that may be resident beside the steps, whatever their size.
const EXTRA_MIB: usize = 24;

fn peak_mib() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? >> 10)
}

#[test]
#[ignore = "the child process of the test below"]
fn save_then_load() -> Result {
    let Ok(mib) = env::var("STEPWELL_MEMORY_MIB") else { return Ok(()) };
    let (mib, directory): (usize, _) = (mib.parse()?, tempfile::tempdir()?);
    let mut checkpoints = Checkpoints::open(&directory)?;
    let mut rng = Rng::new(0, 0);
    let step = batch! { "noise" => (0..8192).map(|_| rng.u64()).collect::<Vec<_>>() };
    let replay = Replay::builder().build()?;
    let mut writer = replay.writer();
    (0..mib * 16).try_for_each(|_| writer.add(&step))?;

    let full = peak_mib()?;
    let saved = save(&mut checkpoints, &replay)?;
    let after_save = peak_mib()?;
    let restored = Replay::builder().restore(&saved, "replay")?;
    let (saving, loading) = (after_save - full, (peak_mib()? - after_save).abs_diff(mib));
    assert!(full >= mib && restored.len() == mib * 16);
    assert!(
        saving <= EXTRA_MIB && loading <= EXTRA_MIB,
        "{mib} MiB took {saving} more to save, {loading} to load"
    );
    Ok(())
}

#[test]
fn extra_memory_does_not_grow_with_the_data() -> Result {
    for mib in ["128", "256"] {
        let output = child("memory::save_then_load")?.env("STEPWELL_MEMORY_MIB", mib).output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    }
    Ok(())
}

#[test]
#[ignore = "the child process of the test below"]
fn fill_until_refused() -> Result {
    if env::var_os("STEPWELL_MEMORY_IS_LIMITED").is_none() {
        return Ok(());
    }
    let replay = Replay::builder().selector(Prioritized::new(1.0)).build()?;
    let refused = replay.try_vector_writer(1 << 24, Autoreset::Disabled).map(drop);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })), "{refused:?}");

    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmSize:")).ok_or("no VmSize")?;
    let used = line.trim_end_matches("kB").trim().parse::<usize>()? << 10;
    // Leaves 24 MiB of the limit, so that the replay soon gets there.
    let _ballast =
        std::hint::black_box(Vec::<u8>::with_capacity((LIMIT_KIB << 10) - used - (24 << 20)));
    let (mut writer, steps) =
        (replay.vector_writer(128, Autoreset::Disabled), batch! { "x" => [0u8; 128] });
    let refused = std::iter::repeat_with(|| writer.add(&steps)).find_map(|added| added.err());
    assert!(matches!(refused, Some(Error::OutOfMemory { .. })), "{refused:?}");
    assert!(replay.len() > 10_000 && replay.sample(1).is_ok());
    Ok(())
}

const LIMIT_KIB: usize = 1 << 20;

#[test]
fn running_out_of_memory_is_an_error() -> Result {
    let test = child("memory::fill_until_refused")?;
    let mut limited = Command::new("prlimit");
    limited.arg(format!("--as={}", LIMIT_KIB << 10)).arg(test.get_program()).args(test.get_args());
    // With one arena, the allocator has no address space in reserve.
    let output =
        limited.env("STEPWELL_MEMORY_IS_LIMITED", "1").env("MALLOC_ARENA_MAX", "1").output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    Ok(())
}
