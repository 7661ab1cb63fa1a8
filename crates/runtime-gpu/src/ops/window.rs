//! The sliding-window index arithmetic of convolution and pooling.

use veronnx_onnx_ir::ops::AxisGeometry;

use crate::shader::{ShaderValue, and_all};

/// Spatial coordinates that can be out of bounds.
pub(super) struct WindowCoords {
    pub coords: Vec<ShaderValue>,
    pub is_valid: ShaderValue,
}

/// Returns the input element that the kernel tap at `tap_coords` reads for `output_coords`.
/// The result is invalid if the element is padding.
pub(super) fn to_input_coords(
    axes: &[AxisGeometry],
    output_coords: &[ShaderValue],
    tap_coords: &[ShaderValue],
) -> WindowCoords {
    let coords: Vec<_> = (axes.iter().zip(output_coords).zip(tap_coords))
        .map(|((axis, &output_coord), &tap)| output_coord * axis.stride + tap * axis.dilation - axis.pad_begin)
        .collect();
    let is_valid = and_all(coords.iter().zip(axes).map(|(coord, axis)| coord.is_in_range(axis.input_size)));
    WindowCoords { coords, is_valid }
}

/// Returns the output element for which the kernel tap at `tap_coords` reads `input_coords`.
/// The result is invalid if there is no such element.
pub(super) fn to_output_coords(
    axes: &[AxisGeometry],
    input_coords: &[ShaderValue],
    tap_coords: &[ShaderValue],
) -> WindowCoords {
    let mut coords = Vec::new();
    let mut conditions = Vec::new();
    for ((axis, &input_coord), &tap) in axes.iter().zip(input_coords).zip(tap_coords) {
        let offset = input_coord + axis.pad_begin - tap * axis.dilation;
        let output_coord = offset / axis.stride;
        coords.push(output_coord);
        conditions.push((output_coord * axis.stride).eq(offset) & output_coord.is_in_range(axis.output_size));
    }
    WindowCoords { coords, is_valid: and_all(conditions) }
}
