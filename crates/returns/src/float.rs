//! The two element types, and the vectors of them that the kernels are generic over.

use fearless_simd::prelude::*;
use fearless_simd::{
    f32x8, f32x16, f64x8, mask32x8, mask32x16, mask64x8, u8x16, u32x8, u32x16, u64x4, u64x8,
};

/// The lanes of the smallest vector. SSE and NEON keep it in several registers.
pub(crate) const MIN_LANES: usize = 8;
/// The lanes of the largest vector: an AVX-512 register of `f32`.
pub(crate) const MAX_LANES: usize = 16;

/// `f32` or `f64`.
pub trait Float: Element {}

impl Float for f32 {}
impl Float for f64 {}

/// An `f64` for each of [`MIN_LANES`] lanes, which is one *part* of a vector.
pub(crate) type Part = [f64; MIN_LANES];

pub(crate) use sealed::{Element, Vector};

mod sealed {
    use super::*;

    pub trait Element: SimdFloatElement + Into<f64> + Send + Sync + 'static {
        type EightLanes<S: Simd>: Vector<Token = S, Element = Self>;
        /// The vector that fills an AVX-512 register.
        type FullWidth<S: Simd>: Vector<Token = S, Element = Self>;

        /// The smallest normal number.
        const TINY: f64;
        /// The bits after the binary point.
        const FRACTION_BITS: u32;
        /// The largest power of two.
        const MAX_POWER: i32;

        fn rounded(value: f64) -> Self;
    }

    /// Names a vector's instruction set, so that generic code needs no second parameter for it.
    /// Inside [`Vector`], the compiler would take the name for a cycle.
    pub trait OfLevel {
        type Token: Simd;
    }

    impl<S: Simd> OfLevel for f32x8<S> {
        type Token = S;
    }

    impl<S: Simd> OfLevel for f32x16<S> {
        type Token = S;
    }

    impl<S: Simd> OfLevel for f64x8<S> {
        type Token = S;
    }

    /// What the kernels need besides arithmetic. No register holds sixteen `f64`s, so they widen a
    /// vector one [`Part`] at a time.
    pub trait Vector: OfLevel + SimdFloat<<Self as OfLevel>::Token, Element: Element> {
        /// A `bool` for each lane, as the byte that it is.
        type Bools: Copy + AsRef<[u8]>;

        const PARTS: usize = Self::LEN / MIN_LANES;

        fn mask(simd: Self::Token, bools: Self::Bools) -> Self::Mask;
        fn widen_mask(mask: Self::Mask, part: usize) -> mask64x8<Self::Token>;
        fn widen_part(self, part: usize) -> f64x8<Self::Token>;
        /// Rounds the first [`Self::PARTS`] of `parts`.
        fn from_parts(simd: Self::Token, parts: &[Part]) -> Self;

        /// Of each two lanes, moves the first to the second, or the reverse, and zeroes the other.
        /// `None` where a shuffle does that as well.
        fn shift_pairs(self, _backward: bool) -> Option<Self> {
            None
        }

        /// Gives each lane the `n`th of `powers`, where the scan has met `n` set lanes of `mask` by
        /// then, or 1 if it has met none. `powers` are in the scan's order. `None` where lanes are so
        /// few that a running product is precise enough.
        fn look_up_powers(_powers: Self, _mask: Self::Mask, _backward: bool) -> Option<Self> {
            None
        }

        #[inline(always)]
        fn constant(simd: Self::Token, value: f64) -> Self {
            Self::splat(simd, Self::Element::rounded(value))
        }

        /// Gives each lane what the scan passed `STEPS` lanes before, here or in `before`.
        #[inline(always)]
        fn delayed<const STEPS: usize>(self, before: Self, backward: bool) -> Self {
            if backward {
                return self.slide::<STEPS>(before);
            }
            // A const argument cannot be computed.
            match const { Self::LEN - STEPS } {
                4 => before.slide::<4>(self),
                7 => before.slide::<7>(self),
                8 => before.slide::<8>(self),
                12 => before.slide::<12>(self),
                14 => before.slide::<14>(self),
                15 => before.slide::<15>(self),
                _ => unreachable!("no kernel delays by {STEPS} steps"),
            }
        }
    }
}

impl Element for f32 {
    type EightLanes<S: Simd> = f32x8<S>;
    type FullWidth<S: Simd> = f32x16<S>;

    const TINY: f64 = f32::MIN_POSITIVE as f64;
    const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
    const MAX_POWER: i32 = f32::MAX_EXP - 1;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value as f32
    }
}

