//! A list of plain values that a checkpoint can hold on to without copying it.
//!
//! The values lie in *blocks* of 4 KiB. Freezing a table shares its blocks with the save, and the first write
//! to a shared block copies that block. Thirty-two blocks make a *section*, which is saved as one blob, and is
//! the same section in every freeze until one of its blocks changes:
//!
//! ```text
//! freeze              | section A | section B |
//! write to block 40   | section A | none yet  |   block 40 is copied, if the save still needs it
//! freeze              | section A | section C |   only C has to be written
//! ```
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::{fmt, hint, iter, slice};

use bytemuck::Pod;

use super::frozen::{BLOCK_BYTES, Block, Frozen, Section};

const BLOCKS_IN_SECTION: usize = 32;

pub(crate) struct Table<T> {
    /// They have room for at least `len` values.
    blocks: Vec<HeldBlock>,
    len: usize,
    /// How many blocks the first section has lost at its front.
    dropped_blocks: usize,
    /// The sections of the last freeze that have not been written to since.
    sections: Vec<Option<Arc<Section>>>,
    values: PhantomData<T>,
}

struct HeldBlock {
    block: Arc<Block>,
    /// True only if no one else has the block. Asking the `Arc` would cost more than a write does.
    is_exclusive: bool,
}

impl<T: Pod> Table<T> {
    pub(crate) const BLOCK_LEN: usize = {
        assert!(
            BLOCK_BYTES.is_multiple_of(size_of::<T>()) && align_of::<T>() <= align_of::<Block>()
        );
        BLOCK_BYTES / size_of::<T>()
    };

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        (index < self.len).then(|| &self.block_with(index)[index % Self::BLOCK_LEN])
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        (index < self.len).then(|| &mut self[index])
    }

    /// The `count` values from `index` on, which lie in one block.
    #[inline]
    pub(crate) fn slice(&self, index: usize, count: usize) -> &[T] {
        &self.block_with(index)[index % Self::BLOCK_LEN..][..count]
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = T> {
        (0..self.len).map(|index| self[index])
    }

    #[inline(always)]
    fn block_with(&self, index: usize) -> &[T] {
        assert!(index < self.len);
        // SAFETY: the blocks cover `len` values. A block is initialized, is aligned for `T`, and has room
        // for `BLOCK_LEN` of them, and any bytes are a valid `T`.
        unsafe {
            let held = self.blocks.get_unchecked(index / Self::BLOCK_LEN);
            slice::from_raw_parts(Arc::as_ptr(&held.block).cast(), Self::BLOCK_LEN)
        }
    }

    #[inline(always)]
    fn block_with_mut(&mut self, index: usize) -> &mut [T] {
        assert!(index < self.len);
        let number = index / Self::BLOCK_LEN;
        // SAFETY: the blocks cover `len` values.
        if !unsafe { self.blocks.get_unchecked(number) }.is_exclusive {
            self.make_exclusive(number);
        }
        // SAFETY: as in `block_with`, and this table, which is borrowed mutably, has the only `Arc`.
        unsafe {
            let held = self.blocks.get_unchecked(number);
            slice::from_raw_parts_mut(Arc::as_ptr(&held.block).cast_mut().cast(), Self::BLOCK_LEN)
        }
    }

    #[cold]
    fn make_exclusive(&mut self, number: usize) {
        self.forget_section_of(number);
        let held = &mut self.blocks[number];
        Arc::make_mut(&mut held.block);
        held.is_exclusive = true;
    }

    fn forget_section_of(&mut self, block: usize) {
        let number = (self.dropped_blocks + block) / BLOCKS_IN_SECTION;
        if let Some(section) = self.sections.get_mut(number) {
            *section = None;
        }
    }

    #[cold]
    fn add_block(&mut self) {
        self.blocks.push(HeldBlock { block: Arc::default(), is_exclusive: true });
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        let index = self.len;
        if index == self.blocks.len() * Self::BLOCK_LEN {
            self.add_block();
        }
        self.len += 1;
        self[index] = value;
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let last = self[self.len.checked_sub(1)?];
        self.len -= 1;
        Some(last)
    }

    /// Pushes `value` until there are at least `len`.
    #[inline]
    pub(crate) fn grow_to(&mut self, len: usize, value: T) {
        (self.len..len).for_each(|_| self.push(value));
    }

    pub(crate) fn swap(&mut self, a: usize, b: usize) {
        (self[a], self[b]) = (self[b], self[a]);
    }

    /// Removes the first [`Self::BLOCK_LEN`] values, and keeps their memory for later ones.
    pub(crate) fn drop_first_block(&mut self) {
        self.len = self.len.checked_sub(Self::BLOCK_LEN).expect("the first block is full");
        self.forget_section_of(0);
        self.blocks.rotate_left(1);
        self.dropped_blocks = (self.dropped_blocks + 1) % BLOCKS_IN_SECTION;
        if self.dropped_blocks == 0 && !self.sections.is_empty() {
            self.sections.remove(0);
        }
    }

    /// Makes it equal to `values`, and writes only to the blocks that differ.
    pub(crate) fn assign(&mut self, values: &[T]) {
        self.len = self.len.min(values.len());
        self.grow_to(values.len(), T::zeroed());
        for (index, values) in (0..).step_by(Self::BLOCK_LEN).zip(values.chunks(Self::BLOCK_LEN)) {
            let bytes = bytemuck::cast_slice::<T, u8>;
            if bytes(self.slice(index, values.len())) != bytes(values) {
                self.block_with_mut(index)[..values.len()].copy_from_slice(values);
            }
        }
    }

    /// The values as they are now.
    pub(crate) fn freeze(&mut self) -> Frozen {
        let (mut blocks, mut bytes_left) = (&mut self.blocks[..], self.len * size_of::<T>());
        let mut earlier = std::mem::take(&mut self.sections).into_iter();
        let mut block_count = BLOCKS_IN_SECTION - self.dropped_blocks;
        while bytes_left > 0 {
            let bytes = bytes_left.min(block_count * BLOCK_BYTES);
            let own =
                blocks.split_off_mut(..bytes.div_ceil(BLOCK_BYTES)).expect("they cover `len`");
            let unchanged = earlier.next().flatten().filter(|section| section.len() == bytes);
            let new = || Arc::new(Section::of_blocks(share(own), bytes));
            self.sections.push(Some(unchanged.unwrap_or_else(new)));
            (bytes_left, block_count) = (bytes_left - bytes, BLOCKS_IN_SECTION);
        }
        Frozen::of_sections(self.sections.iter().flatten().cloned().collect())
    }
}

