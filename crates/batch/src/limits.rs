//! How deep and how wide a batch may be.

/// The most parts that a path may have.
pub const MAX_DEPTH: usize = 64;

/// The most axes that a shape may have.
pub const MAX_RANK: usize = 32;
