//! `streams/handoff`: an item through `prefetch`, against a bare bounded channel.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use stepwell_streams::{Stream, generate};

use crate::harness::{Bench, Timing, alternate, time};
use crate::row::Row;

const ITEMS: u64 = 20_000;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants("streams/handoff") {
        let note = format!(
            "depth 4, a state with each item; {:.2}x at depth 1, {:.2}x at depth 64",
            handoff(1)?.ratio(),
            handoff(64)?.ratio(),
        );
        bench.push(Row::ratio("streams/handoff", handoff(4)?).at_most(2.0).threads(2).note(note));
    }
    Ok(())
}

fn handoff(depth: usize) -> Result<Timing> {
    let (mut ours_right, mut limit_right) = (true, true);
    let ours = || {
        let mut stream = generate(|index| index).prefetch(depth);
        receive_all(&mut ours_right, || stream.next().ok())
    };
    let limit = || {
        let (sender, receiver) = crossbeam_channel::bounded(depth);
        thread::scope(|threads| {
            threads.spawn(move || (0..=ITEMS).try_for_each(|index| sender.send(index)));
            receive_all(&mut limit_right, || receiver.recv().ok())
        })
    };
    let timing = alternate(21, ours, limit).per(ITEMS as usize);
    ensure!(ours_right && limit_right, "streams/handoff lost or reordered items");
    Ok(timing)
}

/// Times all items but the first, which waits for the thread to start.
fn receive_all(right: &mut bool, mut next: impl FnMut() -> Option<u64>) -> Duration {
    *right &= next() == Some(0);
    time(|| (1..=ITEMS).for_each(|index| *right &= next() == Some(index)))
}