fn share(blocks: &mut [HeldBlock]) -> Vec<Arc<Block>> {
    // Each count is a cache miss. Reads of them overlap, and the atomic additions of `clone` would not.
    blocks.iter().for_each(|held| _ = hint::black_box(Arc::strong_count(&held.block)));
    blocks.iter_mut().for_each(|held| held.is_exclusive = false);
    blocks.iter().map(|held| held.block.clone()).collect()
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let (blocks, sections) = Default::default();
        Self { blocks, len: 0, dropped_blocks: 0, sections, values: PhantomData }
    }
}

impl<T: Pod> Index<usize> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        &self.block_with(index)[index % Self::BLOCK_LEN]
    }
}

impl<T: Pod> IndexMut<usize> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.block_with_mut(index)[index % Self::BLOCK_LEN]
    }
}

impl<T: Pod> iter::FromIterator<T> for Table<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut table = Self::default();
        values.into_iter().for_each(|value| table.push(value));
        table
    }
}

impl<T: Pod> Clone for Table<T> {
    fn clone(&self) -> Self {
        self.iter().collect()
    }
}

impl<T> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("len", &self.len).finish()
    }
}

#[cfg(test)]
mod tests {
    use stepwell_streams::Rng;

    use super::*;

    fn values_of(frozen: &Frozen) -> Vec<u64> {
        let mut bytes = Vec::new();
        frozen.sections().for_each(|section| section.write(&mut bytes).unwrap());
        crate::mem::words::decode(&bytes).collect()
    }

    #[test]
    fn every_freeze_keeps_the_values_of_its_moment() {
        let (mut table, mut plain, mut rng) = (Table::default(), Vec::new(), Rng::new(1, 0));
        let mut freezes = Vec::new();
        for _ in 0..400 {
            match rng.below(8) {
                0..3 => (0..rng.below(1500)).map(|_| rng.u64()).for_each(|value| {
                    table.push(value);
                    plain.push(value);
                }),
                3 => (0..rng.below(700)).for_each(|_| assert_eq!(table.pop(), plain.pop())),
                4 if plain.len() >= Table::<u64>::BLOCK_LEN => {
                    table.drop_first_block();
                    plain.drain(..Table::<u64>::BLOCK_LEN);
                }
                5 if !plain.is_empty() => {
                    let index = rng.below(plain.len() as u64) as usize;
                    plain[index] = rng.u64();
                    if index.is_multiple_of(2) {
                        table[index] = plain[index]
                    } else {
                        table.assign(&plain)
                    }
                }
                _ => freezes.push((table.freeze(), plain.clone())),
            }
        }
        assert!(freezes.iter().any(|(frozen, _)| frozen.sections().count() > 2));
        assert!(freezes.iter().all(|(frozen, expected)| values_of(frozen) == *expected));
    }

    #[test]
    fn only_the_section_that_changed_is_new() {
        let mut table = Table::from_iter(0..50_000u64);
        let before = table.freeze();
        table[20_000] = 0;
        let after = table.freeze();
        let is_same = before.sections().zip(after.sections()).map(|(a, b)| Arc::ptr_eq(a, b));
        assert_eq!(Vec::from_iter(is_same), [true, false, true, true]);
    }
}
