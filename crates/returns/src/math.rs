//! Arithmetic that the kernels and the estimators share.

use std::f64::consts::{LN_2, LOG2_E};

use fearless_simd::f64x8;
use fearless_simd::prelude::*;

use crate::float::{Element, MAX_LANES, Part, Vector};

/// Zero in place of what is subnormal in `F`, on which many CPUs are slow.
#[inline(always)]
pub(crate) fn flush<F: Element>(value: f64) -> f64 {
    if value.abs() < F::TINY { 0.0 } else { value }
}

/// [`flush`] for the carries of vectors `V`.
#[inline(always)]
pub(crate) fn flush_parts<V: Vector>(simd: V::Token, parts: &mut [Part]) {
    for part in parts {
        let carries = f64x8::load_array(simd, *part);
        let is_tiny = carries.abs().simd_lt(V::Element::TINY);
        // Selecting the result would compile to a masked store, which is slow on AMD's AVX2.
        *part = (carries - is_tiny.select(carries, f64x8::splat(simd, 0.0))).to_array();
    }
}

/// `base` to the powers 0 to 16, flushed.
#[inline(always)]
pub(crate) fn powers<F: Element>(base: f64) -> [f64; MAX_LANES + 1] {
    let mut powers = [1.0; MAX_LANES + 1];
    powers[1] = flush::<F>(base);
    for i in 2..powers.len() {
        powers[i] = flush::<F>(powers[i / 2] * powers[i.div_ceil(2)]);
    }
    powers
}

/// `yes` in the lanes of `mask`, if there is one, and `no` in the others.
#[inline(always)]
pub(crate) fn choose<V: Vector>(mask: Option<V::Mask>, yes: V, no: V) -> V {
    match mask {
        Some(mask) => mask.select(yes, no),
        None => no,
    }
}

/// The smaller of `x` and `limit`. Unlike `min`, it keeps a NaN in `x`.
#[inline(always)]
pub(crate) fn clip<V: Vector>(x: V, limit: f64) -> V {
    // Written by lane, this becomes one instruction on x86; a vector `select` stays two.
    let (limit, mut lanes) = (V::Element::rounded(limit), x.to_array());
    for lane in lanes.as_mut() {
        *lane = if *lane > limit { limit } else { *lane };
    }
    V::load_array(x.token(), lanes)
}

/// The larger of `x` and `limit`, in the same way.
#[inline(always)]
fn raise<V: Vector>(x: V, limit: f64) -> V {
    let (limit, mut lanes) = (V::Element::rounded(limit), x.to_array());
    for lane in lanes.as_mut() {
        *lane = if *lane < limit { limit } else { *lane };
    }
    V::load_array(x.token(), lanes)
}

/// `e^x`, as `2^n · e^r` with `r` small. It overflows to infinity and underflows straight to zero.
#[inline(always)]
pub(crate) fn exp<V: Vector>(x: V) -> V {
    // The first has so few bits that its product with `n` is exact; together they are ln(2).
    const LN_2_HEAD: f64 = 355.0 / 512.0;
    const LN_2_TAIL: f64 = -2.121_944_400_546_905_8e-4;

    let simd = x.token();
    let (max_power, fraction_bits) = (f64::from(V::Element::MAX_POWER), V::Element::FRACTION_BITS);
    // At these bounds, `half_power` below makes the result zero or infinite.
    let x = clip(raise(x, (1.0 - max_power) * LN_2), (max_power + 1.25) * LN_2);
    // Adding `shift` rounds to a whole number, and leaves the biased exponent of 2^(n-1) in the
    // lowest bits. Halving keeps that power finite for the largest finite results.
    let shift = V::constant(simd, (1u64 << fraction_bits) as f64 * 1.5 + max_power - 1.0);
    let shifted = x.mul_add(V::constant(simd, LOG2_E), shift);
    let half_power = V::from_bits(shifted.to_bits() << fraction_bits);
    let n = shifted - shift;
    let r = n.mul_add(V::constant(simd, -LN_2_HEAD), x);
    let r = n.mul_add(V::constant(simd, -LN_2_TAIL), r);

    // Estrin's scheme, whose chain of dependent operations is short. Eight terms reach the
    // precision of `f32` below ln(2) / 2, and fourteen that of `f64`.
    let (square, fourth) = (r * r, (r * r) * (r * r));
    let series = four_terms(4, r, square).mul_add(fourth, four_terms(0, r, square));
    if V::Element::BITS == 32 {
        return series * half_power;
    }
    let rest = two_terms(12, r).mul_add(fourth, four_terms(8, r, square));
    rest.mul_add(fourth * fourth, series) * half_power
}

/// The series' terms from the `first` on, over `r^first`.
#[inline(always)]
fn two_terms<V: Vector>(first: usize, r: V) -> V {
    let [constant, linear] = [DOUBLED_SERIES[first], DOUBLED_SERIES[first + 1]];
    r.mul_add(V::constant(r.token(), linear), V::constant(r.token(), constant))
}

#[inline(always)]
fn four_terms<V: Vector>(first: usize, r: V, square: V) -> V {
    two_terms(first + 2, r).mul_add(square, two_terms(first, r))
}

/// `2 / k!`
const DOUBLED_SERIES: [f64; 14] = {
    let mut terms = [2.0; 14];
    let mut k = 1;
    while k < terms.len() {
        terms[k] = terms[k - 1] / k as f64;
        k += 1;
    }
    terms
};
