//! The owner's side: a thread that accepts clients, and a thread for each connection.

mod intake;
mod packing;
mod server;
mod session;

pub use self::server::Server;
