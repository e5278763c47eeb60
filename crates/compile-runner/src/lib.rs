//! Rewards from compiler subprocesses: MLGO's data collection, on stock `rustc` and `clang`.
//!
//! This asks `rustc` to consult a closure at every call that it could inline:
//!
//! ```
//! use stepwell_compile_runner::llvm::{Inliner, Policy};
//! use stepwell_compile_runner::{Module, reward::Collector};
//!
//! let folder = tempfile::tempdir()?;
//! let source = "pub fn evens(v: &[u32]) -> usize { v.iter().filter(|v| *v % 2 == 0).count() }";
//! std::fs::write(folder.path().join("evens.rs"), source)?;
//! let module = Module::new("evens", ["--crate-type=lib", "-Copt-level=z", "evens.rs"])
//!     .with_directory(folder.path());
//!
//! let collector = Collector::new(Inliner::rustc()?);
//! let never = Policy::new(|_call| false);
//! let collected = collector.collect_data(&module, Some(&never), None, None)?;
//!
//! let episode = &collected.episodes[0];
//! assert!(episode.cost > episode.default_cost && episode.reward < 0.0);
//! let trace = episode.trace.as_ref().unwrap();
//! assert!(trace.as_slice::<i64>("inlining_decision")?.iter().all(|&d| d == 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! There are three layers, and each can be used without those after it:
//!
//! - [`process`] runs a command with a timeout, cancel, pause and resume, and leaves nothing behind.
//! - [`reward`] has the [`Compiler`](reward::Compiler) trait, the baselines, and a pool of workers.
//! - [`llvm`] drives a stock compiler's inliner, and decodes LLVM's advisor streams.
//!
//! Beside them, [`corpus`] reads MLGO's corpora and `compile_commands.json`, and `export`, behind the
//! feature `tfrecord`, writes traces for MLGO's trainer.
//!
//! The crate holds no policy network and no trainer. It is for Unix only, and is empty elsewhere.

#![cfg(unix)]

pub mod corpus;
mod error;
#[cfg(feature = "tfrecord")]
pub mod export;
pub mod llvm;
mod module;
mod output;
pub mod process;
pub mod reward;
mod scratch;
mod sys;

pub use stepwell_batch;
#[doc(no_inline)]
pub use stepwell_batch::{Batch, batch};

pub use error::{Error, Result};
pub use module::Module;
pub use output::OutputDirectory;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
