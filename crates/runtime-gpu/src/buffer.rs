//! Device memory, and transfers between the host and the device.

use std::ops::Range;
use std::sync::Arc;

use burn::backend::{DType, Shape};
use burn::cubecl::bytes::{AllocationProperty, Bytes};
use burn::cubecl::prelude::BufferArg;
use burn::cubecl::server::Handle;
use burn_wgpu::CubeTensor;
use bytemuck::Pod;
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor, count_elements};
use veronnx_runtime::DeviceTensor;

use crate::context::Gpu;
use crate::error::to_backend_error;
use crate::scalar_type::ScalarType;

/// The storage of a [`DeviceTensor`].
#[derive(Clone)]
pub(crate) struct Buffer {
    /// The elements in row-major order, split into segments that each fit one binding.
    pub segments: Vec<Handle>,
    /// The number of elements in a full segment.
    pub segment_len: usize,
    /// If set, the elements are indices into this tensor, so labels can have a type that the device does not support.
    pub labels: Option<Tensor>,
    /// The flags of all kernels that this buffer depends on. They are downloaded with the buffer.
    pub error_flags: Vec<Arc<ErrorFlag>>,
}

/// The flag through which a kernel reports invalid input.
pub(crate) struct ErrorFlag {
    /// The kernel's parameter buffer. Its first word is 0, or 1 plus an index into `messages`.
    pub params: Handle,
    pub messages: Vec<&'static str>,
}

impl Buffer {
    /// Returns the buffer of `tensor`, or `None` if the tensor is empty.
    pub fn from_tensor(tensor: &DeviceTensor) -> Option<&Self> {
        tensor.buffer.as_ref()?.downcast_ref()
    }

    /// Returns `tensor` with a copy of its `Buffer` that `update` has modified. The device memory is shared.
    pub fn update_metadata(tensor: &DeviceTensor, update: impl FnOnce(&mut Self)) -> DeviceTensor {
        let buffer = Self::from_tensor(tensor).cloned().map(|mut buffer| {
            update(&mut buffer);
            Arc::new(buffer) as _
        });
        DeviceTensor { buffer, ..tensor.clone() }
    }
}

fn get_storage_type(element_type: ElementType) -> ElementType {
    ScalarType::from_element_type(element_type).storage_type().to_element_type()
}

/// Exposes the memory of a host tensor to an upload, which avoids a copy.
struct TensorBytes(Tensor);

impl AsRef<[u8]> for TensorBytes {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes().unwrap_or_default()
    }
}

impl Gpu {
    /// Creates a tensor by calling `create_segment` with the byte range of each segment.
    fn create_tensor(
        &self,
        element_type: ElementType,
        shape: &[usize],
        create_segment: impl Fn(Range<usize>) -> Handle,
    ) -> Result<DeviceTensor> {
        let element_bytes = get_storage_type(element_type).bit_width() / 8;
        let segment_bytes = self.adapter.segment_bytes;
        let total_bytes = count_elements(shape)? * element_bytes;
        let segments = (0..total_bytes)
            .step_by(segment_bytes)
            .map(|start| create_segment(start..total_bytes.min(start + segment_bytes)))
            .collect();

        let buffer = Buffer { segments, segment_len: segment_bytes / element_bytes, labels: None, error_flags: vec![] };
        let buffer = (total_bytes > 0).then(|| Arc::new(buffer) as _);
        Ok(DeviceTensor { element: element_type, shape: shape.into(), buffer })
    }

    /// Allocates an uninitialized tensor.
    pub(crate) fn allocate(&self, element_type: ElementType, shape: &[usize]) -> Result<DeviceTensor> {
        self.create_tensor(element_type, shape, |byte_range| self.client().empty(byte_range.len()))
    }

