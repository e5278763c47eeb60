//! The sources and combinators, one to a file.

mod consec;
mod epochs;
mod inputs;
mod join;
mod map;
mod mixer;
mod par_map;
mod prefetch;
mod sources;
mod zip;

pub use consec::Consec;
pub use epochs::{Epochs, Tail};
pub use map::{Map, TryMap};
pub use mixer::Mixer;
pub use par_map::ParMap;
pub use prefetch::Prefetch;
pub use sources::{Generate, Stateless, from_fn, from_iter, generate};
pub use zip::{Zip, rows_from_source};
