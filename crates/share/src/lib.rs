//! One replay for all the processes of a machine, which survives any of them being killed. Linux only.
//!
//! ```
//! use stepwell_share::stepwell_replay::{Replay, Stream, batch};
//! use stepwell_share::{Client, Server};
//!
//! let replay = Replay::builder().windows(4).build()?;
//! let server = Server::start(&replay)?;
//!
//! // In any process that has been told the path:
//! let client = Client::connect(server.path())?;
//! let mut writer = client.writer()?;
//! for step in 0..10u8 {
//!     writer.add(&batch! { "image" => vec![step; 64] })?;
//! }
//! assert_eq!(client.stats()?.items, 7);
//!
//! let mut batches = client.sampler(16).open()?;
//! assert_eq!(batches.next()?.get("image")?.shape(), [16, 4, 64]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The process that has the replay is its *owner*, and runs a [`Server`]. Another process connects a
//! [`Client`], which makes [`Writer`]s, [`VectorWriter`]s and [`Sampler`]s and sends updates. Each of
//! those has a Unix socket and a thread of the owner to itself. Steps and batches go through shared
//! memory.
//!
//! No lock is shared between processes, so a client that is killed or suspended holds up no other.
//! Nothing listens on a network, and only the owner's user can connect.

#![cfg(target_os = "linux")]

// Each module imports only from those above it.
mod error;

mod process;

mod memory;

mod ring;

mod link;

mod address;

mod protocol;

mod owner;

mod client;

pub use stepwell_replay;

pub use crate::client::{
    Client, SampleRequest, Sampler, SamplerBuilder, VectorStep, VectorWriter, Writer,
};
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::owner::Server;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
