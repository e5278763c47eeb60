//! Plain values that name things: steps and items for users, slots and locations for the modules above.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use stepwell_batch::{DType, Tensor};

use crate::error::{Error, Result};

const INDEX_BITS: u32 = 56;
const WRITER_BITS: u32 = 40;

/// Names one step for ever. Batches carry ids under `step_id`, as two `u64` on a last axis; padding
/// has zeros there.
///
/// ```
/// use stepwell_replay::{Replay, StepId, batch};
///
/// let replay = Replay::builder().build()?;
/// replay.writer().add_many(&batch! { "x" => [1u8, 2] })?;
/// let ids = StepId::from_tensor(replay.positions().all()?.get("step_id")?)?;
/// assert_eq!((ids[1].replay(), ids[1].writer(), ids[1].index()), (replay.identity(), 0, 1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(u128);

impl StepId {
    #[inline]
    pub(crate) fn new(replay: u32, writer: u64, index: u64) -> Self {
        Self(
            (u128::from(replay) << WRITER_BITS | u128::from(writer)) << INDEX_BITS
                | u128::from(index),
        )
    }

    /// The id with this [`replay`](Self::replay), [`writer`](Self::writer) and [`index`](Self::index),
    /// unless the writer has over 40 bits or the index over 56.
    ///
    /// ```
    /// use stepwell_replay::StepId;
    ///
    /// assert_eq!(StepId::from_parts(9, 2, 5).map(StepId::index), Some(5));
    /// assert_eq!(StepId::from_parts(9, 1 << 40, 5), None);
    /// ```
    #[inline]
    pub fn from_parts(replay: u32, writer: u64, index: u64) -> Option<Self> {
        (writer >> WRITER_BITS | index >> INDEX_BITS == 0).then(|| Self::new(replay, writer, index))
    }

    /// The ids in a `u64[..., 2]` tensor, in row-major order.
    ///
    /// It also takes the same bytes as `i64[..., 2]`, which suits torch, and as `u32[..., 4]` or
    /// `i32[..., 4]`, which suit JAX. So does every call that takes ids.
    pub fn from_tensor(ids: &Tensor) -> Result<Vec<Self>> {
        require_ids(ids)?;
        let ids = ids.to_contiguous()?;
        let (ids, _) = ids.as_bytes().expect("it was made contiguous").as_chunks::<16>();
        Ok(ids.iter().map(|&bytes| Self::from(bytemuck::cast::<_, [u64; 2]>(bytes))).collect())
    }

    /// The same ids in another of the forms that [`from_tensor`](Self::from_tensor) takes.
    ///
    /// ```
    /// use stepwell_replay::{DType, Replay, StepId, batch};
    ///
    /// let replay = Replay::builder().build()?;
    /// replay.writer().add(&batch! { "x" => 1u8 })?;
    /// let ids = StepId::recast(replay.sample(8)?.get("step_id")?, DType::I32)?;
    /// assert_eq!(ids.shape(), [8, 4]);
    /// assert_eq!(StepId::from_tensor(&ids)?[0].replay(), replay.identity());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn recast(ids: &Tensor, dtype: DType) -> Result<Tensor> {
        require_ids(ids)?;
        let words = words_of_id(dtype)
            .ok_or_else(|| Error::invalid("dtype", "u64, i64, u32 or i32", dtype))?;
        let shape = [&ids.shape()[..ids.rank() - 1], &[words]].concat();
        let ids = ids.to_contiguous()?;
        Ok(Tensor::from_bytes(dtype, &shape, ids.as_bytes().expect("it was made contiguous"))?)
    }

    /// The [identity](crate::Replay::identity) of its replay, or 0 for padding.
    #[inline]
    pub fn replay(self) -> u32 {
        (self.0 >> (INDEX_BITS + WRITER_BITS)) as u32
    }

    /// Whether it stands for padding, and not for a step.
    #[inline]
    pub fn is_padding(self) -> bool {
        self.0 == 0
    }

    /// The number of its writer. Writers count from 0, in the order in which they were made.
    #[inline]
    pub fn writer(self) -> u64 {
        (self.0 >> INDEX_BITS) as u64 & ((1 << WRITER_BITS) - 1)
    }

    /// Its place among its writer's steps, from 0. Where observations are shared, each episode's
    /// first observation takes a place of its own.
    #[inline]
    pub fn index(self) -> u64 {
        self.0 as u64 & ((1 << INDEX_BITS) - 1)
    }
}

