//! What the limits are made of: plain memory on huge pages, and the cheapest random numbers.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use super::uncached;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that no one has touched yet.
pub(crate) struct Pages {
    map: MmapMut,
    len: usize,
}

impl Pages {
    pub(crate) fn new(len: usize) -> Self {
        // Linux aligns a mapping to huge pages if its length is a multiple of them.
        let map =
            MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE)).expect("the machine has the memory");
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Self { map, len }
    }

    /// Pages that have been written to.
    pub(crate) fn used(len: usize) -> Self {
        let mut pages = Self::new(len);
        pages.chunks_mut(4096).enumerate().for_each(|(at, page)| page.fill(at as u8 | 1));
        pages
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[..self.len]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[..self.len]
    }
}

/// A linear congruential generator: one multiplication a draw.
pub(crate) struct Dice(pub(crate) u64);

impl Dice {
    #[inline]
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * bound as u64) >> 32) as usize
    }

    pub(crate) fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.below(256) as u8).collect()
    }
}

/// A ring of rows for each column.
pub(crate) struct Rings {
    pub(crate) columns: Vec<(Pages, usize)>,
    pub(crate) rows: usize,
    /// Whether to push through the cache until the ring wraps.
    pub(crate) is_cached: bool,
    next: usize,
}

impl Rings {
    pub(crate) fn new(
        sizes: impl IntoIterator<Item = usize>,
        rows: usize,
        pages: fn(usize) -> Pages,
    ) -> Self {
        Self {
            columns: sizes.into_iter().map(|size| (pages(size * rows), size)).collect(),
            rows,
            is_cached: false,
            next: 0,
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, step: &[&[u8]]) {
        for ((column, size), value) in self.columns.iter_mut().zip(step) {
            let row = &mut column[self.next * *size..][..*size];
            if self.is_cached { row.copy_from_slice(value) } else { uncached::copy(row, value) }
        }
        self.next = (self.next + 1) % self.rows;
        self.is_cached &= self.next > 0;
    }

    /// Fills `outputs`, one for each column, with random runs of `length` rows.
    pub(crate) fn sample(&self, dice: &mut Dice, length: usize, outputs: &mut Rings) {
        self.sample_each(1, dice, length, outputs);
    }

    /// The same, with each run taken `times` in a row.
    pub(crate) fn sample_each(
        &self,
        times: usize,
        dice: &mut Dice,
        length: usize,
        outputs: &mut Rings,
    ) {
        let bytes: usize = outputs.columns.iter().map(|(column, _)| column.len()).sum();
        self.copy_runs(times, dice, length, outputs, bytes >= *uncached::LARGE_BATCH);
    }

    /// The same, through the caches or past them.
    pub(crate) fn copy_runs(
        &self,
        times: usize,
        dice: &mut Dice,
        length: usize,
        outputs: &mut Rings,
        is_uncached: bool,
    ) {
        let starts = std::iter::repeat_with(|| dice.below(self.rows - length + 1));
        let starts = starts.flat_map(|start| std::iter::repeat_n(start, times));
        for (window, start) in (0..outputs.rows / length).zip(starts) {
            for ((column, size), (output, _)) in self.columns.iter().zip(&mut outputs.columns) {
                let bytes = length * size;
                let (to, from) =
                    (&mut output[window * bytes..][..bytes], &column[start * size..][..bytes]);
                if is_uncached { uncached::copy(to, from) } else { to.copy_from_slice(from) }
            }
        }
        std::hint::black_box(outputs);
    }

    /// Used rings of the same columns, to sample into.
    pub(crate) fn outputs(&self, rows: usize) -> Self {
        Self::new(self.columns.iter().map(|(_, size)| *size), rows, Pages::used)
    }
}
