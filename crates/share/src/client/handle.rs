//! The handle that a process has on another's replay.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use stepwell_batch::{Batch, Spec, Tensor};
use stepwell_replay::{Autoreset, Role, Stats};

use super::connection::{Connection, Deadline};
use super::sampler::SamplerBuilder;
use super::unpacking::Segments;
use super::vector_writer::VectorWriter;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::protocol::{Request, VERSION, Welcome};

/// A replay that a [`Server`](crate::Server) shares. Clones are cheap, and any thread may use them.
///
/// Its calls do what those of [`Replay`](stepwell_replay::Replay) do. Each answers the thread's
/// [`Interrupt`](stepwell_streams::Interrupt), and fails with
/// [`Disconnected`](crate::ErrorKind::Disconnected) as soon as the owner is gone.
///
/// A call that times out has changed nothing. The exception is an owner that is suspended: a call then
/// takes up to a second to time out, and may still take effect. Repeating it does not apply it twice.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    path: PathBuf,
    welcome: Welcome,
    spec: OnceLock<Spec>,
    /// There are as many as threads have called at once.
    idle: Mutex<Vec<(Connection, Segments)>>,
}

impl Client {
    /// Connects to the replay at a server's [`path`](crate::Server::path).
    pub fn connect(path: impl AsRef<Path>) -> Result<Self> {
        let path = std::path::absolute(path).map_err(Error::io("use that path"))?;
        let mut connection = Connection::open(&path)?;
        let hello = Request::Hello { version: VERSION.to_owned() };
        let welcome = connection.call(&hello, &Deadline::after(None))?;
        let idle = Mutex::new(vec![(connection, Segments::default())]);
        Ok(Self(Arc::new(Shared { path, welcome, spec: OnceLock::new(), idle })))
    }

    /// Where it is connected, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The number that the replay's step ids carry.
    pub fn identity(&self) -> u32 {
        self.0.welcome.identity
    }

    /// The replay's [note](stepwell_replay::Replay::note).
    pub fn note(&self) -> &str {
        &self.0.welcome.note
    }

    /// The key that has `role`, as from [`Replay::key`](stepwell_replay::Replay::key).
    pub fn key(&self, role: Role) -> Option<&str> {
        let mut keys = Role::ALL.iter().zip(&self.0.welcome.role_keys);
        keys.find(|(own, _)| **own == role).and_then(|(_, key)| key.as_deref())
    }

    /// The spec of one step, once it has been given or a step has come. From then on the owner is not asked.
    pub fn spec(&self) -> Result<Option<&Spec>> {
        if self.0.spec.get().is_none()
            && let Some(spec) = self.call(&Request::Spec)?
        {
            _ = self.0.spec.set(spec);
        }
        Ok(self.0.spec.get())
    }

    /// What the replay holds and has done, after a [`flush`](crate::Server::flush).
    pub fn stats(&self) -> Result<Stats> {
        self.call(&Request::Stats)
    }

    /// A new writer. Make one for each actor.
    pub fn writer(&self) -> Result<Writer> {
        Writer::open(self.path(), None)
    }

    /// A new writer with a name, as from [`Replay::named_writer`](stepwell_replay::Replay::named_writer).
    pub fn named_writer(&self, name: &str) -> Result<Writer> {
        Writer::open(self.path(), Some(name))
    }

    /// A new writer for up to 1,048,576 environments.
    pub fn vector_writer(&self, environments: usize, autoreset: Autoreset) -> Result<VectorWriter> {
        VectorWriter::open(self.path(), None, environments, autoreset)
    }

    /// Like [`vector_writer`](Self::vector_writer), with a name as in [`named_writer`](Self::named_writer).
    pub fn named_vector_writer(
        &self,
        name: &str,
        environments: usize,
        autoreset: Autoreset,
    ) -> Result<VectorWriter> {
        VectorWriter::open(self.path(), Some(name), environments, autoreset)
    }

    /// The settings for a stream of batches of `items` each.
    pub fn sampler(&self, items: usize) -> SamplerBuilder {
        SamplerBuilder::new(self.path(), items)
    }

    /// Draws a batch of `items` for training, and waits until it can. Its memory is as a
    /// [`Sampler`](crate::Sampler) gives it.
    pub fn sample(&self, items: usize) -> Result<Batch> {
        self.request(items).sample()
    }

    /// The options for such batches: which keys, and how long to wait.
    pub fn request(&self, items: usize) -> SampleRequest<'_> {
        SampleRequest { client: self, items, keys: None, timeout: None }
    }

    /// Sets priorities as [`Replay::update_priorities`](stepwell_replay::Replay::update_priorities) does,
    /// and returns how many were dropped.
    pub fn update_priorities<P: Copy + Into<f64>>(
        &self,
        ids: &Tensor,
        priorities: &[P],
    ) -> Result<usize> {
        let priorities = priorities.iter().map(|&priority| priority.into()).collect();
        self.call(&Request::UpdatePriorities { ids: ids.clone(), priorities })
    }

    /// Overwrites stored steps as [`Replay::update`](stepwell_replay::Replay::update) does, and returns how
    /// many were dropped.
    pub fn update(&self, ids: &Tensor, values: &Batch) -> Result<usize> {
        self.call(&Request::Update { ids: ids.clone(), values: values.clone() })
    }

    /// Changes the exponent of the importance weights, for batches selected from now on.
    pub fn set_beta(&self, beta: f64) -> Result<()> {
        self.call(&Request::SetBeta(beta))
    }

    fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.with_connection(|connection, _| connection.call(request, &Deadline::after(None)))
    }

    fn with_connection<T>(
        &self,
        work: impl FnOnce(&mut Connection, &mut Segments) -> Result<T>,
    ) -> Result<T> {
        let idle =
            self.0.idle.lock().pop().filter(|(connection, _)| connection.is_of_this_process());
        let (mut connection, mut segments) = match idle {
            Some(idle) => idle,
            None => (Connection::open(self.path())?, Segments::default()),
        };
        let result = work(&mut connection, &mut segments);
        self.0.idle.lock().push((connection, segments));
        result
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.path()).finish()
    }
}

/// [`Client::sample`] with options, as in the [replay's own](stepwell_replay::SampleRequest).
#[derive(Clone, Debug)]
#[must_use]
pub struct SampleRequest<'a> {
    client: &'a Client,
    items: usize,
    keys: Option<Vec<String>>,
    timeout: Option<Duration>,
}

impl SampleRequest<'_> {
    /// Returns only these keys, or trees of keys.
    pub fn keys(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keys: Some(keys.into_iter().map(Into::into).collect()), ..self }
    }

    /// Gives up after waiting this long.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Draws a batch, and waits until it can.
    pub fn sample(&self) -> Result<Batch> {
        self.client.with_connection(|connection, segments| {
            let (items, keys, stock) = (self.items, self.keys.clone(), segments.stock(connection));
            let deadline = Deadline::after(self.timeout);
            let parcel = connection.call(&Request::Sample { items, keys, stock }, &deadline)?;
            segments.unpack(parcel, &connection.take_files())
        })
    }
}
