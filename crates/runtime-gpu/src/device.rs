//! Implements the runtime's `Device` and `Accelerator` traits for the GPU.

use std::sync::Arc;
use std::time::Duration;

use burn::cubecl::future::block_on;
use burn::cubecl::server::ProfileError;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Operator, Result, Tensor};
use veronnx_runtime::{Accelerator, Device, DeviceTensor, Engine, Host, Outputs, make_kernel};

use crate::buffer::Buffer;
use crate::context::{Context, Gpu, GpuKernel};
use crate::error::{catch_panics, to_backend_error};
use crate::registry::build_kernel;
use crate::shader::{take_compile_time, take_error_flags};

impl Gpu {
    /// Creates a backend called `name`. Nodes that the GPU does not support run on `host`.
    pub fn backend(self, name: &str, host: Arc<dyn Host>) -> Engine {
        Engine::new(name, self.adapter.description.clone(), Arc::clone(&host))
            .with_accelerator(Arc::new(GpuAccelerator { gpu: self, host }))
    }
}

struct GpuAccelerator {
    gpu: Gpu,
    /// Computes reference results for precision checks at load time.
    host: Arc<dyn Host>,
}

impl Device<DeviceTensor> for GpuAccelerator {
    fn build_kernel(&self, operator: &Arc<dyn Operator>, inputs: Facts<'_>) -> Result<GpuKernel> {
        let inner = catch_panics(|| build_kernel(&self.gpu, &*self.host, operator, inputs))?;
        Ok(make_kernel(move |context: &Context<'_>| run_kernel(&inner, context)))
    }
}

/// Runs `kernel`, and attaches the error flags of its launches and of its inputs to each output.
fn run_kernel(kernel: &GpuKernel, context: &Context<'_>) -> Result<Outputs<DeviceTensor>> {
    let outputs = catch_panics(|| kernel.run(context));

    let mut error_flags = take_error_flags();
    let input_buffers = context.inputs.iter().flatten().filter_map(|input| Buffer::from_tensor(input));
    error_flags.extend(input_buffers.flat_map(|buffer| buffer.error_flags.iter().cloned()));
    if error_flags.is_empty() {
        return outputs;
    }

    error_flags.sort_by_key(Arc::as_ptr);
    error_flags.dedup_by_key(|flag| Arc::as_ptr(flag));
    let attach_flags = |output| Buffer::update_metadata(output, |buffer| buffer.error_flags.clone_from(&error_flags));
    let outputs = outputs?;
    Ok(outputs.iter().map(attach_flags).collect())
}

impl Accelerator for GpuAccelerator {
    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        catch_panics(|| self.gpu.upload(tensor))
    }

    fn download(&self, tensors: &[&DeviceTensor]) -> Result<Vec<Tensor>> {
        catch_panics(|| self.gpu.download(tensors))
    }

    fn submit(&self) -> Result<()> {
        catch_panics(|| self.gpu.client().flush().map_err(to_backend_error))
    }

    fn wait(&self) -> Result<()> {
        catch_panics(|| self.gpu.synchronize())
    }

    fn measure_time(&self, operation: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let client = self.gpu.client();
        catch_panics(|| {
            let token = client.profile_start().map_err(to_backend_error)?;
            let result = operation();
            let profile = client.profile_end(token);
            result?;

            // An operation that launches no kernel has no timestamps.
            if matches!(profile, Err(ProfileError::NotMeasured { .. })) {
                return Ok(Duration::ZERO);
            }
            let ticks = block_on(profile.map_err(to_backend_error)?.resolve());
            Ok(ticks.map_or(Duration::ZERO, |ticks| ticks.duration()))
        })
    }

    fn take_compile_time(&self) -> Duration {
        take_compile_time()
    }

    fn max_elements(&self) -> usize {
        self.gpu.adapter.segment_bytes / size_of::<f32>()
    }
}
