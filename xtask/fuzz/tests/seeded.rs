//! Each fuzz target on its seeds, and on fixed mutations of them.

#![cfg(unix)]

use std::panic::catch_unwind;

use stepwell::streams::Rng;
use stepwell_fuzz::TARGETS;

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let (at, from) = (rng.below(input.len() as u64), rng.below(input.len() as u64));
    let (at, known) = (at as usize, input[from as usize]);
    match rng.below(8) {
        0 => input.insert(at, known),
        1 if input.len() > 1 => _ = input.remove(at),
        2 | 3 => input[at] = known,
        _ => input[at] = rng.u64() as u8,
    }
}

fn survives(name: &str, cases: u64) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let (seeds, mut accepted) = ((target.seeds)().unwrap(), 0);
    for (number, seed) in seeds.iter().enumerate() {
        assert!((target.run)(seed), "seed {number} is refused");
    }
    for case in 0..cases {
        let (mut input, mut rng) = (seeds[case as usize % seeds.len()].clone(), Rng::new(0, case));
        let most = if name == "checkpoint" { 16 } else { 3 };
        (0..=rng.below(most)).for_each(|_| mutate(&mut input, &mut rng));
        let outcome = catch_unwind(|| (target.run)(&input));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())));
    }
    assert!(0 < accepted && accepted < cases, "{accepted} of {cases} mutations were accepted");
}

#[test]
fn batches_survive() {
    survives("batch", 2000);
}

#[test]
fn checkpoints_survive() {
    survives("checkpoint", 300);
}

#[test]
fn corpora_survive() {
    survives("corpus", 1000);
}

#[test]
fn dreamer_files_survive() {
    survives("dreamer", 1000);
}

#[test]
fn compressed_frames_survive() {
    survives("frames", 2000);
}

#[test]
fn llvm_streams_survive() {
    survives("llvm", 500);
}

#[test]
#[cfg(target_os = "linux")]
fn the_owner_of_a_shared_replay_survives() {
    survives("share", 1000);
}
