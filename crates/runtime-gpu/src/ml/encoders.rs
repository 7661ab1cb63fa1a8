//! Label and one-hot encoders with numeric keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::ops::ml::{Lookup, OneHotEncoder};
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor};
use veronnx_runtime::DeviceTensor;

use crate::context::{Gpu, GpuKernel};
use crate::kernel_table::IntegerSupport::Exact;
use crate::kernel_table::KernelTable;
use crate::scalar_type::ScalarType;
use crate::shader::{Operand, ShaderValue, emit_check, emit_loop};
use crate::tensor::TensorExt;

pub(crate) fn register_kernels(table: KernelTable) -> KernelTable {
    table.register_factory(Exact, build_lookup).register_factory(Exact, build_one_hot_encoder)
}

fn build_lookup(gpu: &Gpu, operator: Arc<Lookup>, inputs: Facts<'_>) -> Result<GpuKernel> {
    let table = operator.find_table(inputs.tensor(0)?.element_type)?;
    let keys = KeyIndex::new(gpu, &table.keys, table.bitwise)?;
    let values = gpu.upload(&table.values)?;
    Ok(gpu.create_kernel(move |gpu, context| {
        gpu.map(values.element, context.input(0)?, |x| values.load(keys.find_index(x)))
    }))
}

fn build_one_hot_encoder(gpu: &Gpu, operator: Arc<OneHotEncoder>, _: Facts<'_>) -> Result<GpuKernel> {
    let categories = KeyIndex::new(gpu, &operator.categories, false)?;
    Ok(gpu.create_kernel(move |gpu, context| {
        let indices = gpu.map(ElementType::I32, context.input(0)?, |x| {
            let index = categories.find_index(x);
            if !operator.allow_unknown {
                emit_check(index.lt(categories.key_count), "a OneHotEncoder input value is not a known category");
            }
            index
        })?;
        let shape = [indices.len(), categories.key_count];
        let output = gpu.generate(ElementType::F32, &shape, |coords| indices.load(coords[0]).eq(coords[1]))?;
        Ok(output.reshape(&context.output_shape(0)?))
    }))
}

#[derive(Clone, Copy)]
enum KeyEncoding {
    Integer,
    /// Floats that match only if their bits are equal.
    FloatBits,
    /// Floats for which all NaNs are one key, and +0 equals -0.
    CanonicalFloat,
}

/// A table that maps numeric keys to their indices by binary search.
struct KeyIndex {
    /// The encoded keys as int64, in ascending order.
    sorted_keys: DeviceTensor,
    /// The original index of each sorted key.
    indices: DeviceTensor,
    key_count: usize,
    encoding: KeyEncoding,
}

impl KeyIndex {
    fn new(gpu: &Gpu, keys: &Tensor, compare_bits: bool) -> Result<Self> {
        gpu.check_type(ElementType::I64)?;
        let encoding = match keys.element_type() {
            ElementType::F32 if compare_bits => KeyEncoding::FloatBits,
            ElementType::F32 => KeyEncoding::CanonicalFloat,
            key_type if key_type.is_integer() => KeyEncoding::Integer,
            key_type => {
                return Err(Error::unsupported(format_args!(
                    "the GPU does not support encoder keys of type {key_type}"
                )));
            }
        };
        let canonicalize = |key: f32| if key.is_nan() { f32::NAN } else { key + 0.0 };
        let encoded_keys: Vec<i64> = match encoding {
            KeyEncoding::Integer => keys.to_numbers::<i64>()?.into_owned(),
            KeyEncoding::FloatBits => keys.values::<f32>()?.iter().map(|key| key.to_bits().into()).collect(),
            KeyEncoding::CanonicalFloat => {
                keys.values()?.iter().map(|&key| canonicalize(key).to_bits().into()).collect()
            }
        };

        // The last of several equal keys takes precedence.
        let (sorted_keys, indices): (Vec<i64>, Vec<i32>) =
            BTreeMap::from_iter(encoded_keys.into_iter().zip(0..)).into_iter().unzip();
        Ok(Self {
            sorted_keys: gpu.upload(&Tensor::vector(sorted_keys))?,
            indices: gpu.upload(&Tensor::vector(indices))?,
            key_count: keys.len(),
            encoding,
        })
    }

    /// Returns the index of the key `x`, or `key_count` if `x` is not a key.
    fn find_index(&self, x: ShaderValue) -> ShaderValue {
        let key = match self.encoding {
            KeyEncoding::Integer => x,
            KeyEncoding::FloatBits => x.bitcast(ScalarType::U32),
            KeyEncoding::CanonicalFloat => {
                x.is_nan().select(f32::NAN.to_value(x.scalar_type), (!x.eq(0)).select(x, 0)).bitcast(ScalarType::U32)
            }
        };
        let key = key.convert(ScalarType::I64);
        let can_match = match self.encoding {
            KeyEncoding::Integer => x.convert(ScalarType::F32).is_finite(),
            KeyEncoding::FloatBits | KeyEncoding::CanonicalFloat => 1.to_value(ScalarType::Bool),
        };

        // Binary search for the last sorted key that is at most `key`.
        let len = self.sorted_keys.len();
        let step_count = len.next_power_of_two().ilog2() as usize;
        let candidate = emit_loop(step_count, 0.to_value(ScalarType::I32), |lower_bound, step| {
            let probe = lower_bound + 1.to_value(ScalarType::I32).shift_left(-step - 1 + step_count);
            (probe.lt(len) & self.sorted_keys.load(probe).le(key)).select(probe, lower_bound)
        });
        let is_match = can_match & candidate.lt(len) & self.sorted_keys.load(candidate).eq(key);
        is_match.select(self.indices.load(candidate), self.key_count)
    }
}
