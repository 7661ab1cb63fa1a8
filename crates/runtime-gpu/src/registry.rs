//! Collects all kernels. This is the only module that depends on them.

use std::sync::{Arc, LazyLock};

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Operator, Result};
use veronnx_runtime::Host;

use crate::context::{Gpu, GpuKernel};
use crate::kernel_table::KernelTable;
use crate::{ml, ops};

static KERNELS: LazyLock<KernelTable> = LazyLock::new(|| {
    let families = [
        ml::encoders::register_kernels,
        ml::forest::register_kernels,
        ml::linear::register_kernels,
        ml::preprocessing::register_kernels,
        ml::svm::register_kernels,
        ops::attention::register_kernels,
        ops::conv::register_kernels,
        ops::data_movement::register_kernels,
        ops::elementwise::register_kernels,
        ops::indexing::register_kernels,
        ops::matrix::register_kernels,
        ops::normalization::register_kernels,
        ops::pool::register_kernels,
        ops::quantization::register_kernels,
        ops::reduce::register_kernels,
        ops::sampling::register_kernels,
        ops::top_k::register_kernels,
        ops::unary::register_kernels,
    ];
    families.iter().fold(KernelTable::default(), |table, register_kernels| register_kernels(table))
});

/// Builds the kernel of `operator`. `host` computes the reference results of an SVM's precision check.
pub(crate) fn build_kernel(
    gpu: &Gpu,
    host: &dyn Host,
    operator: &Arc<dyn Operator>,
    inputs: Facts<'_>,
) -> Result<GpuKernel> {
    let kernel = KERNELS.build_kernel(gpu, operator, inputs)?;
    if let Some(svm) = operator.downcast_ref() {
        ml::svm::check_precision(gpu, host, svm)?;
    }
    Ok(kernel)
}