/// The length of the last axis of ids in `dtype`, if they have such a form.
pub(crate) fn words_of_id(dtype: DType) -> Option<usize> {
    match dtype {
        DType::U64 | DType::I64 => Some(2),
        DType::U32 | DType::I32 => Some(4),
        _ => None,
    }
}

fn require_ids(ids: &Tensor) -> Result<()> {
    let expected = "step ids, u64[..., 2], or their bytes as i64[..., 2] or u32[..., 4]";
    match (words_of_id(ids.dtype()), ids.shape().last()) {
        (Some(words), Some(&len)) if words == len => Ok(()),
        (Some(4), Some(2)) => {
            let got = format_args!(
                "{ids}. JAX narrows ids to 32 bits unasked, and no cast brings them back: view them \
                 as u32[..., 4] before they go to a device"
            );
            Err(Error::invalid("ids", expected, got))
        }
        _ => Err(Error::invalid("ids", expected, ids)),
    }
}

impl From<[u64; 2]> for StepId {
    #[inline]
    fn from([high, low]: [u64; 2]) -> Self {
        Self(u128::from(high) << 64 | u128::from(low))
    }
}

impl From<StepId> for [u64; 2] {
    #[inline]
    fn from(id: StepId) -> Self {
        [(id.0 >> 64) as u64, id.0 as u64]
    }
}

/// Names one item for as long as the replay holds it. After its removal a new item may get the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ItemId(usize);

impl ItemId {
    /// A number to index a `Vec` with. The numbers in use stay below the most steps that the replay
    /// has held, plus 128 for each writer.
    #[inline]
    pub fn index(self) -> usize {
        self.0
    }

    /// The id whose [`index`](Self::index) this is.
    #[inline]
    pub fn from_index(index: usize) -> Self {
        Self(index)
    }
}

/// The rows in a page of the index: as many as a word has bits.
pub(crate) const PAGE_ROWS: u64 = 64;

/// A held row's place in the index's tables: its page's number times 64, plus its place in that page.
///
/// An item's id is the slot of its anchor step, so items need no table of their own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot(usize);

impl Slot {
    /// The slot of a lane's row number `row`, which is in `page`.
    #[inline(always)]
    pub(crate) fn new(page: u32, row: u64) -> Self {
        Self(page as usize * PAGE_ROWS as usize + (row % PAGE_ROWS) as usize)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub(crate) fn page(self) -> usize {
        self.0 / PAGE_ROWS as usize
    }

    #[inline(always)]
    pub(crate) fn place_in_page(self) -> u32 {
        (self.0 % PAGE_ROWS as usize) as u32
    }

    /// Its bit in its page's word.
    #[inline(always)]
    pub(crate) fn bit(self) -> u64 {
        1 << self.place_in_page()
    }

    /// The slot of the lane's row before, if that is in the same page.
    #[inline(always)]
    pub(crate) fn previous_in_page(self) -> Option<Self> {
        (self.place_in_page() > 0).then(|| Self(self.0 - 1))
    }
}

impl From<ItemId> for Slot {
    #[inline(always)]
    fn from(item: ItemId) -> Self {
        Self(item.0)
    }
}

impl From<Slot> for ItemId {
    #[inline(always)]
    fn from(anchor: Slot) -> Self {
        Self(anchor.0)
    }
}

/// Where a row's bytes are: a chunk of the store, and a row of that chunk.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Location {
    pub chunk: u32,
    pub row: u32,
}

impl Location {
    /// That of the row which is so many `rows` later in the same chunk.
    #[inline(always)]
    pub(crate) fn after(self, rows: u32) -> Self {
        Self { row: self.row.wrapping_add(rows), ..self }
    }
}

/// Consecutive rows of one chunk, or rows of zeros.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub chunk: u32,
    pub row: u32,
    pub len: u32,
}

impl Run {
    /// Rows of zeros, which are in a chunk that does not exist.
    #[inline(always)]
    pub(crate) fn padding(len: u32) -> Self {
        Self { chunk: u32::MAX, row: 0, len }
    }

    #[inline(always)]
    pub(crate) fn rows(self) -> Range<usize> {
        self.row as usize..(self.row + self.len) as usize
    }
}
