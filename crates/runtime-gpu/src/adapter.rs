//! Selects and opens the adapter, once per process.

use std::sync::OnceLock;

use burn::BurnConfig;
use burn::cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use burn::cubecl::future::block_on;
use burn::cubecl::wgpu::WgpuDeviceKind;
use burn::cubecl::{self, client::Client};
use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use burn_wgpu::{RuntimeOptions, WgpuDevice, wgpu};
use veronnx_onnx_ir::{Error, Result};

use crate::error::catch_panics;

/// The environment variable that selects the adapter.
const ADAPTER_VARIABLE: &str = "VERONNX_ADAPTER";

/// A larger number in `VERONNX_ADAPTER`, such as 4090, is matched against adapter names.
const MAX_ADAPTER_INDEX: usize = 9;

/// Larger bindings would need indices of more than 32 bits.
const MAX_SEGMENT_BYTES: u64 = 1 << 30;

const DRIVER_HELP: &str = "Install your GPU's Vulkan driver (macOS and Windows need none). \
    To check results with no GPU, install a software driver: \
    on Debian or Ubuntu, `sudo apt install mesa-vulkan-drivers libvulkan1`";

/// The GPU that this process uses, and its limits.
pub(crate) struct Adapter {
    pub device: cubecl::Device,
    pub client: Client,
    pub description: String,
    /// The size of each segment of a large tensor. A segment is one binding.
    pub segment_bytes: usize,
    pub max_bindings: usize,
    pub workgroup_memory_bytes: usize,
    pub has_int64: bool,
}

impl Adapter {
    pub fn get_or_open() -> Result<&'static Self> {
        static ADAPTER: OnceLock<Result<Adapter>> = OnceLock::new();
        ADAPTER.get_or_init(|| catch_panics(Self::open)).as_ref().map_err(Error::clone)
    }

    fn open() -> Result<Self> {
        // Otherwise burn reads settings from files in the working directory.
        set_default_config::<CubeClRuntimeConfig>();
        set_default_config::<BurnConfig>();

        let to_error = |cause| Error::backend(format_args!("no GPU adapter was found ({cause}). {DRIVER_HELP}"));
        let wgpu_device = select_device()?;
        let options = RuntimeOptions::try_default().map_err(to_error)?;
        let setup = burn_wgpu::try_init_setup::<AutoGraphicsApi>(&wgpu_device, options).map_err(to_error)?;

        let device = cubecl::Device::Wgpu(wgpu_device);
        let client = device.client();
        let limits = setup.device.limits();
        let max_binding_bytes = limits.max_storage_buffer_binding_size.min(client.properties().memory.max_page_size);
        Ok(Self {
            description: describe_adapter(&setup.adapter.get_info()),
            segment_bytes: 1 << max_binding_bytes.min(MAX_SEGMENT_BYTES).ilog2(),
            max_bindings: limits.max_storage_buffers_per_shader_stage as usize,
            workgroup_memory_bytes: limits.max_compute_workgroup_storage_size as usize,
            has_int64: setup.device.features().contains(wgpu::Features::SHADER_INT64),
            device,
            client,
        })
    }
}

/// Returns a description of each adapter of this machine.
///
/// `VERONNX_ADAPTER` selects an adapter by its zero-based index or by a substring of its name.
pub fn list_adapters() -> Result<Vec<String>> {
    catch_panics(|| Ok(enumerate_adapters().iter().map(describe_adapter).collect()))
}

fn describe_adapter(info: &wgpu::AdapterInfo) -> String {
    let is_software = info.device_type == wgpu::DeviceType::Cpu;
    let suffix = if is_software { ", software: timings are not representative of a GPU" } else { "" };
    format!("{} on {:?}{suffix}", info.name, info.backend)
}

fn enumerate_adapters() -> Vec<wgpu::AdapterInfo> {
    let backends = AutoGraphicsApi::backend().into();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
        backends,
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    });
    block_on(instance.enumerate_adapters(backends)).iter().map(wgpu::Adapter::get_info).collect()
}

fn select_device() -> Result<WgpuDevice> {
    let Some(selector) = std::env::var(ADAPTER_VARIABLE).ok().filter(|selector| !selector.is_empty()) else {
        return Ok(WgpuDevice::default());
    };
    let adapters = enumerate_adapters();
    let index = find_adapter_index(&adapters, &selector)?;

    // burn numbers the adapters of each device type separately.
    let device_type = adapters[index].device_type;
    let index_in_type = adapters[..index].iter().filter(|info| info.device_type == device_type).count();
    Ok(WgpuDevice::new(match device_type {
        wgpu::DeviceType::DiscreteGpu => WgpuDeviceKind::DiscreteGpu(index_in_type),
        wgpu::DeviceType::IntegratedGpu => WgpuDeviceKind::IntegratedGpu(index_in_type),
        wgpu::DeviceType::VirtualGpu => WgpuDeviceKind::VirtualGpu(index_in_type),
        wgpu::DeviceType::Other => WgpuDeviceKind::Other(index_in_type),
        wgpu::DeviceType::Cpu => WgpuDeviceKind::Cpu,
    }))
}

fn find_adapter_index(adapters: &[wgpu::AdapterInfo], selector: &str) -> Result<usize> {
    let index = match selector.parse::<usize>() {
        Ok(index) if index <= MAX_ADAPTER_INDEX => Some(index),
        _ => adapters.iter().position(|info| info.name.to_lowercase().contains(&selector.to_lowercase())),
    };
    index.filter(|&index| index < adapters.len()).ok_or_else(|| {
        let names: Vec<_> =
            adapters.iter().enumerate().map(|(index, info)| format!("{index}: {}", info.name)).collect();
        Error::backend(format_args!("{ADAPTER_VARIABLE} is '{selector}', but the adapters are [{}]", names.join(", ")))
    })
}

/// Sets the default configuration, unless a program that uses burn itself has already set one.
fn set_default_config<C: RuntimeConfig>() {
    C::storage().lock().get_or_insert_default();
}
