//! What each parser must do with any bytes: give an error, or a result that works.
//!
//! `cargo xtask fuzz` runs these targets under libFuzzer, and `tests/seeded.rs` on fixed mutations
//! of their seeds. A target reports a fault by panicking.

#![cfg(unix)]

mod batch;
mod checkpoint;
mod corpus;
mod dreamer;
mod frames;
mod llvm;
#[cfg(target_os = "linux")]
mod share;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use stepwell::batch::Batch;

/// One family of parsers.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// Good inputs, to mutate.
    pub seeds: fn() -> anyhow::Result<Vec<Vec<u8>>>,
    /// Parses an input and uses the result. Returns whether the parser accepted it.
    pub run: fn(&[u8]) -> bool,
}

/// All targets.
pub const TARGETS: &[Target] = &[
    Target { name: "batch", seeds: batch::seeds, run: batch::run },
    Target { name: "checkpoint", seeds: checkpoint::seeds, run: checkpoint::run },
    Target { name: "corpus", seeds: corpus::seeds, run: corpus::run },
    Target { name: "dreamer", seeds: dreamer::seeds, run: dreamer::run },
    Target { name: "frames", seeds: frames::seeds, run: frames::run },
    Target { name: "llvm", seeds: llvm::seeds, run: llvm::run },
    #[cfg(target_os = "linux")]
    Target { name: "share", seeds: share::seeds, run: share::run },
];

/// The target whose corpus is the folder `$STEPWELL_CORPUS`, which is named after it. The first call
/// writes the seeds there.
pub fn chosen() -> Target {
    static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
        let corpus =
            PathBuf::from(env::var_os("STEPWELL_CORPUS").expect("`cargo xtask fuzz` sets it"));
        let target =
            *TARGETS.iter().find(|target| corpus.ends_with(target.name)).expect("a target's name");
        for (number, seed) in (target.seeds)().expect("the seeds").iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed).expect("the corpus is writable");
        }
        target
    });
    *CHOSEN
}

/// Divides an input into files. Unlike a length in front of each, it survives insertions.
const SEPARATOR: &[u8] = b"\xf7\xf8\xf9";

fn sections(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut left = Some(input);
    std::iter::from_fn(move || {
        let bytes = left?;
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        left = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// An input: a byte that chooses what to do with it, then its sections.
fn seed(mode: u8, sections: &[&[u8]]) -> Vec<u8> {
    [vec![mode], sections.join(SEPARATOR)].concat()
}

/// A file or folder of a crate's test data.
fn fixture_path(package: &str, name: &str) -> PathBuf {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates");
    crates.join(package).join("tests/data").join(name)
}

fn fixture(package: &str, name: &str) -> std::io::Result<Vec<u8>> {
    fs::read(fixture_path(package, name))
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir().expect("a temporary folder")
}

/// Equal for equal batches, also if they hold NaN.
fn bits(batch: &Batch) -> Vec<u8> {
    rmp_serde::to_vec(batch).expect("every batch can be serialized")
}
