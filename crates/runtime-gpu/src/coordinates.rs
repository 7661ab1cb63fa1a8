//! Conversions between coordinates and row-major indices in a shader.

use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue};

/// Returns the row-major index of the trailing `coords` in `shape`. An axis of size 1 broadcasts.
pub(crate) fn ravel_index(coords: &[ShaderValue], shape: &[usize]) -> ShaderValue {
    let mut index = 0.to_value(ScalarType::I32);
    let mut stride = 1;
    for (&coord, &size) in coords.iter().rev().zip(shape.iter().rev()) {
        index = index + coord * if size == 1 { 0 } else { stride };
        stride *= size;
    }
    index
}

/// Returns the coordinates of a row-major `index` in `shape`.
pub(crate) fn unravel_index(mut index: ShaderValue, shape: &[usize]) -> Vec<ShaderValue> {
    let mut coords = vec![index; shape.len()];
    for (axis, &size) in shape.iter().enumerate().skip(1).rev() {
        let size = size.max(1).to_value(ScalarType::I32);
        let quotient = index / size;
        coords[axis] = index - quotient * size;
        coords[0] = quotient;
        index = quotient;
    }
    coords
}

/// Returns a copy of `coords` with `coord` at `axis`.
pub(crate) fn replace_coord(coords: &[ShaderValue], axis: usize, coord: ShaderValue) -> Vec<ShaderValue> {
    [&coords[..axis], &[coord], &coords[axis + 1..]].concat()
}
