//! Pooling in the channels-last layout.

use veronnx_onnx_ir::ops::{BatchAxes, Facts, OperatorKind, OutputFacts, Pool};
use veronnx_onnx_ir::{Operator, Result, Tensor};

use super::shapes::infer_channels_last;
use crate::context::{CpuContext, KernelContext};
use crate::operands::cast_to_output_type;
use crate::ops::pooling::pool_spatial_axes;

#[derive(Debug, PartialEq)]
pub(crate) struct ChannelsLastPool(pub(super) Pool);

impl Operator for ChannelsLastPool {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        infer_channels_last(&self.0, inputs.tensor(0)?, &[])
    }
}

pub(crate) fn run_channels_last_pool(
    cpu: &CpuContext,
    operator: &ChannelsLastPool,
    context: &KernelContext<'_>,
) -> Result<Tensor> {
    cast_to_output_type(context, pool_spatial_axes(cpu, &operator.0, context.tensor(0)?, 1)?)
}
