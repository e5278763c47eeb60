//! `cargo shrink` from end to end, on projects that the tests write. None needs the network.

mod bare;
mod refusals;
mod support;
mod workspace;
