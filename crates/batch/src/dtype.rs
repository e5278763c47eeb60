//! Element types, at run time ([`DType`]) and at compile time ([`Element`]).

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold: one for each [`DType`].
///
/// The trait is sealed.
pub trait Element:
    sealed::Sealed + Clone + Default + PartialEq + fmt::Debug + Send + Sync + 'static
{
    /// The dtype of a tensor of this type.
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($variant:ident $type:ident $name:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(
                #[doc = concat!("Elements are `", stringify!($type), "`.")]
                #[serde(rename = $name)]
                $variant,
            )*
        }

        impl DType {
            /// Every dtype.
            pub const ALL: &[DType] = &[$(Self::$variant),*];

            /// The name used in messages and encodings, such as `"f32"` or `"str"`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The size of the [`Element`] type in memory.
            #[inline]
            pub(crate) const fn width(self) -> usize {
                // A `match` would compile to a jump.
                const WIDTHS: &[u8] = &[$(size_of::<$type>() as u8),*];
                WIDTHS[self as usize] as usize
            }
        }

        $(
            impl sealed::Sealed for $type {}
            impl Element for $type {
                const DTYPE: DType = DType::$variant;
            }
        )*
    };
}

dtypes! {
    Bool bool "bool",
    U8 u8 "u8",
    U16 u16 "u16",
    U32 u32 "u32",
    U64 u64 "u64",
    I8 i8 "i8",
    I16 i16 "i16",
    I32 i32 "i32",
    I64 i64 "i64",
    F16 f16 "f16",
    BF16 bf16 "bf16",
    F32 f32 "f32",
    F64 f64 "f64",
    Str String "str",
}

impl DType {
    /// Bytes per element, or `None` for strings, which have no fixed size.
    #[inline]
    pub const fn size(self) -> Option<usize> {
        match self {
            Self::Str => None,
            _ => Some(self.width()),
        }
    }

    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Evaluates `$body` with `$T` naming the [`Element`] type of `$dtype`, or `$strings` if given, for strings.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!($dtype, $T => $body, str => {
            type $T = String;
            $body
        })
    };
    ($dtype:expr, $T:ident => $body:expr, str => $strings:expr) => {
        with_element!(@arms $dtype, $T, $body, $strings,
            Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $strings:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $T = $type;
                $body
            })*
            $crate::DType::Str => $strings,
        }
    };
}
pub(crate) use with_element;
