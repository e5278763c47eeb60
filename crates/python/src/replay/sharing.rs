//! The server of a replay that is shared with other processes.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use stepwell::replay::Replay;
use stepwell::share::{self, Server};

/// Its lock is never held while a server is flushed or dropped, which may wait for the GIL.
#[derive(Default)]
pub(super) struct Sharing(Mutex<Option<Arc<Server>>>);

impl Sharing {
    /// Starts a server unless there is one, and returns its path.
    pub(super) fn start(&self, replay: &Replay, directory: PathBuf) -> share::Result<PathBuf> {
        let server = match &mut *self.0.lock() {
            Some(server) => server.clone(),
            none => none.insert(Arc::new(Server::start_in(replay, directory)?)).clone(),
        };
        Ok(server.path().to_owned())
    }

    /// Stops the server at `path`, if it still runs.
    pub(super) fn stop(&self, py: Python<'_>, path: PathBuf) {
        let server = self.0.lock().take_if(|server| server.path() == path);
        py.detach(|| drop(server));
    }

    #[inline]
    pub(super) fn flush(&self, py: Python<'_>) {
        let Some(server) = self.0.lock().clone() else { return };
        py.detach(move || server.flush());
    }
}
