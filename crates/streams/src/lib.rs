//! Input pipelines that resume exactly, and atomic checkpoints to keep them in.
//!
//! ```
//! use stepwell_streams::{Checkpoints, Stream, generate};
//!
//! # let directory = tempfile::tempdir()?;
//! let pipeline = || generate(|index| index).map(|index| index * 10).prefetch(4);
//! let mut checkpoints = Checkpoints::open(&directory)?;
//!
//! let mut numbers = pipeline();
//! assert_eq!([numbers.next()?, numbers.next()?], [0, 10]);
//! checkpoints.begin(2).stream("numbers", &numbers).value("loss", &0.5).commit()?.wait()?;
//!
//! // After a crash:
//! let mut numbers = pipeline();
//! let checkpoint = checkpoints.latest()?.expect("one was saved");
//! checkpoint.load_stream("numbers", &mut numbers)?;
//! assert_eq!(numbers.next()?, 20);
//! assert_eq!(checkpoint.value::<f64>("loss")?, 0.5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Stream`] yields items and saves its [`State`]. A pipeline starts at [`generate`], [`Epochs`],
//! [`from_fn`], [`from_iter`] or a replay's sampler, and goes on through [`Zip`], [`Mixer`] and the
//! methods of [`Stream`]. [`Checkpoints`] owns a directory, and commits streams, values, files and
//! large [`Part`](checkpoint::Part)s such as a replay as one unit.
//!
//! Streams are synchronous and need no runtime. Checkpoints go to a file system, local or shared.

pub mod checkpoint;
mod claim;
mod error;
mod interrupt;
mod rng;
mod scratch;
mod stages;
mod state;
mod stream;

pub use stepwell_batch;
#[doc(no_inline)]
pub use stepwell_batch::{Batch, batch};

#[doc(inline)]
pub use checkpoint::{Checkpoint, Checkpoints, Saving};
pub use error::{BoxError, Error, Result};
pub use interrupt::{Interrupt, InterruptWatch, with_timeout};
pub use rng::Rng;
pub use scratch::ScratchFolder;
pub use stages::{
    Consec, Epochs, Generate, Map, Mixer, ParMap, Prefetch, Stateless, Tail, TryMap, Zip, from_fn,
    from_iter, generate, rows_from_source,
};
pub use state::{PendingBatch, State};
pub use stream::{BoxStream, Iter, Stream};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
