//! The crate as its users see it.

mod checkpoints;
#[cfg(target_os = "linux")]
mod cluster;
mod damage;
mod faults;
mod pages;
mod resume;
mod rng;
mod single_file;
mod stages;
mod threads;

use stepwell_streams::Stream;

fn take<S: Stream>(stream: &mut S, count: usize) -> Vec<S::Item> {
    (0..count).map(|_| stream.next().unwrap()).collect()
}

#[track_caller]
fn message<T>(result: stepwell_streams::Result<T>) -> String {
    result.err().expect("an error").to_string()
}
