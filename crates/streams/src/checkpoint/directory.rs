//! The owner of a directory of checkpoints: its lock, its one running save, and what it keeps.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{fmt, fs, io};

use parking_lot::Mutex;

use super::disk::{Disk, Hook, Operation, sync_parent};
use super::kept::{Kept, Summary};
use super::lock;
use super::manifest::{self, DATA, DRAFT, Manifest};
use super::read::Checkpoint;
use super::save::{Plan, save};
use super::saving::{End, Saved, Saving, Unreported};
use super::upkeep::Patrol;
use crate::error::catch_panic;
use crate::{Error, Result};

/// A directory of checkpoints, locked against other writers.
///
/// A checkpoint is there whole or not at all, whenever the process is killed. Dropping this waits
/// for a save that is still being written.
///
/// ```
/// use stepwell_streams::Checkpoints;
///
/// # let directory = tempfile::tempdir()?;
/// let mut checkpoints = Checkpoints::builder().keep(3).open(&directory)?;
/// let start = checkpoints.latest()?.map_or(0, |checkpoint| checkpoint.step());
/// for step in start + 1..=10 {
///     checkpoints.begin(step).value("loss", &(1.0 / step as f64)).commit()?;
/// }
/// checkpoints.wait()?;
///
/// let steps: Vec<_> = checkpoints.list().flatten().map(|checkpoint| checkpoint.step()).collect();
/// assert_eq!(steps, [10, 9, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Checkpoints {
    shared: Arc<Shared>,
    next_number: u64,
    /// The last save, until its thread has been joined.
    running: Option<(JoinHandle<()>, End)>,
    unreported: Unreported,
}

/// What the thread of a save shares with its `Checkpoints`.
struct Shared {
    disk: Disk,
    keep: usize,
    /// Never held while the disk is changed, since that calls the user's hook.
    kept: Arc<Mutex<Kept>>,
    patrol: Mutex<Patrol>,
}

/// The settings of [`Checkpoints`].
#[derive(Clone)]
#[must_use]
pub struct CheckpointsBuilder {
    keep: usize,
    hook: Option<Hook>,
}

impl CheckpointsBuilder {
    /// How many checkpoints stay after a save: at least 1, and 2 unless set.
    pub fn keep(mut self, count: usize) -> Self {
        self.keep = count;
        self
    }

    /// Calls `hook` before each change that a save makes to the disk. If it returns an error, the
    /// change fails with that error. Use it to test how a program copes with a full or slow disk.
    /// A panic fails the change too, and the hook is not called again.
    pub fn before_io(
        mut self,
        hook: impl Fn(Operation, &Path) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.hook = Some(Arc::new(hook));
        self
    }

    /// Creates `directory` if need be, locks it, and removes what a killed save left behind.
    ///
    /// A directory with a checkpoint of a later format version is refused and left as it is.
    /// If the last writer has just been killed, this waits for up to 30 seconds for it to exit. If it
    /// was on another node or in another container, this waits for up to 10 seconds to see that it
    /// gives no sign of life.
    pub fn open(self, directory: impl AsRef<Path>) -> Result<Checkpoints> {
        let directory = directory.as_ref();
        if self.keep == 0 {
            return Err(Error::invalid("`keep`", "at least 1", 0));
        }
        let created = !directory.join(DATA).exists();
        fs::create_dir_all(directory.join(DATA)).map_err(Error::io("create", directory))?;
        let root = fs::canonicalize(directory).map_err(Error::io("open", directory))?;
        let claim = lock::claim(&root)?;
        if created {
            sync_parent(&root);
        }

        let mut kept = Kept::default();
        for number in manifest::manifest_numbers(&root)? {
            match Manifest::read(&manifest::manifest_path(&root, number)) {
                Err(error @ Error::Version { .. }) => return Err(error),
                manifest => kept.insert(number, manifest.ok().as_ref().map(Summary::of)),
            }
        }
        let next_number = kept.last_before(u64::MAX).map_or(1, |number| number + 1);
        let shared = Shared {
            disk: Disk::new(root, claim, self.hook),
            keep: self.keep,
            kept: Arc::new(Mutex::new(kept)),
            patrol: Mutex::default(),
        };
        shared.remove_unused_files();
        Ok(Checkpoints {
            shared: Arc::new(shared),
            next_number,
            running: None,
            unreported: Arc::default(),
        })
    }
}

