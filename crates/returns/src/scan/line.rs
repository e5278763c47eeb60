//! One line of a tile, from which the kernels take a vector at a time.

use fearless_simd::prelude::*;

use super::estimator::{Estimator, Flags, Kind, Scan};
use super::prefetch::prefetch_after;
use crate::float::Vector;

/// The arrays that an estimator works on, all of one length. Those that it does not read are empty.
pub(super) struct Line<'a, V: Vector, const I: usize, const O: usize, const DISCOUNTED: bool> {
    pub(super) simd: V::Token,
    pub(super) kind: Kind,
    pub(super) inputs: [&'a [V::Array]; I],
    pub(super) discount: &'a [V::Array],
    pub(super) terminated: &'a [V::Bools],
    pub(super) truncated: &'a [V::Bools],
    pub(super) mask: &'a [V::Bools],
    pub(super) outputs: [&'a mut [V::Array]; O],
}

impl<V: Vector, const I: usize, const O: usize, const DISCOUNTED: bool>
    Line<'_, V, I, O, DISCOUNTED>
{
    #[inline(always)]
    pub(super) fn vectors(&self) -> usize {
        self.outputs[0].len()
    }

    /// Whether a step of the vector at `index` is terminated or truncated.
    #[inline(always)]
    pub(super) fn has_end(&self, index: usize) -> bool {
        if self.kind != Kind::Episodes {
            return false;
        }
        let truncated = bits::<V>(&self.truncated[index]);
        if DISCOUNTED {
            truncated != 0 || self.terminated(index).any_true()
        } else {
            truncated | bits::<V>(&self.terminated[index]) != 0
        }
    }

    #[inline(always)]
    fn terminated(&self, index: usize) -> V::Mask {
        if DISCOUNTED {
            V::load_array(self.simd, self.discount[index]).simd_eq(V::constant(self.simd, 0.0))
        } else {
            V::mask(self.simd, self.terminated[index])
        }
    }

    /// The flags of a vector that is known to hold no end.
    #[inline(always)]
    pub(super) fn flags_without_ends(&self, index: usize) -> Flags<V> {
        let mut flags = Flags { terminated: None, end: None, discount: None, mask: None };
        if DISCOUNTED {
            flags.discount = Some(V::load_array(self.simd, self.discount[index]));
        }
        if self.kind == Kind::Masked {
            flags.mask = Some(V::mask(self.simd, self.mask[index]));
        }
        flags
    }

    /// The flags of any vector. `opening` has the lanes at which the scan starts.
    #[inline(always)]
    pub(super) fn flags(&self, index: usize, opening: V::Mask) -> Flags<V> {
        let mut flags = self.flags_without_ends(index);
        flags.end = Some(opening);
        if self.kind == Kind::Episodes {
            let terminated = self.terminated(index);
            flags.terminated = Some(terminated);
            flags.end = Some(opening | terminated | V::mask(self.simd, self.truncated[index]));
        }
        flags
    }

    /// Loads the vectors at `index`, puts them through `estimator`, and stores what comes out.
    #[inline(always)]
    pub(super) fn apply<E: Estimator<I, O>>(
        &mut self,
        index: usize,
        flags: Flags<V>,
        estimator: E,
        scan: &mut impl Scan<V>,
    ) {
        let mut inputs = [V::constant(self.simd, 0.0); I];
        for (input, line) in inputs.iter_mut().zip(self.inputs) {
            prefetch_after(&line[index], E::BACKWARD);
            *input = V::load_array(self.simd, line[index]);
        }
        for (line, output) in self.outputs.iter_mut().zip(estimator.apply(inputs, flags, scan)) {
            prefetch_after(&line[index], E::BACKWARD);
            line[index] = output.to_array();
        }
    }
}

/// Zero if all of `bools` are false. It leaves the vector units free.
#[inline(always)]
fn bits<V: Vector>(bools: &V::Bools) -> u64 {
    let words = bools.as_ref().as_chunks().0;
    words.iter().fold(0, |bits, &word| bits | u64::from_ne_bytes(word))
}
