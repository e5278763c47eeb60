//! The crate's tests. Most run on every path: each SIMD level, memory layout and element type.

mod arguments;
mod autoreset;
mod case;
#[cfg(feature = "cuda")]
mod cuda;
mod episodes;
mod golden;
mod gradients;
mod identities;
mod language_models;
mod layouts;
mod paths;
mod precision;
mod resources;
