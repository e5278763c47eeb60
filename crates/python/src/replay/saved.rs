//! A replay in a file of its own, in memory, or in a checkpoint.

use std::io::{self, Cursor, Write};
use std::path::PathBuf;

use pyo3::prelude::*;
use stepwell::batch::{DType, Tensor};
use stepwell::replay;

use crate::arguments;
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::lifetime::Owned;

#[pyclass(frozen, module = "stepwell._native.replay")]
pub(super) struct SavedReplay(Owned<replay::SavedReplay>);

impl SavedReplay {
    pub(super) fn inner(&self) -> PyResult<&replay::SavedReplay> {
        self.0.get()
    }
}

#[pymethods]
impl SavedReplay {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(Owned::new(py.detach(|| replay::SavedReplay::open(path))?)))
    }

    /// `file` is an array of bytes, which is not copied.
    #[staticmethod]
    fn from_bytes(file: &Bound<'_, PyAny>) -> Result<Self> {
        let reader = Cursor::new(Bytes(arguments::tensor(file, "replay", DType::U8)?));
        Ok(Self(Owned::new(file.py().detach(|| replay::SavedReplay::from_reader(reader))?)))
    }

    #[staticmethod]
    fn in_checkpoint(py: Python<'_>, checkpoint: &Checkpoint, name: &str) -> Result<Self> {
        let checkpoint = checkpoint.inner()?;
        Ok(Self(Owned::new(py.detach(|| replay::SavedReplay::in_checkpoint(checkpoint, name))?)))
    }

    fn describe(&self) -> Result<String> {
        Ok(self.inner()?.describe()?.to_string())
    }

    fn note(&self) -> PyResult<&str> {
        Ok(self.inner()?.note())
    }
}

struct Bytes(Tensor);

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes().expect("an argument's tensor is contiguous")
    }
}

/// The file that [`replay::Replay::save`] would write.
pub(super) fn to_bytes(replay: &replay::Replay) -> Result<Tensor> {
    let mut file = MemoryFile(Vec::new());
    replay.write_to(&mut file)?;
    Ok(file.0.into())
}

/// Unlike a plain `Vec`, it fails when there is no memory.
struct MemoryFile(Vec<u8>);

impl Write for MemoryFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
