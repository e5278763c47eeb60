//! A replay in one file, and looking at a saved one.

use std::fmt;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;

use stepwell_streams::Checkpoint;
use stepwell_streams::checkpoint::{PartReader, save_part, write_part};

use super::builder::Builder;
use super::replay::Replay;
use crate::config::Role;
use crate::error::{Result, require};
use crate::ops::{Description, Saved};

impl Replay {
    /// Writes the replay with its settings to one file, for [`load`](Self::load).
    ///
    /// Whenever the process is killed, `path` is the old file or the new one, whole. Steps go straight
    /// from the store to the file, and other threads may add and sample meanwhile. For saves that run in the
    /// background and write only what is new, use [`Checkpoints`](crate::Checkpoints).
    ///
    /// ```
    /// use stepwell_replay::{Prioritized, Replay, batch};
    ///
    /// # let directory = tempfile::tempdir()?;
    /// # let path = directory.path().join("replay.stepwell");
    /// let replay = Replay::builder().windows(2).selector(Prioritized::new(0.6)).build()?;
    /// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3, 4] })?;
    /// replay.save(&path)?;
    /// assert_eq!(Replay::load(&path)?.sample(16)?, replay.sample(16)?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(save_part(self, path)?)
    }

    /// Writes to `out` what [`save`](Self::save) would, for [`SavedReplay::from_reader`].
    pub fn write_to(&self, out: impl Write) -> Result<()> {
        Ok(write_part(self, out)?)
    }

    /// The replay that [`save`](Self::save) wrote, with its settings. It gives the batches that the
    /// original would. To change a setting, or to pass a selector or a reward function of your own again,
    /// see [`SavedReplay`].
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let saved = SavedReplay::open(path)?;
        saved.builder()?.load(&saved)
    }
}

impl Builder {
    /// Like [`restore`](Self::restore), for a [`SavedReplay`].
    ///
    /// Episodes that were in progress stay so until the replay gets a writer. Then those that are not
    /// [resumed](Self::resume_writer) end as truncated.
    pub fn load(self, saved: &SavedReplay) -> Result<Replay> {
        Ok(Replay(Arc::new(self.0.load(saved.0.part())?)))
    }
}

/// A replay in a file or in a checkpoint, whose steps have not been read yet.
///
/// ```
/// use stepwell_replay::{Capacity, Replay, SavedReplay, batch};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("replay.stepwell");
/// let replay = Replay::builder().windows(2).build()?;
/// replay.writer().add_many(&batch! { "x" => [1u8, 2, 3, 4] })?;
/// replay.save(&path)?;
///
/// let saved = SavedReplay::open(&path)?;
/// assert_eq!(saved.describe()?.steps, 4);
/// let smaller = saved.builder()?.capacity(Capacity::Steps(2)).load(&saved)?;
/// assert_eq!(smaller.sample(1)?.as_slice::<u8>("x")?, [3, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SavedReplay(Saved);

impl SavedReplay {
    /// The file that [`Replay::save`] wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let got = "a directory: a replay in a checkpoint is read with `SavedReplay::in_checkpoint`";
        require(!path.as_ref().is_dir(), "path", "the file of one replay", got)?;
        Saved::new(PartReader::open(path)?).map(Self)
    }

    /// What [`Replay::write_to`] wrote, which must be all of `input`.
    pub fn from_reader(input: impl Read + Seek + Send + 'static) -> Result<Self> {
        Saved::new(PartReader::from_reader(input)?).map(Self)
    }

    /// The replay that `checkpoint` holds as `name`.
    pub fn in_checkpoint(checkpoint: &Checkpoint, name: &str) -> Result<Self> {
        Saved::new(checkpoint.part(name)?).map(Self)
    }

    /// What it holds. This reads its index, and none of its steps.
    pub fn describe(&self) -> Result<Description> {
        self.0.describe()
    }

    /// As [`Replay::note`].
    pub fn note(&self) -> &str {
        self.0.note()
    }

    /// As [`Replay::key`].
    pub fn key(&self, role: Role) -> Option<&str> {
        Some(self.0.key(role)).filter(|&key| key != Role::NO_KEY)
    }

    /// Its settings, to be changed if need be and ended with [`Builder::load`].
    ///
    /// No code is saved. If it had a selector of your own, give [`Builder::selector`] a new one, and if it
    /// had [`Hindsight`](crate::Hindsight), call [`Builder::hindsight_reward`]. Otherwise the load fails.
    /// This call fails for a checkpoint that does not hold its settings.
    pub fn builder(&self) -> Result<Builder> {
        self.0.blueprint().map(Builder)
    }

    /// Settings under which any saved replay loads, to look at its steps: all are kept in memory, its
    /// items are drawn uniformly, and no goal is relabelled.
    pub fn builder_for_reading(&self) -> Result<Builder> {
        self.0.blueprint_for_reading().map(Builder)
    }
}

impl fmt::Debug for SavedReplay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedReplay").finish_non_exhaustive()
    }
}
