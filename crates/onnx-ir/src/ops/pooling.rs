//! Pooling. The data layout is `[batch, channels, spatial axes...]`.

use super::batch_axis::is_leading_batch;
use super::prelude::*;
use super::window::{TransposedWindow, Window};

/// The reduction that is applied to each pooling window.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// The maximum.
    Max,
    /// The mean.
    Average {
        /// Whether padding counts towards the divisor.
        count_include_pad: bool,
    },
    /// The p-norm of this order.
    Norm(f32),
}

impl Pooling {
    pub(super) fn parse_norm(node: &NodeAttributes<'_>) -> Result<Self> {
        let order = if node.version < 2 { node.get_float("p", 2.0) } else { node.get_int("p", 2) as f32 };
        if order > 0.0 { Ok(Self::Norm(order)) } else { Err(Error::mismatch("p", "a positive number", order)) }
    }
}

/// MaxPool, AveragePool and LpPool.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    /// The reduction.
    pub pooling: Pooling,
    /// The kernel shape, strides, dilations and padding.
    pub window: Window,
    /// Whether the index of each maximum is a second output.
    pub outputs_indices: bool,
    /// Whether those indices are column-major within each channel.
    pub column_major: bool,
}

impl Pool {
    pub(super) fn parse(node: &NodeAttributes<'_>, pooling: Pooling) -> ParseResult {
        wrap_operator(Self {
            pooling,
            window: Window::parse(node)?,
            outputs_indices: node.output_count() > 1,
            column_major: node.get_bool("storage_order", false),
        })
    }
}

fn get_kernel_dims(window: &Window) -> Dims {
    window.kernel.iter().copied().map(Dim::Known).collect()
}

impl Operator for Pool {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        // The indices are offsets into the whole batch.
        !self.outputs_indices && is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.require_min_rank(0, 3)?;
        let values = inputs.tensor(0)?.with_dims(|dims| {
            let spatial_dims = self.window.infer_output_dims(&dims[2..], &get_kernel_dims(&self.window))?;
            dims.truncate(2);
            dims.extend(spatial_dims);
            Ok(())
        })?;
        let indices = values.with_element_type(ElementType::I64);
        take_outputs(1 + usize::from(self.outputs_indices), [values, indices])
    }
}

/// Pools over all spatial axes of each channel.
#[derive(Debug, PartialEq)]
pub struct GlobalPool(pub Pooling);

impl Operator for GlobalPool {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Reduction
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        inputs.require_min_rank(0, 2)?;
        let output = inputs.tensor(0)?.with_dims(|dims| {
            dims[2..].fill(Dim::Known(1));
            Ok(())
        })?;
        single_output(output)
    }
}

/// Scatters values into a tensor of zeros. Inputs: values, flat indices and optionally the output shape.
#[derive(Debug, PartialEq)]
pub struct MaxUnpool(pub(super) TransposedWindow);

impl Operator for MaxUnpool {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        // The indices are offsets into the whole batch.
        false
    }

    fn data_input_count(&self) -> usize {
        2
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let Some(dims) = inputs.require_min_rank(0, 3)? else {
            return single_output(inputs.tensor(0)?.with_unknown_rank());
        };
        inputs.unify_shape(1, dims)?;

        let spatial_dims = self.0.infer_output_dims(&dims[2..], &get_kernel_dims(&self.0.window))?;
        let output_dims = if inputs.is_present(2) {
            inputs.read_shape(2)?
        } else {
            Some(dims[..2].iter().cloned().chain(spatial_dims).collect())
        };
        single_output(TensorFact::new(inputs.element_type(0)?, output_dims))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn pooling_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("MaxPool(kernel_shape=[2], strides=[2], outputs=2) float[N, 3, 5]", "float[N, 3, 2]; int64[N, 3, 2]"),
            ("AveragePool(kernel_shape=[2], strides=[2], ceil_mode=1) float[1, 3, 5]", "float[1, 3, 3]"),
            ("MaxPool(kernel_shape=[2], strides=[2], pads=[0 1], ceil_mode=1) float[1, 1, 4]", "float[1, 1, 2]"),
            ("GlobalAveragePool float[N, 3, ?, ?]", "float[N, 3, 1, 1]"),
            ("MaxUnpool(kernel_shape=[2], strides=[2]) float[1, 1, 2]; int64[1, 1, 2]", "float[1, 1, 4]"),
        ]);
    }

    #[test]
    fn pooling_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("MaxPool(kernel_shape=[2]) float[3, 5]", "rank of input 0"),
            ("LpPool(kernel_shape=[2], p=0) float[1, 1, 4]", "a positive number"),
        ]);
    }
}
