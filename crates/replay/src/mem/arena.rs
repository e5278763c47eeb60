//! Plain values that come and go, and are read at random. Once they are many, they lie on huge pages.
#![allow(unsafe_code)]

use std::alloc::{Layout, handle_alloc_error};
use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;

use super::pool::{ALIGN, Block, Pool, SlabSizes};

const VALUES_IN_BLOCK: usize = 32;

/// Names a value of an [`Arena`], by its place counted from 1.
#[derive(Clone, Copy)]
pub(crate) struct Handle(NonZeroU32);

pub(crate) struct Arena<T> {
    pool: Arc<Pool>,
    blocks: Vec<Block>,
    /// The last of these is used next.
    unused: Vec<Handle>,
    values: PhantomData<T>,
}

impl<T: Pod> Default for Arena<T> {
    fn default() -> Self {
        Self::new(SlabSizes::Growing)
    }
}

impl<T: Pod> Arena<T> {
    pub(crate) fn new(slab_sizes: SlabSizes) -> Self {
        const { assert!(align_of::<T>() <= ALIGN) };
        Self {
            pool: Pool::new(slab_sizes),
            blocks: Vec::new(),
            unused: Vec::new(),
            values: PhantomData,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.blocks.len() * VALUES_IN_BLOCK - self.unused.len()
    }

    /// A value that holds zeros, or whatever its last user left.
    pub(crate) fn add(&mut self) -> Handle {
        if self.unused.is_empty() {
            self.add_block();
        }
        self.unused.pop().expect("a block has values")
    }

    /// Like a `Vec`, it ends the process if there is no memory.
    #[cold]
    fn add_block(&mut self) {
        let (layout, first) =
            (Layout::new::<[T; VALUES_IN_BLOCK]>(), self.blocks.len() * VALUES_IN_BLOCK);
        self.blocks
            .push(self.pool.take(layout.size()).unwrap_or_else(|_| handle_alloc_error(layout)));
        let handle = |place: usize| Handle(NonZeroU32::MIN.saturating_add(place as u32));
        self.unused.extend((first..first + VALUES_IN_BLOCK).rev().map(handle));
    }

    pub(crate) fn remove(&mut self, handle: Handle) {
        self.unused.push(handle);
    }

    /// Keeps only the values of `handles`, which get new ones, and frees the memory of the others.
    pub(crate) fn retain<'a>(&mut self, handles: impl Iterator<Item = &'a mut Handle>) {
        let emptied = Self::new(self.pool.slab_sizes());
        let old = std::mem::replace(self, emptied);
        for handle in handles {
            let value = old.get(std::mem::replace(handle, self.add()));
            *self.get_mut(*handle) = *value;
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: Handle) -> &T {
        // SAFETY: a block is initialized, any bytes are a valid `T`, and only `&mut self` writes to it.
        unsafe { self.address(handle).as_ref() }
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, handle: Handle) -> &mut T {
        // SAFETY: as in `get`, and the arena is borrowed mutably.
        unsafe { self.address(handle).as_mut() }
    }

    #[inline(always)]
    fn address(&self, Handle(number): Handle) -> NonNull<T> {
        let place = number.get() as usize - 1;
        let first = self.blocks[place / VALUES_IN_BLOCK].start().cast::<T>();
        // SAFETY: a block has room for that many values, and is aligned for them.
        unsafe { first.add(place % VALUES_IN_BLOCK) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_apart_through_reuse_and_retaining() {
        let mut arena = Arena::<[u64; 3]>::default();
        let add = |arena: &mut Arena<_>, mark| {
            let handle = arena.add();
            *arena.get_mut(handle) = [mark; 3];
            (handle, mark)
        };
        let mut held = Vec::from_iter((0..200).map(|mark| add(&mut arena, mark)));
        held.drain(20..190).for_each(|(handle, _)| arena.remove(handle));
        held.extend((200..230).map(|mark| add(&mut arena, mark)));
        assert_eq!((arena.len(), arena.blocks.len()), (60, 7));
        arena.retain(held.iter_mut().map(|(handle, _)| handle));
        assert_eq!((arena.len(), arena.blocks.len()), (60, 2));
        assert!(held.iter().all(|&(handle, mark)| *arena.get(handle) == [mark; 3]));
    }
}
