//! Packs: blobs laid end to end, so that many share one file and one sync.

use std::io::{self, Write};

use super::checksum;
use super::range::PIECE;
use crate::{Error, Result};

/// Where a pack's bytes go.
pub(super) trait Sink {
    fn put(&mut self, bytes: &[u8]) -> Result<()>;
}

/// A pack that is being written.
pub(super) struct Pack<S> {
    sink: S,
    /// The bytes after the last whole piece. Aligned writes let the system cache the file in large pages.
    buffer: Vec<u8>,
    /// The bytes accepted so far, buffered or not.
    len: u64,
    /// The checksum of the blob so far.
    crc32c: u32,
    /// The sink's error, kept here because a producer may swallow or reword the one it is given.
    failure: Option<Error>,
}

impl<S: Sink> Pack<S> {
    pub(super) fn new(sink: S) -> Self {
        Self { sink, buffer: Vec::new(), len: 0, crc32c: 0, failure: None }
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    /// Appends what `produce` writes, and returns its checksum.
    pub(super) fn append(
        &mut self,
        produce: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<u32> {
        self.crc32c = 0;
        let produced = produce(self);
        self.failure.take().map_or(produced, Err)?;
        Ok(self.crc32c)
    }

    /// Writes what is buffered, and gives the sink back.
    pub(super) fn finish(mut self) -> Result<S> {
        self.write_buffer()?;
        Ok(self.sink)
    }

    fn write_buffer(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.sink.put(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    fn put(&mut self, piece: &[u8]) -> Result<()> {
        self.crc32c = checksum::append(self.crc32c, piece);
        self.len += piece.len() as u64;
        if piece.len() == PIECE {
            return self.sink.put(piece);
        }
        self.buffer.extend_from_slice(piece);
        if self.buffer.len() == PIECE { self.write_buffer() } else { Ok(()) }
    }
}

impl<S: Sink> Write for Pack<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE - self.buffer.len())];
        if self.failure.is_none() {
            self.failure = self.put(piece).err();
        }
        self.failure
            .as_ref()
            .map_or(Ok(piece.len()), |error| Err(io::Error::other(error.to_string())))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