impl Checkpoints {
    /// Opens `directory` with the default settings: see [`CheckpointsBuilder::open`].
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(directory)
    }

    /// The default settings, to change.
    pub fn builder() -> CheckpointsBuilder {
        CheckpointsBuilder { keep: 2, hook: None }
    }

    /// The directory, as an absolute path.
    pub fn directory(&self) -> &Path {
        self.shared.disk.root()
    }

    /// The checkpoint that was saved last, if there is one.
    ///
    /// A damaged manifest is an error, never skipped: use [`list`](Self::list) to fall back.
    pub fn latest(&self) -> Result<Option<Checkpoint>> {
        self.list().next().transpose()
    }

    /// The completed checkpoints, from the one saved last to the oldest.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// # let mut checkpoints = stepwell_streams::Checkpoints::open(&directory)?;
    /// # checkpoints.begin(1).commit()?.wait()?;
    /// let newest_whole = checkpoints.list().flatten().find(|checkpoint| checkpoint.verify().is_ok());
    /// # assert!(newest_whole.is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn list(&self) -> impl Iterator<Item = Result<Checkpoint>> + use<> {
        let (root, kept) = (self.directory().to_owned(), self.shared.kept.clone());
        let mut before = u64::MAX;
        std::iter::from_fn(move || {
            let mut kept = kept.lock();
            before = kept.last_before(before)?;
            let checkpoint = Checkpoint::open(&root, before);
            Some(checkpoint.inspect(|own| kept.add_reader(own.manifest())))
        })
    }

    /// Whether a save is being written.
    pub fn is_saving(&self) -> bool {
        self.running.as_ref().is_some_and(|(_, end)| !end.has_come())
    }

    /// Waits for the save being written, and returns any failure whose [`Saving`] was dropped unasked.
    ///
    /// An [`Interrupt`](crate::Interrupt) or [`with_timeout`](crate::with_timeout) ends the wait,
    /// and not the save.
    pub fn wait(&mut self) -> Result<()> {
        self.await_save()?;
        self.unreported.lock().pop_front().map_or(Ok(()), Err)
    }

    /// Removes the checkpoints whose step `wanted` rejects, for a rule of your own beside
    /// [`keep`](CheckpointsBuilder::keep). It first waits for the save being written, and removes
    /// nothing if that wait is interrupted. One that cannot be read or removed stays.
    ///
    /// ```
    /// # let directory = tempfile::tempdir()?;
    /// let mut checkpoints = stepwell_streams::Checkpoints::builder().keep(usize::MAX).open(&directory)?;
    /// for step in 1..=5 {
    ///     checkpoints.begin(step).value("step", &step).commit()?;
    /// }
    /// checkpoints.retain(|step| step % 2 == 0);
    /// assert!(checkpoints.list().flatten().map(|checkpoint| checkpoint.step()).eq([4, 2]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retain(&mut self, mut wanted: impl FnMut(u64) -> bool) {
        if self.await_save().is_err() {
            return;
        }
        let readable = Vec::from_iter(self.shared.kept.lock().readable());
        for (number, _) in readable.into_iter().filter(|(_, step)| !wanted(*step)) {
            self.shared.remove_checkpoint(number);
        }
        self.shared.remove_unused_files();
    }

    /// Waits for the save before, and gives the next its number.
    pub(super) fn next_number(&mut self) -> Result<u64> {
        self.await_save()?;
        self.next_number += 1;
        Ok(self.next_number - 1)
    }

    fn await_save(&mut self) -> Result<()> {
        if let Some((_, end)) = &self.running {
            end.wait()?;
        }
        self.join();
        Ok(())
    }

    fn join(&mut self) {
        if let Some((thread, _)) = self.running.take() {
            _ = thread.join(); // It catches its own panics.
        }
    }

    pub(super) fn disk(&self) -> &Disk {
        &self.shared.disk
    }

    pub(super) fn start(&mut self, plan: Result<Plan>) -> Result<Saving> {
        let plan = plan.and_then(|plan| self.wait().map(|()| plan)).inspect_err(|_| {
            // The draft may have written files. If its wait was interrupted, it has not.
            if self.running.is_none() {
                self.shared.remove_unused_files();
            }
        })?;
        let (saving, finish) = Saving::new(plan.step, self.unreported.clone());
        let shared = self.shared.clone();
        let thread = thread::Builder::new()
            .name("stepwell-save".into())
            .spawn(move || finish(catch_panic(|| shared.run(plan))));
        self.running = Some((thread.map_err(Error::other)?, saving.end()));
        Ok(saving)
    }
}

impl Shared {
    fn run(&self, Plan { number, step, entries, lineages }: Plan) -> Result<Saved> {
        let root = self.disk.root();
        let patrol = &mut self.patrol.lock();
        let result = catch_panic(|| save(&self.disk, number, step, entries, patrol));
        let result = result.map(|(manifest, saved)| {
            self.kept.lock().insert(number, Some(Summary::of(&manifest)));
            let manifest = Arc::new(manifest);
            for (part, lineage) in &lineages {
                lineage.record(root, &manifest, part);
            }
            tracing::debug!(step, saved.bytes_written, saved.bytes_shared, "saved a checkpoint");
            let old = self.kept.lock().older_than_last(self.keep);
            old.into_iter().for_each(|number| self.remove_checkpoint(number));
            saved
        });
        if let Err(Error::Damaged { .. } | Error::Io { action: "open" | "read", .. }) = result {
            // A shared file is bad, so the next save must write everything from memory.
            lineages.iter().for_each(|(_, lineage)| lineage.forget(root));
        }
        if result.is_err() && manifest::manifest_path(root, number).exists() {
            // It was renamed but not synced, and could not be taken back: its files must stay too.
            self.kept.lock().insert(number, None);
        }
        self.remove_unused_files();
        result
    }

    /// Removes a manifest. If that fails the checkpoint is kept, and the next save tries again.
    fn remove_checkpoint(&self, number: u64) {
        // Forgotten first, so that `list` never looks for a manifest that has just gone.
        let summary = self.kept.lock().remove(number);
        if !self.disk.remove(&manifest::manifest_path(self.disk.root(), number)) {
            self.kept.lock().insert(number, summary);
        }
    }

    /// Removes the data files that no checkpoint and no reader needs. No save may be writing.
    fn remove_unused_files(&self) {
        let names = manifest::file_names(&self.disk.root().join(DATA)).unwrap_or_default();
        let unused = self.kept.lock().unused(names);
        let draft = Some(self.disk.root().join(DRAFT)).filter(|draft| draft.exists());
        for path in unused.iter().map(|name| self.disk.data(name)).chain(draft) {
            self.disk.remove(&path);
        }
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        self.join();
    }
}

impl fmt::Debug for Checkpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoints")
            .field("directory", &self.directory())
            .field("keep", &self.shared.keep)
            .finish()
    }
}

impl fmt::Debug for CheckpointsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckpointsBuilder").field("keep", &self.keep).finish_non_exhaustive()
    }
}
