//! Explicit casts between numeric dtypes.

use std::fmt;

use half::{bf16, f16};

use crate::dtype::with_element;
use crate::{DType, Element, Error, Result, Tensor};

impl Tensor {
    /// The elements converted as by Rust's `as`. This crate never casts unasked.
    ///
    /// Floats become integers by truncating and saturating, with NaN as 0;
    /// integers wrap; any number but zero is `true`. Strings do not convert.
    ///
    /// ```
    /// use stepwell_batch::{DType, Tensor};
    ///
    /// let x = Tensor::from([-1.5, 2.9, 300.0]);
    /// assert_eq!(x.cast(DType::U8)?, Tensor::from([0u8, 2, 255]));
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        let from = self.dtype();
        if from == dtype {
            return Ok(self.clone());
        }
        let refuse = || Err(Error::unsupported(format_args!("cannot cast {from} to {dtype}")));
        with_element!(from, A => with_element!(dtype, B => self.convert::<A, B>(), str => refuse()), str => refuse())
    }

    /// Like [`cast`](Self::cast), but an element whose value would change is an error.
    ///
    /// ```
    /// use stepwell_batch::{DType, Tensor};
    ///
    /// assert_eq!(Tensor::from([3.0, 255.0]).cast_exact(DType::U8)?, Tensor::from([3u8, 255]));
    /// let error = Tensor::from([3.0, 0.5]).cast_exact(DType::U8).unwrap_err();
    /// assert_eq!(error.to_string(), "expected a value that dtype u8 holds, got 0.5");
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn cast_exact(&self, dtype: DType) -> Result<Self> {
        self.cast_checked(dtype, false)
    }

    /// Like [`cast_exact`](Self::cast_exact), but into floats a value may round, if it stays finite.
    ///
    /// ```
    /// use stepwell_batch::{DType, Tensor};
    ///
    /// assert_eq!(Tensor::from(0.1f64).cast_rounding(DType::F32)?, Tensor::from(0.1f32));
    /// assert!(Tensor::from(1e300).cast_rounding(DType::F32).is_err());
    /// assert!(Tensor::from(0.1).cast_rounding(DType::I64).is_err());
    /// # Ok::<(), stepwell_batch::Error>(())
    /// ```
    pub fn cast_rounding(&self, dtype: DType) -> Result<Self> {
        self.cast_checked(dtype, true)
    }

    fn cast_checked(&self, dtype: DType, may_round: bool) -> Result<Self> {
        if dtype.holds(self.dtype()) {
            return self.cast(dtype);
        }
        let source = self.to_contiguous()?;
        let target = source.cast(dtype)?;
        let lost = with_element!(source.dtype(), A => with_element!(dtype, B => {
            first_lost::<A, B>(source.as_slice()?, target.as_slice()?, may_round)
        }, str => None), str => None);
        match lost {
            None => Ok(target),
            Some(value) => Err(Error::invalid(format_args!(
                "expected a value that dtype {dtype} holds, got {value}"
            ))),
        }
    }

    fn convert<A: Number, B: Number>(&self) -> Result<Self> {
        let (source, mut target) = (self.to_contiguous()?, Self::zeros(B::DTYPE, self.shape())?);
        for (to, from) in target.as_slice_mut::<B>()?.iter_mut().zip(source.as_slice::<A>()?) {
            *to = B::narrow(from.widen());
        }
        Ok(target)
    }
}

impl DType {
    /// Whether every value of `other` is one of this dtype too, so that a cast loses nothing.
    ///
    /// ```
    /// use stepwell_batch::DType;
    ///
    /// assert!(DType::F32.holds(DType::I16) && !DType::F32.holds(DType::I32));
    /// ```
    pub fn holds(self, other: Self) -> bool {
        match (self.number_bits(), other.number_bits()) {
            (Some(own), Some(others)) => own.iter().zip(others).all(|(&own, other)| own >= other),
            _ => self == other,
        }
    }

    /// The bits of a number's sign, of its digits and of its exponent.
    fn number_bits(self) -> Option<[usize; 3]> {
        let bits = 8 * self.width();
        Some(match self {
            Self::Bool => [0, 1, 0],
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => [0, bits, 0],
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => [1, bits - 1, 0],
            Self::F16 => [1, 11, 5],
            Self::BF16 => [1, 8, 8],
            Self::F32 => [1, 24, 8],
            Self::F64 => [1, 53, 11],
            Self::Str => return None,
        })
    }
}

