//! The kernel that builds the input matrix of a forest from numbers and categories.

use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{ElementType, Result, Tensor};
use veronnx_runtime::forest::{ColumnBlock, FusedColumns};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::conversion::cast;
use crate::ml::encoders::OneHotColumns;

/// Converts one input to the elements of its block of columns.
type BlockConverter = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

pub(crate) fn build_columns_kernel(_: &CpuContext, operator: Arc<FusedColumns>, _: Facts<'_>) -> KernelResult {
    let converters = operator.blocks.iter().map(|block| create_block_converter(block, operator.element_type));
    let converters = converters.collect::<Result<Vec<_>>>()?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let mut matrices = Vec::with_capacity(converters.len());
        for ((input, convert_block), block) in call.tensors().zip(&converters).zip(&operator.blocks) {
            let input = input?;
            matrices.push(convert_block(input)?.reshape(&[input.row_count(), block.width()])?);
        }
        single_output(Tensor::concat(&Vec::from_iter(&matrices), 1)?)
    }))
}

fn create_block_converter(block: &ColumnBlock, element_type: ElementType) -> Result<BlockConverter> {
    Ok(match block {
        ColumnBlock::Numbers { casts, .. } => {
            let casts = casts.clone();
            Box::new(move |input| {
                casts.iter().try_fold(input.clone(), |tensor, &target_type| cast(&tensor, target_type))
            })
        }
        ColumnBlock::CategoryIndices(encoder) => {
            let one_hot_columns = OneHotColumns::new(encoder)?;
            Box::new(move |input| {
                let indices = one_hot_columns.find_columns(input)?.into_iter();
                Ok(match element_type {
                    ElementType::F32 => Tensor::vector(indices.map(|index| index as f32).collect()),
                    _ => Tensor::vector(indices.map(|index| index as f64).collect()),
                })
            })
        }
    })
}
