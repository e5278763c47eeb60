//! What a formula and a kernel know of each other.

use crate::float::Vector;
use crate::math::choose;

/// A formula with `I` input arrays and `O` output arrays.
pub(crate) trait Estimator<const I: usize, const O: usize>: Copy + Sync {
    const KIND: Kind;
    /// Whether the scan runs from the last step to the first.
    const BACKWARD: bool = true;

    /// Computes one vector of steps, and advances `scan` once.
    fn apply<V: Vector>(self, inputs: [V; I], flags: Flags<V>, scan: &mut impl Scan<V>) -> [V; O];
}

/// What an estimator reads besides its inputs, and what it asks of the kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// The one input is `a`, and the one output `y`. Each sequence may have its own decay.
    Sum,
    /// A sum that also calls [`Scan::accumulate`]. Its only end is where the scan starts.
    Gradient,
    /// It reads `truncated`, and either `terminated` or the discounts.
    Episodes,
    /// It reads the mask, and calls [`Scan::advance_where`].
    Masked,
}

impl Kind {
    pub(super) const fn has_ends(self) -> bool {
        matches!(self, Self::Gradient | Self::Episodes)
    }

    pub(super) const fn has_decay_per_sequence(self) -> bool {
        matches!(self, Self::Sum | Self::Gradient)
    }
}

/// What a vector's steps say about their episodes.
///
/// A kernel may give `None` for `terminated` and `end` where no lane is set, and so gets code with
/// no selects.
#[derive(Clone, Copy)]
pub(crate) struct Flags<V: Vector> {
    pub(crate) terminated: Option<V::Mask>,
    /// Terminated, truncated, or the step at which the scan starts.
    pub(crate) end: Option<V::Mask>,
    pub(crate) discount: Option<V>,
    /// The steps that count, for [`Kind::Masked`].
    pub(crate) mask: Option<V::Mask>,
}

/// The terms that the formulas share, as [`Steps`](crate::Steps) defines them.
impl<V: Vector> Flags<V> {
    /// `boot[t] / γ`
    #[inline(always)]
    pub(crate) fn future(self, next_value: V) -> V {
        choose(self.terminated, V::constant(next_value.token(), 0.0), self.discounted(next_value))
    }

    #[inline(always)]
    pub(crate) fn discounted(self, x: V) -> V {
        match self.discount {
            Some(discount) => discount * x,
            None => x,
        }
    }

    /// `δ[t]`
    #[inline(always)]
    pub(crate) fn delta(self, gamma: f64, [reward, next_value, value]: [V; 3]) -> V {
        let (simd, future) = (reward.token(), self.future(next_value));
        let difference = future.mul_sub(V::constant(simd, gamma), value);
        if size_of::<V::Element>() == size_of::<f64>() {
            return difference + reward;
        }
        // What rounding took from γ errs the same way at every step, and the scan would add it up.
        let remainder = gamma - f64::from(gamma as f32);
        difference + future.mul_add(V::constant(simd, remainder), reward)
    }
}

/// The recurrence over one vector of steps, joined to those that came before.
pub(crate) trait Scan<V: Vector> {
    /// No `weight` stands for 1. `end` is that of the vector's [`Flags`], or none for a sum.
    fn advance(&mut self, a: V, weight: Option<V>, end: Option<V::Mask>) -> Scanned<V>;

    /// `y[t] = mask[t] ? a[t] + decay·y[t+1] : y[t+1]`, given an `a` that is zero where masked.
    fn advance_where(&mut self, mask: V::Mask, a: V) -> Scanned<V>;

    /// Adds `x·y` to each step's sequence's total.
    fn accumulate(&mut self, x: V, y: V);
}

pub(crate) struct Scanned<V> {
    pub(crate) y: V,
    /// The `y` of the step scanned just before, which at an end is another episode's.
    pub(crate) next: V,
}