/// The first of `source` whose value the cast to `target` has not kept.
fn first_lost<A: Number, B: Number>(source: &[A], target: &[B], may_round: bool) -> Option<Wide> {
    if may_round && B::DTYPE.is_float() {
        // Only a value that is infinite now can be lost, and a loop with no exit is vectorized.
        let any_infinite = target.iter().fold(false, |any, to| any | to.widen().is_infinite());
        let overflowed = |(from, to): &(Wide, Wide)| to.is_infinite() && !from.is_infinite();
        return any_infinite.then(|| pairs(source, target).find(overflowed))?.map(|(from, _)| from);
    }
    pairs(source, target).find(|(from, to)| !from.equals(*to)).map(|(from, _)| from)
}

#[inline]
fn pairs<A: Number, B: Number>(source: &[A], target: &[B]) -> impl Iterator<Item = (Wide, Wide)> {
    source.iter().zip(target).map(|(from, to)| (from.widen(), to.widen()))
}

/// Any number, held exactly. It exists only until the compiler has inlined both ends.
#[derive(Clone, Copy)]
enum Wide {
    Signed(i64),
    Unsigned(u64),
    Single(f32),
    Double(f64),
}

impl Wide {
    #[inline]
    fn is_infinite(self) -> bool {
        match self {
            Self::Single(float) => float.is_infinite(),
            Self::Double(float) => float.is_infinite(),
            Self::Signed(_) | Self::Unsigned(_) => false,
        }
    }

    #[inline]
    fn integer(self) -> Option<i128> {
        match self {
            Self::Signed(integer) => Some(integer.into()),
            Self::Unsigned(integer) => Some(integer.into()),
            Self::Single(_) | Self::Double(_) => None,
        }
    }

    /// Whether both are the same number, or both NaN.
    #[inline]
    fn equals(self, other: Self) -> bool {
        let (own, others) = (f64::narrow(self), f64::narrow(other));
        match (self.integer(), other.integer()) {
            (Some(own), Some(others)) => own == others,
            (None, None) => own == others || (own.is_nan() && others.is_nan()),
            (Some(integer), None) | (None, Some(integer)) => {
                // A large integer may have been rounded on its way into `own` or `others`.
                let is_small = integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
                own == others && (is_small || own as i128 == integer)
            }
        }
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(integer) => write!(f, "{integer}"),
            Self::Unsigned(integer) => write!(f, "{integer}"),
            Self::Single(float) => write!(f, "{float:?}"),
            Self::Double(float) => write!(f, "{float:?}"),
        }
    }
}

trait Number: Element + Copy {
    fn widen(self) -> Wide;
    fn narrow(wide: Wide) -> Self;
}

macro_rules! numbers {
    ($($type:ty: $variant:ident, |$x:ident| $narrow:expr $(, single $single:expr)?;)*) => {$(
        impl Number for $type {
            #[inline]
            fn widen(self) -> Wide {
                Wide::$variant(self.into())
            }

            #[inline]
            #[allow(clippy::unnecessary_cast, unreachable_patterns)]
            fn narrow(wide: Wide) -> Self {
                match wide {
                    $(Wide::Single($x) => $single,)?
                    Wide::Signed($x) => $narrow,
                    Wide::Unsigned($x) => $narrow,
                    Wide::Single($x) => $narrow,
                    Wide::Double($x) => $narrow,
                }
            }
        }
    )*};
}

numbers! {
    bool: Unsigned, |x| x as f64 != 0.0;
    u8: Unsigned, |x| x as _;
    u16: Unsigned, |x| x as _;
    u32: Unsigned, |x| x as _;
    u64: Unsigned, |x| x as _;
    i8: Signed, |x| x as _;
    i16: Signed, |x| x as _;
    i32: Signed, |x| x as _;
    i64: Signed, |x| x as _;
    f16: Single, |x| f16::from_f64(x as f64), single f16::from_f32(x);
    bf16: Single, |x| bf16::from_f64(x as f64), single bf16::from_f32(x);
    f32: Single, |x| x as _;
    f64: Double, |x| x as _;
}
