//! Stock `rustc` and `clang` as an environment.
//!
//! LLVM can put each of its inlining decisions to another process, over a pair of FIFOs. An
//! [`Inliner`] starts the compiler that way, answers with a [`Policy`], and returns the object's
//! size with the episode. It needs LLVM 22 or newer, and no special build.
//!
//! Beneath it, a [`Channel`] serves any advisor that speaks this protocol, such as the register
//! allocator's, and [`protocol`] decodes captured streams and MLGO's training logs.

mod channel;
mod inliner;
mod policy;
pub mod protocol;
mod size;
mod toolchain;

pub use channel::Channel;
pub use inliner::{Inlined, Inliner};
pub use policy::{CallSite, DECISION, DEFAULT_DECISION, Decision, LOGITS, Policy};
pub use size::text_size;
pub(crate) use toolchain::clang_program;
