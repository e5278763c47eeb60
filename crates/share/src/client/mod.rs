//! A client's side: the handle, and the writers and samplers that it makes.

mod connection;
mod handle;
mod outbox;
mod sampler;
mod unpacking;
mod vector_writer;
mod writer;

pub use self::handle::{Client, SampleRequest};
pub use self::sampler::{Sampler, SamplerBuilder};
pub use self::vector_writer::{VectorStep, VectorWriter};
pub use self::writer::Writer;
