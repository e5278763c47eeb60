//! Bytes as they were at a snapshot, in sections that later snapshots share for as long as they do not change.

use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

pub(super) const BLOCK_BYTES: usize = 4 << 10;

#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Block([u8; BLOCK_BYTES]);

impl Default for Block {
    fn default() -> Self {
        Self([0; BLOCK_BYTES])
    }
}

/// State to be saved. It is public only because a hidden method of `Selector` returns it.
#[derive(Default)]
pub struct Frozen(Vec<Arc<Section>>);

impl Frozen {
    pub(super) fn of_sections(sections: Vec<Arc<Section>>) -> Self {
        Self(sections)
    }

    /// Bytes that every save writes anew.
    pub(crate) fn of_bytes(bytes: Vec<u8>) -> Self {
        let section =
            Section { len: bytes.len(), bytes: Bytes::Whole(bytes), blob: OnceLock::new() };
        Self(Vec::from_iter((section.len > 0).then(|| Arc::new(section))))
    }

    pub(crate) fn followed_by(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|section| section.len).sum()
    }

    pub(crate) fn sections(&self) -> impl Iterator<Item = &Arc<Section>> {
        self.0.iter()
    }
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frozen").field("len", &self.len()).finish()
    }
}

/// Bytes that never change, and are saved as one blob.
pub(crate) struct Section {
    bytes: Bytes,
    len: usize,
    blob: OnceLock<u64>,
}

enum Bytes {
    Whole(Vec<u8>),
    InBlocks(Vec<Arc<Block>>),
}

impl Section {
    /// The first `len` bytes of `blocks`.
    pub(super) fn of_blocks(blocks: Vec<Arc<Block>>, len: usize) -> Self {
        Self { bytes: Bytes::InBlocks(blocks), len, blob: OnceLock::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The number of its blob, which `name_blob` gives the first time.
    pub(crate) fn blob(&self, name_blob: impl FnOnce() -> u64) -> u64 {
        *self.blob.get_or_init(name_blob)
    }

    pub(crate) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.bytes {
            Bytes::Whole(bytes) => out.write_all(bytes),
            Bytes::InBlocks(blocks) => {
                let mut starts = (0..self.len).step_by(BLOCK_BYTES).zip(blocks);
                starts.try_for_each(|(start, block)| {
                    out.write_all(&block.0[..BLOCK_BYTES.min(self.len - start)])
                })
            }
        }
    }
}
