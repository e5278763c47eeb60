//! The memory of one output.

use std::ops::Range;
use std::sync::Arc;

use crate::mem::{Block, Log};

/// An output while it is being filled.
pub(super) enum Buffer {
    Pooled(Block),
    Strings(Vec<String>),
    Stored(StoredRows),
}

/// The store's own memory.
pub(super) struct StoredRows(pub(super) Arc<Log>, pub(super) Range<usize>);

impl AsRef<[u8]> for StoredRows {
    fn as_ref(&self) -> &[u8] {
        &self.0.immutable().expect("only rows that never change are lent")[self.1.clone()]
    }
}

impl Buffer {
    /// The bytes that are to be filled.
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Pooled(block) => block.as_mut(),
            Self::Strings(_) | Self::Stored(_) => &mut [],
        }
    }
}
