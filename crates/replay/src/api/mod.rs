//! The public types and their docs. Each call is passed on to `ops` or `core`.

mod builder;
mod positions;
mod replay;
mod request;
mod sampler;
mod saved;
mod vector_writer;
mod writer;

pub use builder::Builder;
pub use positions::{Pinned, Positions};
pub use replay::Replay;
pub use request::SampleRequest;
pub use sampler::Sampler;
pub use saved::SavedReplay;
pub use vector_writer::{VectorStep, VectorWriter};
pub use writer::Writer;
