//! Reshaping of device tensors, and element access from a shader.

use std::ops::Range;

use veronnx_runtime::DeviceTensor;

use crate::coordinates::ravel_index;
use crate::scalar_type::ScalarType;
use crate::shader::{ShaderValue, emit_load};

/// The methods that kernels use on a [`DeviceTensor`].
pub(crate) trait TensorExt {
    fn len(&self) -> usize;

    fn scalar_type(&self) -> ScalarType;

    /// Returns a view of the same elements with another `shape`.
    fn reshape(&self, shape: &[usize]) -> DeviceTensor;

    /// Returns a rank-3 view whose middle axis merges `axes`: `[outer, axes, inner]`.
    fn reshape_to_3d(&self, axes: Range<usize>) -> DeviceTensor;

    /// Loads the element at a row-major `index`.
    fn load(&self, index: ShaderValue) -> ShaderValue;

    /// Loads the element at the trailing `coords`. An axis of size 1 broadcasts.
    fn load_at(&self, coords: &[ShaderValue]) -> ShaderValue;

    /// Loads the element of a tensor that has only one.
    fn load_scalar(&self) -> ShaderValue {
        self.load_at(&[])
    }
}

impl TensorExt for DeviceTensor {
    fn len(&self) -> usize {
        self.shape.iter().product()
    }

    fn scalar_type(&self) -> ScalarType {
        ScalarType::from_element_type(self.element)
    }

    fn reshape(&self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), ..self.clone() }
    }

    fn reshape_to_3d(&self, axes: Range<usize>) -> Self {
        let axis_groups = [0..axes.start, axes.clone(), axes.end..self.shape.len()];
        self.reshape(&axis_groups.map(|group| self.shape[group].iter().product()))
    }

    fn load(&self, index: ShaderValue) -> ShaderValue {
        emit_load(self, index)
    }

    fn load_at(&self, coords: &[ShaderValue]) -> ShaderValue {
        emit_load(self, ravel_index(coords, &self.shape))
    }
}
