//! The caller's half of a save: a snapshot of each thing in turn.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::directory::Checkpoints;
use super::manifest::{self, Kind};
use super::part::{Content, Part, Snapshot};
use super::save::{Plan, Planned};
use super::saving::Saving;
use crate::{BoxError, Error, Result, Stream};

/// A checkpoint being put together: see [`Checkpoints::begin`].
///
/// Each method takes its snapshot at once. The first error among them is returned by
/// [`commit`](Self::commit), and then nothing is saved.
#[must_use = "nothing is saved until `commit`"]
pub struct Draft<'a> {
    checkpoints: &'a mut Checkpoints,
    plan: Plan,
    names: HashSet<String>,
    error: Option<Error>,
    kept_until_start: Vec<Box<dyn Send + Sync>>,
}

impl Checkpoints {
    /// Begins a checkpoint. `step` is a label for the caller's use, and need not increase.
    ///
    /// One save runs at a time, so this first waits for the one before. A loop that would rather
    /// skip a save than wait asks [`is_saving`](Self::is_saving). If an
    /// [`Interrupt`](crate::Interrupt) ends that wait, [`commit`](Draft::commit) says so.
    pub fn begin(&mut self, step: u64) -> Draft<'_> {
        let (number, error) = match self.next_number() {
            Ok(number) => (number, None),
            Err(error) => (0, Some(error)),
        };
        let plan = Plan { number, step, entries: Vec::new(), lineages: Vec::new() };
        Draft {
            checkpoints: self,
            plan,
            names: HashSet::new(),
            error,
            kept_until_start: Vec::new(),
        }
    }
}

impl Draft<'_> {
    /// Adds a serde value, as MessagePack with named fields.
    pub fn value(self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        self.add(name, Kind::Value, |_, _| {
            rmp_serde::to_vec_named(value)
                .map(Content::bytes)
                .map_err(|error| Error::serde(name, error))
        })
    }

    /// Adds bytes as they are.
    pub fn bytes(self, name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        self.add(name, Kind::Bytes, |_, _| Ok(Content::bytes(bytes.into())))
    }

    /// Adds the file that `write` creates, now, at the path that it is given. The path has the
    /// extension of `name`, for libraries that choose a format by it.
    ///
    /// ```
    /// use stepwell_streams::Checkpoints;
    ///
    /// # let directory = tempfile::tempdir()?;
    /// let mut checkpoints = Checkpoints::open(&directory)?;
    /// checkpoints.begin(1).file("weights.bin", |path| std::fs::write(path, [1, 2, 3])).commit()?.wait()?;
    ///
    /// let path = checkpoints.latest()?.expect("one was saved").file("weights.bin")?;
    /// assert_eq!(std::fs::read(path)?, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn file<E: Into<BoxError>>(
        self,
        name: &str,
        write: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Self {
        self.add(name, Kind::File, |draft, _| {
            let extension = name
                .rsplit_once('.')
                .map(|(_, last)| last)
                .filter(|last| manifest::is_extension(last));
            let file = manifest::data_name(draft.plan.number, extension.unwrap_or("file"));
            let path = draft.checkpoints.disk().data(&file);
            write(&path).map_err(Error::other)?;
            if !path.is_file() {
                return Err(Error::invalid(
                    format!("`{name}`"),
                    format!("a file at `{}`", path.display()),
                    "none",
                ));
            }
            Ok(Content::Written(file))
        })
    }

    /// Adds where a stream stands. Batches in its state are shared now and written in the background.
    pub fn stream(self, name: &str, stream: &(impl Stream + ?Sized)) -> Self {
        self.add(name, Kind::Stream, |_, _| {
            let (name, state) = (name.to_owned(), stream.save()?);
            Ok(Content::Produced(Box::new(move |out| {
                rmp_serde::encode::write_named(out, &state)
                    .map_err(|error| Error::serde(&name, error))
            })))
        })
    }

    /// Adds a large part, such as a replay. Only what has changed since its last save is written.
    pub fn part(self, name: &str, part: &(impl Part + ?Sized)) -> Self {
        self.add(name, Kind::Part, |draft, blobs| {
            let mut snapshot = Snapshot::new(draft.checkpoints.disk().root(), part.lineage());
            part.snapshot(&mut snapshot)?;
            *blobs = snapshot.blobs;
            draft.kept_until_start.extend(snapshot.kept_until_start);
            draft.plan.lineages.push((name.to_owned(), part.lineage().share()));
            Ok(Content::bytes(snapshot.metadata))
        })
    }

    fn add(
        mut self,
        name: &str,
        kind: Kind,
        snapshot: impl FnOnce(&mut Self, &mut Vec<(String, Content)>) -> Result<Content>,
    ) -> Self {
        if self.error.is_none() && !self.names.insert(name.to_owned()) {
            self.error =
                Some(Error::invalid("checkpoint", "each name once", format!("`{name}` twice")));
        }
        if self.error.is_none() {
            let mut blobs = Vec::new();
            match snapshot(&mut self, &mut blobs) {
                Ok(data) => {
                    self.plan.entries.push(Planned { name: name.to_owned(), kind, data, blobs })
                }
                Err(error) => self.error = Some(error),
            }
        }
        self
    }

    /// Starts writing in the background.
    ///
    /// If an earlier save failed and its [`Saving`] was dropped unasked, this returns that failure
    /// instead, once, as [`Error::EarlierSave`].
    pub fn commit(self) -> Result<Saving> {
        self.checkpoints.start(self.error.map_or(Ok(self.plan), Err))
    }
}

impl fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.plan.entries.iter().map(|entry| &entry.name).collect();
        f.debug_struct("Draft").field("step", &self.plan.step).field("names", &names).finish()
    }
}