    pub(crate) fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        let storage_type = get_storage_type(tensor.element_type());
        let bytes = bytes::Bytes::from_owner(TensorBytes(tensor.cast(storage_type)?));
        self.create_tensor(tensor.element_type(), tensor.shape(), |byte_range| {
            self.client().create(Bytes::from_shared(bytes.slice(byte_range), AllocationProperty::Native))
        })
    }

    /// Uploads `table` as 32-bit words. Fails if the table does not fit one binding.
    pub(crate) fn upload_table<T: Pod>(&self, table: &[T]) -> Result<DeviceTensor> {
        let mut words: Vec<u32> = bytemuck::pod_collect_to_vec(table);
        // A binding cannot be empty.
        words.resize(words.len().max(1), 0);
        let tensor = self.upload(&Tensor::vector(words))?;
        self.as_single_binding(&tensor)?;
        Ok(tensor)
    }

    /// Returns a tensor of 32-bit elements as the slice argument of a `#[cube]` kernel, which must be one binding.
    pub(crate) fn as_single_binding(&self, tensor: &DeviceTensor) -> Result<BufferArg> {
        let len = tensor.shape.iter().product::<usize>().max(1);
        let client = self.client().clone();
        let handle = match Buffer::from_tensor(tensor).map(|buffer| &buffer.segments[..]) {
            None => client.empty(size_of::<u32>()),
            Some([segment]) => segment.clone(),
            Some(_) => {
                let size_mib = (len * size_of::<u32>()).div_ceil(1 << 20);
                let limit_mib = self.adapter.segment_bytes >> 20;
                return Err(Error::unsupported(format_args!(
                    "a buffer of {size_mib} MiB exceeds this GPU's binding size limit of {limit_mib} MiB"
                )));
            }
        };
        let device = self.adapter.device.clone();
        Ok(CubeTensor::new_contiguous(client, device, Shape::from(vec![len]), handle, DType::U32).into_buffer_arg())
    }

    /// Downloads `tensors` in one transfer. Fails if a kernel that they depend on has set its error flag.
    pub(crate) fn download(&self, tensors: &[&DeviceTensor]) -> Result<Vec<Tensor>> {
        let buffers = tensors.iter().filter_map(|tensor| Buffer::from_tensor(tensor));
        let error_flags = buffers.clone().flat_map(|buffer| &buffer.error_flags);
        let handles = error_flags.clone().map(|flag| &flag.params).chain(buffers.flat_map(|buffer| &buffer.segments));
        // An eager read reports device errors. burn's lazy read can return stale data after a failure.
        let mut contents = self.client().read(handles.cloned().collect()).map_err(to_backend_error)?.into_iter();

        for (flag, params) in error_flags.zip(&mut contents) {
            if let Some(message) = usize::from(params[0]).checked_sub(1).and_then(|index| flag.messages.get(index)) {
                return Err(Error::input(message));
            }
        }
        tensors.iter().map(|tensor| decode_tensor(tensor, &mut contents)).collect()
    }
}

/// Converts `tensor` to a host tensor. Consumes one item of `contents` for each of its segments.
fn decode_tensor(tensor: &DeviceTensor, contents: &mut impl Iterator<Item = Bytes>) -> Result<Tensor> {
    let Some(buffer) = Buffer::from_tensor(tensor) else { return Tensor::zeros(tensor.element, &tensor.shape) };
    let storage_type = if buffer.labels.is_some() { ElementType::U32 } else { get_storage_type(tensor.element) };
    let len: usize = tensor.shape.iter().product();

    let mut segments = Vec::new();
    for (start, bytes) in (0..len).step_by(buffer.segment_len).zip(contents) {
        let segment_len = buffer.segment_len.min(len - start);
        let expected_bytes = segment_len * storage_type.bit_width() / 8;
        let bytes = bytes.get(..expected_bytes).ok_or_else(|| {
            to_backend_error(format_args!("a download returned {} bytes, expected {expected_bytes}", bytes.len()))
        })?;
        segments.push(Tensor::from_bytes(storage_type, &[segment_len], bytes)?);
    }
    let elements = match &segments[..] {
        [segment] => segment.clone(),
        _ => Tensor::concat(&Vec::from_iter(&segments), 0)?,
    };

    let result = if let Some(labels) = &buffer.labels {
        let indices: Vec<_> = elements.values::<u32>()?.iter().map(|&index| index as usize).collect();
        labels.take(0, &indices)?
    } else if tensor.element == ElementType::Bool {
        Tensor::vector(elements.values::<u32>()?.iter().map(|&word| word != 0).collect())
    } else {
        elements.cast(tensor.element)?
    };
    result.reshape(&tensor.shape)
}
