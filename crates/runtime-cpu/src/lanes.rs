//! Aligned storage for 64-byte vectors, and transposing loads and stores of matrix tiles.

use bytemuck::{Pod, Zeroable};
use fearless_simd::Simd;
use fearless_simd::prelude::*;

use crate::real::Real;

/// The maximum number of float lanes in a vector.
const MAX_LANES: usize = 16;

/// Storage for one 64-byte vector.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct AlignedVector([u8; 64]);

impl AlignedVector {
    /// Copies up to 64 bytes of `values` and pads them with zeros.
    #[inline(always)]
    pub fn from_slice<T: Pod>(values: &[T]) -> Self {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        Self(bytes.try_into().unwrap_or_else(|_| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))))
    }

    #[inline(always)]
    pub fn as_bytes(&self) -> &[u8; 64] {
        &self.0
    }

    #[inline(always)]
    pub fn get<S: Simd, T: Real>(&self, simd: S) -> T::Vector<S> {
        T::Vector::<S>::from_slice(simd, bytemuck::cast_slice(std::slice::from_ref(self)))
    }

    #[inline(always)]
    pub fn set<S: Simd, T: Real>(&mut self, vector: T::Vector<S>) {
        vector.store_slice(bytemuck::cast_slice_mut(std::slice::from_mut(self)));
    }
}

/// Loads the first `N` vectors of `values`.
#[inline(always)]
pub(crate) fn load_vectors<S: Simd, T: Real, const N: usize>(simd: S, values: &[T]) -> [T::Vector<S>; N] {
    let values = &values[..N * T::LANES];
    let mut vectors = [T::Vector::<S>::splat(simd, T::zero()); N];
    for index in 0..N {
        vectors[index] = T::Vector::<S>::from_slice(simd, &values[index * T::LANES..][..T::LANES]);
    }
    vectors
}

/// Loads the top-left `T::LANES` × `T::LANES` tile of `matrix` as one vector per column.
/// Elements beyond the end of `matrix` are zero.
#[inline(always)]
pub(crate) fn read_tile<S: Simd, T: Real>(simd: S, matrix: &[T], row_stride: usize) -> [T::Vector<S>; MAX_LANES] {
    let mut scratch;
    let (matrix, row_stride) = if matrix.len() >= compute_tile_span::<T>(row_stride) {
        (matrix, row_stride)
    } else {
        scratch = [AlignedVector::zeroed(); MAX_LANES];
        copy_rows(matrix, row_stride, bytemuck::cast_slice_mut(&mut scratch), T::LANES);
        (bytemuck::cast_slice(&scratch), T::LANES)
    };
    let mut rows = [T::Vector::<S>::splat(simd, T::zero()); MAX_LANES];
    for row in 0..T::LANES {
        rows[row] = T::Vector::<S>::from_slice(simd, &matrix[row * row_stride..][..T::LANES]);
    }
    interleave_vectors::<S, T, MAX_LANES>(rows, T::LANES)
}

/// The inverse of [`read_tile`], truncated at the end of `matrix`. Overlapping rows are written in ascending order.
#[inline(always)]
pub(crate) fn write_tile<S: Simd, T: Real>(columns: [T::Vector<S>; MAX_LANES], matrix: &mut [T], row_stride: usize) {
    let rows = interleave_vectors::<S, T, MAX_LANES>(columns, T::LANES);
    if matrix.len() >= compute_tile_span::<T>(row_stride) {
        for row in 0..T::LANES {
            rows[row].store_slice(&mut matrix[row * row_stride..][..T::LANES]);
        }
    } else {
        let mut scratch = [AlignedVector::zeroed(); MAX_LANES];
        for row in 0..T::LANES {
            scratch[row].set::<S, T>(rows[row]);
        }
        copy_rows(bytemuck::cast_slice(&scratch), T::LANES, matrix, row_stride);
    }
}

/// Like [`read_tile`], for contiguous rows whose `WIDTH` is a small power of two.
#[inline(always)]
pub(crate) fn read_narrow<S: Simd, T: Real, const WIDTH: usize>(simd: S, matrix: &[T]) -> [T::Vector<S>; WIDTH] {
    let mut scratch;
    let matrix = if matrix.len() >= WIDTH * T::LANES {
        matrix
    } else {
        scratch = [AlignedVector::zeroed(); WIDTH];
        bytemuck::cast_slice_mut(&mut scratch)[..matrix.len()].copy_from_slice(matrix);
        bytemuck::cast_slice(&scratch)
    };
    let mut vectors = load_vectors::<S, T, WIDTH>(simd, matrix);
    for _ in 0..WIDTH.ilog2() {
        let previous = vectors;
        for index in 0..WIDTH / 2 {
            (vectors[index], vectors[index + WIDTH / 2]) = previous[2 * index].deinterleave(previous[2 * index + 1]);
        }
    }
    vectors
}

/// The inverse of [`read_narrow`], truncated at the end of `matrix`.
#[inline(always)]
pub(crate) fn write_narrow<S: Simd, T: Real, const WIDTH: usize>(columns: [T::Vector<S>; WIDTH], matrix: &mut [T]) {
    let vectors = interleave_vectors::<S, T, WIDTH>(columns, WIDTH);
    if matrix.len() >= WIDTH * T::LANES {
        for index in 0..WIDTH {
            vectors[index].store_slice(&mut matrix[index * T::LANES..][..T::LANES]);
        }
    } else {
        let mut scratch = [AlignedVector::zeroed(); WIDTH];
        for index in 0..WIDTH {
            scratch[index].set::<S, T>(vectors[index]);
        }
        matrix.copy_from_slice(&bytemuck::cast_slice(&scratch)[..matrix.len()]);
    }
}

/// Returns the number of elements from the first element of a tile to its last, inclusive.
#[inline(always)]
fn compute_tile_span<T: Real>(row_stride: usize) -> usize {
    (T::LANES - 1) * row_stride + T::LANES
}

/// Copies the rows of a tile, truncated at the end of either slice.
#[cold]
fn copy_rows<T: Real>(source: &[T], source_stride: usize, destination: &mut [T], destination_stride: usize) {
    for (source, destination) in
        source.chunks(source_stride).zip(destination.chunks_mut(destination_stride)).take(T::LANES)
    {
        let len = source.len().min(destination.len());
        destination[..len].copy_from_slice(&source[..len]);
    }
}

/// Interleaves the first `count` vectors: lane 0 of each vector, then lane 1 of each vector, and so on.
#[inline(always)]
fn interleave_vectors<S: Simd, T: Real, const N: usize>(
    mut vectors: [T::Vector<S>; N],
    count: usize,
) -> [T::Vector<S>; N] {
    macro_rules! interleave_rounds {
        ($($min_count:literal),*) => {$(
            if count >= $min_count {
                let previous = vectors;
                for index in 0..count / 2 {
                    (vectors[2 * index], vectors[2 * index + 1]) =
                        previous[index].interleave(previous[index + count / 2]);
                }
            }
        )*};
    }
    interleave_rounds!(2, 4, 8, 16);
    vectors
}
