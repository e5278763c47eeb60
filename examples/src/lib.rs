//! Templates to copy into a project.
//!
//! The Rust of the README and the manual is tested here, because a published crate cannot include a
//! file from outside its folder. `cargo xtask book` fails if a page with Rust is not listed.

macro_rules! doctests {
    ($($(#[$condition:meta])* $name:ident: $page:literal,)*) => {$(
        #[cfg(doctest)]
        $(#[$condition])*
        #[doc = include_str!(concat!("../../", $page))]
        struct $name;
    )*};
}

doctests! {
    Readme: "README.md",
    ActionChunks: "docs/action-chunks.md",
    Batch: "docs/batch.md",
    Checkpoints: "docs/checkpoints.md",
    #[cfg(unix)]
    CompileRunner: "docs/compile-runner.md",
    #[cfg(feature = "cuda")]
    Cuda: "docs/cuda.md",
    Memory: "docs/memory.md",
    Replay: "docs/replay.md",
    Returns: "docs/returns.md",
    Selector: "docs/selector.md",
    Streams: "docs/streams.md",
    Tutorial: "docs/tutorial-rust.md",
}
