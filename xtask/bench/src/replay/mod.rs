//! The `replay/` rows.

pub(crate) mod atari;
pub(crate) mod bare;
pub(crate) mod dqn;
mod offsets;
mod profile;
// The limits copy as the replay does, so that they are no slower.
#[path = "../../../../crates/replay/src/mem/uncached.rs"]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) mod uncached;
pub(crate) mod windows;

use crate::harness::Bench;
use crate::peers;

pub(crate) fn run(bench: &mut Bench) {
    bench.attempt("replay/", windows::run);
    peers::time(bench, "windows");
    bench.attempt("python/", windows::limit_for_python);
    peers::time(bench, "outputs");
    bench.attempt("replay/", dqn::run);
    peers::time(bench, "transitions");
    peers::time(bench, "vectors");
    peers::time(bench, "sb3");
    bench.attempt("replay/", offsets::run);
    bench.attempt("replay/", atari::run);
    bench.attempt("replay/", profile::run);
    peers::time(bench, "stacks");
}
