//! Sets of C and C++ modules for [`Inliner::clang`](crate::llvm::Inliner::clang): MLGO's corpus
//! directories, and a project's `compile_commands.json`.
//!
//! ```
//! use stepwell_compile_runner::corpus::Corpus;
//!
//! let project = tempfile::tempdir()?;
//! std::fs::write(project.path().join("main.c"), "int main(void) { return 0; }")?;
//! std::fs::write(project.path().join("compile_commands.json"), r#"[
//!     {"directory": ".", "file": "main.c", "command": "ccache gcc -O2 -MD -c main.c -o main.o"},
//!     {"directory": ".", "file": "gone.c", "command": "gcc -c gone.c"}
//! ]"#)?;
//!
//! let corpus = Corpus::from_compile_commands(project.path())?;
//! assert_eq!(corpus.modules()[0].name(), "main.c");
//! assert_eq!(corpus.modules()[0].args()[1..], ["main.c", "-w", "-Oz"]);
//! assert_eq!(corpus.skipped()[0].name, "gone.c");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acceptance;
mod database;
mod directory;
mod driver_flags;
mod extract;
mod precompiled;
mod rules;

use std::cmp::Reverse;
use std::fmt;
use std::path::Path;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde::de::DeserializeOwned;

pub use rules::FlagRules;

use crate::{Error, Module, Result};

/// At least one module, and the entries that could not be used.
///
/// Names are distinct relative paths without `..`, so they are safe to join to an output folder.
/// Arguments work from any current directory.
#[derive(Clone, Debug)]
pub struct Corpus {
    modules: Vec<Module>,
    skipped: Vec<Skipped>,
}

/// An entry that was left out of a corpus.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// The module's name, or the entry's file.
    pub name: String,
    /// Why it was left out.
    pub reason: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.reason)
    }
}

impl Corpus {
    /// `source` is the file to blame if there are no modules.
    fn new(source: &Path, mut modules: Vec<Module>, skipped: Vec<Skipped>) -> Result<Self> {
        if modules.is_empty() {
            const SHOWN: usize = 20;
            let mut reason = "it has no usable module".to_owned();
            reason.extend(skipped.iter().take(SHOWN).map(|entry| format!("\n  skipped {entry}")));
            if skipped.len() > SHOWN {
                reason += &format!("\n  and {} more", skipped.len() - SHOWN);
            }
            return Err(Error::corpus(source, reason));
        }
        modules.sort_by_key(|module| Reverse(module.size()));
        Ok(Self { modules, skipped })
    }

    /// The modules, largest first.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The entries that were left out, each with its reason.
    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    /// Draws one module from each of `count` equal slices of the order by size, as MLGO does, so
    /// that every draw is about as much work. With fewer modules than that, it returns them all.
    pub fn sample(&self, count: usize, seed: u64) -> Vec<&Module> {
        let (len, mut rng) = (self.modules.len(), ChaCha8Rng::seed_from_u64(seed));
        let count = count.min(len);
        let draw = |slice| {
            let slice = &self.modules[slice * len / count..(slice + 1) * len / count];
            &slice[(rng.next_u64() % slice.len() as u64) as usize]
        };
        (0..count).map(draw).collect()
    }
}

/// Reads a text file as editors and shells save one: UTF-8, or UTF-16 with a byte order mark.
fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::file("read", path, error))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err(Error::corpus(path, "it is neither UTF-8 nor UTF-16 text")),
    }
}

/// The reason to skip an entry whose file is missing or closed to us.
fn unreadable(path: &Path, error: std::io::Error) -> String {
    Error::file("read", path, error).to_string()
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions.iter().any(|known| path.extension().is_some_and(|own| own == *known))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| Error::corpus(path, error.to_string()))
}

/// The absolute path of the file that `path` is, or of the file `name` in the folder that it is.
fn locate(path: &Path, name: &str) -> Result<std::path::PathBuf> {
    let path = std::path::absolute(path).map_err(|error| Error::file("find", path, error))?;
    Ok(if path.is_dir() { path.join(name) } else { path })
}
