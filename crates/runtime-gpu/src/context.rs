//! The device handle and the types that every kernel uses.

use burn::cubecl::client::Client;
use burn::cubecl::future::block_on;
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};
use veronnx_runtime::{BoxedKernel, DeviceTensor, Outputs, make_kernel, single_output};

use crate::adapter::Adapter;
use crate::error::{check_not_forked, to_backend_error};
use crate::scalar_type::ScalarType;

pub(crate) type Context<'a> = veronnx_runtime::KernelContext<'a, DeviceTensor>;
pub(crate) type GpuKernel = BoxedKernel<DeviceTensor>;

/// A handle to the adapter of this process.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub(crate) adapter: &'static Adapter,
}

impl Gpu {
    /// Opens the adapter that `VERONNX_ADAPTER` selects, or the best adapter if the variable is not set.
    ///
    /// If there is no adapter, the error explains how to install a driver.
    pub fn open() -> Result<Self> {
        check_not_forked()?;
        Ok(Self { adapter: Adapter::get_or_open()? })
    }

    pub(crate) fn client(&self) -> &'static Client {
        &self.adapter.client
    }

    /// Rejects an `element_type` that this device cannot store.
    pub(crate) fn check_type(&self, element_type: ElementType) -> Result<()> {
        match ScalarType::try_from_element_type(element_type) {
            Some(scalar_type) if self.adapter.has_int64 || !scalar_type.is_64_bit() => Ok(()),
            _ => Err(Error::unsupported(format_args!("the GPU does not support type {element_type}"))),
        }
    }

    /// Creates a kernel with one output.
    pub(crate) fn create_kernel(
        self,
        run: impl Fn(&Self, &Context<'_>) -> Result<DeviceTensor> + Send + Sync + 'static,
    ) -> GpuKernel {
        make_kernel(move |context: &Context<'_>| single_output(run(&self, context)?))
    }

    /// Creates a kernel with any number of outputs.
    pub(crate) fn create_multi_output_kernel(
        self,
        run: impl Fn(&Self, &Context<'_>) -> Result<Vec<DeviceTensor>> + Send + Sync + 'static,
    ) -> GpuKernel {
        make_kernel(move |context: &Context<'_>| run(&self, context).map(Outputs::from_vec))
    }

    /// Blocks until all submitted work has completed.
    pub(crate) fn synchronize(&self) -> Result<()> {
        block_on(self.client().sync()).map_err(to_backend_error)
    }
}

/// Returns the input at `index`, or `None` if it is omitted. The input must be one that stays on the host.
pub(crate) fn get_host_input<'a>(context: &Context<'a>, index: usize) -> Option<&'a Tensor> {
    context.facts.get_optional(index)?.constant()
}
