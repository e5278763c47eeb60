//! How long a save holds up an actor.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use stepwell_replay::Replay;

use super::Scratch;
use crate::harness::Bench;
use crate::row::Row;

/// The longest of 1,000 adds a second on another thread, while `meanwhile` runs. `add` times itself.
fn longest_add(
    add: &mut (impl FnMut() -> Duration + Send),
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let done = AtomicBool::new(false);
    thread::scope(|threads| {
        let actor = threads.spawn(|| {
            let (mut due, mut longest) = (Instant::now(), Duration::ZERO);
            while !done.load(Ordering::Relaxed) {
                due += Duration::from_millis(1);
                thread::sleep(due.saturating_duration_since(Instant::now()));
                longest = longest.max(add());
            }
            longest
        });
        // The save should find the actor at work.
        thread::sleep(Duration::from_millis(5));
        let result = meanwhile();
        done.store(true, Ordering::Relaxed);
        result.map(|()| actor.join().expect("the steps fit"))
    })
}

/// Pushes the row `name`: by how much the longest add during a whole save exceeds that in as long a time without.
pub(super) fn measure(
    bench: &mut Bench,
    name: &str,
    size: &str,
    replay: &Replay,
    mut add: impl FnMut() -> Duration + Send,
    check: impl Fn(&Scratch) -> Result<()>,
) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..bench.scaled(3, 5) {
        let (mut scratch, start) = (Scratch::new(bench)?, Instant::now());
        let saving = longest_add(&mut add, || scratch.save(replay).map(drop))?;
        let took = start.elapsed();
        let calm = longest_add(&mut add, || {
            thread::sleep(took);
            Ok(())
        })?;
        check(&scratch)?;
        rounds.push(1e3 * (saving.as_secs_f64() - calm.as_secs_f64()));
    }
    rounds.sort_by(f64::total_cmp);
    let note =
        format!("{size}; the median save, and {:.1} ms in the worst", rounds[rounds.len() - 1]);
    bench.push(Row::value(name, rounds[rounds.len() / 2], "ms").at_most(5.0).threads(2).note(note));
    Ok(())
}