impl Element for f64 {
    type EightLanes<S: Simd> = f64x8<S>;
    type FullWidth<S: Simd> = f64x8<S>;

    const TINY: f64 = f64::MIN_POSITIVE;
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    const MAX_POWER: i32 = f64::MAX_EXP - 1;

    #[inline(always)]
    fn rounded(value: f64) -> Self {
        value
    }
}

impl<S: Simd> Vector for f32x8<S> {
    type Bools = [u8; 8];

    #[inline(always)]
    fn mask(simd: S, bools: [u8; 8]) -> mask32x8<S> {
        let own_byte = u32x8::load_array(simd, [0, 1, 2, 3, 4, 5, 6, 7]) * 0x0101_0101;
        let bytes = u64x4::splat(simd, u64::from_ne_bytes(bools));
        let spread = bytes.swizzle_dyn_within_blocks(own_byte.to_bytes());
        spread.bitcast::<u32x8<S>>().cast_signed().simd_gt(0)
    }

    #[inline(always)]
    fn widen_mask(mask: mask32x8<S>, _: usize) -> mask64x8<S> {
        let (low, high) = mask.widen();
        mask.token().combine_mask64x4(low, high)
    }

    #[inline(always)]
    fn widen_part(self, _: usize) -> f64x8<S> {
        let (low, high) = self.widen();
        low.combine(high)
    }

    #[inline(always)]
    fn from_parts(simd: S, parts: &[Part]) -> Self {
        let (low, high) = f64x8::load_array(simd, parts[0]).split();
        low.narrow(high)
    }

    #[inline(always)]
    fn shift_pairs(self, backward: bool) -> Option<Self> {
        // One instruction on x86, where the shuffle is two.
        let pairs = self.bitcast::<u64x4<S>>();
        cfg!(target_endian = "little")
            .then_some(if backward { pairs >> 32 } else { pairs << 32 }.bitcast())
    }
}

impl<S: Simd> Vector for f32x16<S> {
    type Bools = [u8; 16];

    #[inline(always)]
    fn mask(simd: S, bools: [u8; 16]) -> mask32x16<S> {
        let bytes = u8x16::load_array(simd, bools);
        mask32x16::from_bitmask(simd, bytes.simd_ne(0).to_bitmask())
    }

    #[inline(always)]
    fn widen_mask(mask: mask32x16<S>, part: usize) -> mask64x8<S> {
        <[_; 2]>::from(mask.widen())[part]
    }

    #[inline(always)]
    fn widen_part(self, part: usize) -> f64x8<S> {
        <[_; 2]>::from(self.widen())[part]
    }

    #[inline(always)]
    fn from_parts(simd: S, parts: &[Part]) -> Self {
        f64x8::load_array(simd, parts[0]).narrow(f64x8::load_array(simd, parts[1]))
    }

    #[inline(always)]
    fn shift_pairs(self, backward: bool) -> Option<Self> {
        // It leaves the shuffle units to the other rounds of the scan.
        let pairs = self.bitcast::<u64x8<S>>();
        Some(if backward { pairs >> 32 } else { pairs << 32 }.bitcast())
    }

    #[inline(always)]
    fn look_up_powers(powers: Self, mask: mask32x16<S>, backward: bool) -> Option<Self> {
        let (simd, mut lanes_met) = (powers.token(), [0u32; 16]);
        for (lane, met) in lanes_met.iter_mut().enumerate() {
            *met = if backward { u32::MAX << lane } else { (2 << lane) - 1 };
        }
        let counts = (u32x16::load_array(simd, lanes_met) & mask.to_bitmask() as u32).count_ones();
        let lanes = if backward { u32x16::splat(simd, 16) - counts } else { counts - 1 };
        let bytes = lanes * 0x0404_0404 + u32::from_ne_bytes([0, 1, 2, 3]);
        Some(counts.simd_eq(0).select(Self::splat(simd, 1.0), powers.swizzle_dyn(bytes.to_bytes())))
    }
}

impl<S: Simd> Vector for f64x8<S> {
    type Bools = [u8; 8];

    #[inline(always)]
    fn mask(simd: S, bools: [u8; 8]) -> mask64x8<S> {
        f32x8::widen_mask(f32x8::mask(simd, bools), 0)
    }

    #[inline(always)]
    fn widen_mask(mask: mask64x8<S>, _: usize) -> mask64x8<S> {
        mask
    }

    #[inline(always)]
    fn widen_part(self, _: usize) -> Self {
        self
    }

    #[inline(always)]
    fn from_parts(simd: S, parts: &[Part]) -> Self {
        Self::load_array(simd, parts[0])
    }
}
