//! Element types of tensors, and typed storage for elements.

mod low_precision;
mod storage;

use std::fmt::{self, Display};

use half::{bf16, f16};
pub use low_precision::Rounding;
pub use storage::Storage;

use crate::error::{Error, Result};

/// An element of a string tensor. Short strings are stored inline, and clones of a long one share its allocation.
pub type Text = smol_str::SmolStr;

macro_rules! define_element_types {
    ($($variant:ident = $code:literal $name:literal,)*) => {
        /// An ONNX element type. The discriminant is its `TensorProto.DataType` code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] $variant = $code,)*
        }

        impl ElementType {
            /// Returns the type whose `TensorProto.DataType` value is `code`.
            pub fn from_code(code: i64) -> Result<Self> {
                match code {
                    $($code => Ok(Self::$variant),)*
                    _ => Err(Error::invalid(format_args!("{code} is not an element type"))),
                }
            }

            /// All element types.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Returns the type's name in the ONNX specification.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

define_element_types! {
    F32 = 1 "float",
    U8 = 2 "uint8",
    I8 = 3 "int8",
    U16 = 4 "uint16",
    I16 = 5 "int16",
    I32 = 6 "int32",
    I64 = 7 "int64",
    String = 8 "string",
    Bool = 9 "bool",
    F16 = 10 "float16",
    F64 = 11 "double",
    U32 = 12 "uint32",
    U64 = 13 "uint64",
    Complex64 = 14 "complex64",
    Complex128 = 15 "complex128",
    Bf16 = 16 "bfloat16",
    F8E4M3Fn = 17 "float8e4m3fn",
    F8E4M3FnUz = 18 "float8e4m3fnuz",
    F8E5M2 = 19 "float8e5m2",
    F8E5M2FnUz = 20 "float8e5m2fnuz",
    U4 = 21 "uint4",
    I4 = 22 "int4",
    F4E2M1 = 23 "float4e2m1",
    F8E8M0 = 24 "float8e8m0",
    U2 = 25 "uint2",
    I2 = 26 "int2",
    F6E2M3 = 27 "float6e2m3",
    F6E3M2 = 28 "float6e3m2",
}

impl ElementType {
    /// Returns whether this is a floating-point type of 16 bits or more.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// Returns whether this is an integer type of 8 bits or more.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Returns the number of bits of a serialized element, or 0 for strings.
    pub fn bit_width(self) -> usize {
        match self {
            Self::String => 0,
            Self::U2 | Self::I2 => 2,
            Self::U4 | Self::I4 | Self::F4E2M1 => 4,
            Self::F6E2M3 | Self::F6E3M2 => 6,
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => 16,
            Self::U32 | Self::I32 | Self::F32 => 32,
            Self::U64 | Self::I64 | Self::F64 | Self::Complex64 => 64,
            Self::Complex128 => 128,
            _ => 8,
        }
    }

    /// Returns the type that stores these elements in memory. Types that Rust lacks are stored as bit patterns.
    pub fn storage_type(self) -> Self {
        match self {
            Self::Complex64 => Self::U64,
            _ if self.is_low_precision() => Self::U8,
            _ => self,
        }
    }

    /// Returns this type if it is valid for the keys of a map.
    pub(crate) fn expect_map_key(self) -> Result<Self> {
        if self.is_integer() || self == Self::String {
            Ok(self)
        } else {
            Err(Error::mismatch("type of a map's keys", "integers or strings", self))
        }
    }

    /// Returns the error for an operation that does not support this type.
    pub fn to_unsupported_error(self) -> Error {
        Error::unsupported(format_args!("tensors of type {self} are not supported by this operation"))
    }
}

impl Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that a [`Tensor`](crate::Tensor) can hold.
pub trait Element: Clone + Default + Display + PartialOrd + Send + Sync + 'static {
    /// The matching ONNX type.
    const TYPE: ElementType;

    /// Wraps `storage` in the variant of [`Data`] for this type.
    fn wrap_storage(storage: Storage<Self>) -> Data;

    /// Returns the elements of `data`, or `None` if they are stored as another type.
    fn downcast_slice(data: &Data) -> Option<&[Self]>;

    /// Returns the storage of `data`, or `None` if its elements are stored as another type.
    fn downcast_storage_mut(data: &mut Data) -> Option<&mut Storage<Self>>;
}

macro_rules! define_data {
    ($($variant:ident: $type:ty),*) => {
        /// The elements of a tensor in row-major order, in their [storage type](ElementType::storage_type).
        #[derive(Debug)]
        pub enum Data {
            $(#[doc = concat!("Elements of type `", stringify!($type), "`.")] $variant(Storage<$type>),)*
        }

        impl Data {
            pub(crate) fn format_element(&self, index: usize) -> String {
                match self {
                    $(Self::$variant(values) => values[index].to_string(),)*
                }
            }
        }

        $(impl Element for $type {
            const TYPE: ElementType = ElementType::$variant;

            fn wrap_storage(storage: Storage<Self>) -> Data {
                Data::$variant(storage)
            }

            fn downcast_slice(data: &Data) -> Option<&[Self]> {
                match data {
                    Data::$variant(values) => Some(values),
                    _ => None,
                }
            }

            fn downcast_storage_mut(data: &mut Data) -> Option<&mut Storage<Self>> {
                match data {
                    Data::$variant(storage) => Some(storage),
                    _ => None,
                }
            }
        })*
    };
}

define_data!(
    F16: f16, Bf16: bf16, F32: f32, F64: f64, I8: i8, I16: i16, I32: i32, I64: i64,
    U8: u8, U16: u16, U32: u32, U64: u64, Bool: bool, String: Text, Complex128: u128
);

/// Evaluates an expression with a type alias bound to the Rust type of an [`ElementType`].
///
/// `with_type!(element_type, [F32, F64], T => body, _ => fallback)` covers the listed types; the list may
/// also be `numbers`.
#[macro_export]
macro_rules! with_type {
    ($element_type:expr, numbers, $($rest:tt)*) => {
        $crate::with_type!($element_type, [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64], $($rest)*)
    };
    ($element_type:expr, [$($variant:ident),*], $alias:ident => $body:expr, _ => $fallback:expr) => {
        match $element_type {
            $($crate::ElementType::$variant => {
                type $alias = $crate::with_type!(@rust $variant);
                $body
            })*
            _ => $fallback,
        }
    };
    ($element_type:expr, [$($variant:ident),*], $alias:ident => $body:expr) => {{
        let element_type: $crate::ElementType = $element_type;
        $crate::with_type!(element_type, [$($variant),*], $alias => $body, _ => Err(element_type.to_unsupported_error()))
    }};
    (@rust F16) => { $crate::f16 };
    (@rust Bf16) => { $crate::bf16 };
    (@rust F32) => { f32 };
    (@rust F64) => { f64 };
    (@rust I8) => { i8 };
    (@rust I16) => { i16 };
    (@rust I32) => { i32 };
    (@rust I64) => { i64 };
    (@rust U8) => { u8 };
    (@rust U16) => { u16 };
    (@rust U32) => { u32 };
    (@rust U64) => { u64 };
    (@rust Bool) => { bool };
    (@rust Complex128) => { u128 };
    (@rust String) => { $crate::Text };
}

/// Evaluates an expression that copies elements of any [`ElementType`] into a new tensor, with a type
/// alias bound to the Rust type that stores them. The result has the original element type.
#[macro_export]
macro_rules! with_stored_type {
    ($element_type:expr, $alias:ident => $body:expr) => {{
        let element_type: $crate::ElementType = $element_type;
        let result: $crate::Result<$crate::Tensor> = $crate::with_type!(
            element_type.storage_type(),
            [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String, Complex128],
            $alias => $body
        );
        result.and_then(|tensor| tensor.reinterpret(element_type))
    }};
}
