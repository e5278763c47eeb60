//! Sets of places among the steps that come, or go, at once.

/// It yields them in ascending order.
#[derive(Clone, Copy, Default)]
pub(crate) struct Places(u128);

impl Places {
    /// Every place is below this. So many lanes' entries stay in the nearest cache from one pass to the next.
    pub(crate) const LIMIT: usize = u128::BITS as usize;

    /// The places of the set `bits`.
    #[inline(always)]
    pub(crate) fn from_bits(bits: u128) -> Self {
        Self(bits)
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, place: usize) {
        self.0 |= 1 << place;
    }

    #[inline(always)]
    pub(crate) fn has_first(self) -> bool {
        self.0 & 1 == 1
    }
}

impl Iterator for Places {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let place = (self.0 != 0).then_some(self.0.trailing_zeros() as usize)?;
        self.0 &= self.0 - 1;
        Some(place)
    }
}
