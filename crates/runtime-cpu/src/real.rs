//! SIMD operations on `f32` and `f64`, and vectorised element-wise maps.

use std::borrow::Cow;

use bytemuck::Pod;
use fearless_simd::prelude::*;
use fearless_simd::{Level, Simd, SimdFloatElement, dispatch, f32x16, f64x8};
use veronnx_onnx_ir::{Result, Tensor};
use veronnx_runtime::forest::Feature;

use crate::number::Number;
use crate::vecmath::{Fma, SpecialFunctions, VectorMath};

/// `f32` or `f64`.
pub(crate) trait Real:
    Number<Wide = f64> + Feature + VectorMath + SpecialFunctions + SimdFloatElement + Pod
{
    /// A 64-byte SIMD vector of this type.
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;

    /// The number of lanes in [`Self::Vector`].
    const LANES: usize = 64 / size_of::<Self>();

    /// Returns the elements of `tensor`, converted to this type if necessary.
    fn read_tensor(tensor: &Tensor) -> Result<Cow<'_, [Self]>>;

    /// Converts `vector` to `f64`. The second result is meaningful only if `LANES` is 16.
    fn widen_vector<S: Simd>(vector: Self::Vector<S>) -> [f64x8<S>; 2];

    /// The inverse of [`widen_vector`](Self::halves).
    fn narrow_vector<S: Simd>(halves: [f64x8<S>; 2]) -> Self::Vector<S>;

    /// Loads 16 `values` and converts them to `f64`.
    fn load_as_f64<S: Simd>(simd: S, values: &[Self; 16]) -> [f64x8<S>; 2];

    /// Returns the number of `thresholds` that are less than `self`.
    fn count_smaller<S: Simd>(self, simd: S, thresholds: &[Self; 16]) -> u32;
}

impl Real for f64 {
    type Vector<S: Simd> = f64x8<S>;

    fn read_tensor(tensor: &Tensor) -> Result<Cow<'_, [Self]>> {
        tensor.to_numbers()
    }

    #[inline(always)]
    fn widen_vector<S: Simd>(vector: f64x8<S>) -> [f64x8<S>; 2] {
        [vector; 2]
    }

    #[inline(always)]
    fn narrow_vector<S: Simd>([vector, _]: [f64x8<S>; 2]) -> f64x8<S> {
        vector
    }

    #[inline(always)]
    fn load_as_f64<S: Simd>(simd: S, values: &[Self; 16]) -> [f64x8<S>; 2] {
        [f64x8::from_slice(simd, &values[..8]), f64x8::from_slice(simd, &values[8..])]
    }

    #[inline(always)]
    fn count_smaller<S: Simd>(self, simd: S, thresholds: &[Self; 16]) -> u32 {
        let [low, high] = Self::load_as_f64(simd, thresholds);
        (low.simd_lt(self).to_bitmask() | high.simd_lt(self).to_bitmask() << 8).count_ones()
    }
}

impl Real for f32 {
    type Vector<S: Simd> = f32x16<S>;

    fn read_tensor(tensor: &Tensor) -> Result<Cow<'_, [Self]>> {
        tensor.to_numbers()
    }

    #[inline(always)]
    fn widen_vector<S: Simd>(vector: f32x16<S>) -> [f64x8<S>; 2] {
        vector.widen().into()
    }

    #[inline(always)]
    fn narrow_vector<S: Simd>([low, high]: [f64x8<S>; 2]) -> f32x16<S> {
        low.narrow(high)
    }

    #[inline(always)]
    fn load_as_f64<S: Simd>(simd: S, values: &[Self; 16]) -> [f64x8<S>; 2] {
        f32x16::from_slice(simd, values).widen().into()
    }

    #[inline(always)]
    fn count_smaller<S: Simd>(self, simd: S, thresholds: &[Self; 16]) -> u32 {
        f32x16::from_slice(simd, thresholds).simd_lt(self).to_bitmask().count_ones()
    }
}

/// The buffers of an element-wise map. If `source` is `None`, `out` is updated in place.
pub(crate) struct MapBuffers<'a, T> {
    pub source: Option<&'a [T]>,
    pub out: &'a mut [T],
}

impl<'a, T> From<&'a mut [T]> for MapBuffers<'a, T> {
    fn from(out: &'a mut [T]) -> Self {
        Self { source: None, out }
    }
}

impl<T: Copy> MapBuffers<'_, T> {
    /// Maps the first `out.len()` elements of `source` to `out`.
    pub fn out_of_place<'a>(source: &'a [T], out: &'a mut [T]) -> MapBuffers<'a, T> {
        MapBuffers { source: Some(&source[..out.len()]), out }
    }

    pub fn inputs(&self) -> &[T] {
        self.source.unwrap_or(self.out)
    }

    /// Applies `function` to every element.
    /// The inner function lets the compiler assume that its arguments do not alias.
    #[inline(always)]
    pub fn apply(self, function: impl Fn(T) -> T) {
        #[inline(always)]
        fn map<T: Copy>(source: Option<&[T]>, out: &mut [T], function: impl Fn(T) -> T) {
            match source {
                Some(source) => {
                    for (out, &value) in out.iter_mut().zip(source) {
                        *out = function(value);
                    }
                }
                None => {
                    for value in out {
                        *value = function(*value);
                    }
                }
            }
        }
        map(self.source, self.out, function);
    }
}

/// Applies `function` with the instructions of `level`. Its second argument says whether FMA is available.
#[inline]
pub(crate) fn map_with_fma<T: Copy>(level: Level, values: MapBuffers<'_, T>, function: impl Fn(T, Fma) -> T) {
    dispatch!(level, simd => {
        let fma = Fma::for_level(simd.level());
        values.apply(#[inline(always)] move |x| function(x, fma));
    });
}

/// Maps every element `$x` of `$values` to `$result` in a vectorised loop.
macro_rules! map_simd {
    ($level:expr, $values:expr, |$x:ident| $result:expr) => {
        $crate::real::map_simd!($level, $values, |$x, _fma| $result)
    };
    ($level:expr, $values:expr, |$x:ident, $fma:ident| $result:expr) => {
        $crate::real::map_with_fma(
            $level,
            $values.into(),
            #[inline(always)]
            move |$x, $fma| $result,
        )
    };
}
pub(crate) use map_simd;
