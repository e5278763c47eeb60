//! Tests through the public API.
#![cfg(target_os = "linux")]

mod kills;
mod processes;
mod sampling;
mod waits;
mod writing;

use std::thread;
use std::time::{Duration, Instant};

use stepwell_replay::{Builder, Replay};
use stepwell_share::{Client, Error, ErrorKind, Server};

/// Long enough for anything on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

fn shared(builder: Builder) -> (Replay, Server, Client) {
    let replay = builder.build().unwrap();
    let server = Server::start(&replay).unwrap();
    let client = Client::connect(server.path()).unwrap();
    (replay, server, client)
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true that {what}");
        thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
fn kind<T>(result: Result<T, Error>) -> ErrorKind {
    result.err().expect("an error").kind()
}
