//! The numeric operators of the domain `com.microsoft`.

use std::sync::Arc;

use veronnx_onnx_ir::ops::{CDist, Facts, MurmurHash3};
use veronnx_onnx_ir::{Element, Result, Tensor, Text, with_type};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::gemm::Panels;
use crate::operands::cast_to_output_type;
use crate::real::{Real, map_simd};
use crate::strides::permute_axes;

pub(crate) fn build_cdist_kernel(cpu: &CpuContext, operator: Arc<CDist>, inputs: Facts<'_>) -> KernelResult {
    match inputs.get(1)?.constant().filter(|points| !points.is_empty() && !cpu.is_reference) {
        Some(points) => {
            with_type!(points.element_type(), [F32, F64], T => build_packed_cdist::<T>(cpu.clone(), operator, points))
        }
        None => Ok(make_kernel(move |call: &KernelContext<'_>| {
            single_output(cast_to_output_type(call, run_reference_cdist(&operator, call)?)?)
        })),
    }
}

fn build_packed_cdist<T: Real>(cpu: CpuContext, operator: Arc<CDist>, points: &Tensor) -> KernelResult {
    let panels = Panels::<T>::from_points(points)?;
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let distances = panels.map_row_chunks(&cpu, call.control, call.tensor(0)?.values()?, |rows, out| {
            panels.compute_squared_distances(cpu.level(), rows, out);
            if !operator.squared {
                map_simd!(cpu.level(), out, |x| x.sqrt());
            }
        })?;
        single_output(call.make_output(distances)?)
    }))
}

fn run_reference_cdist(operator: &CDist, call: &KernelContext<'_>) -> Result<Tensor> {
    let rows = call.tensor(0)?.to_numbers::<f64>()?;
    let points = permute_axes(call.tensor(1)?, &[1, 0])?;
    let feature_count = points.shape()[0];
    let point_count = points.shape()[1];
    let points = points.to_numbers::<f64>()?;

    let mut distances = vec![0.0; call.output_shape(0)?.iter().product()];
    for (row, distances) in distances.chunks_exact_mut(point_count).enumerate() {
        call.control.check()?;
        for (x, coordinates) in rows[row * feature_count..].iter().zip(points.chunks_exact(point_count)) {
            for (sum, y) in distances.iter_mut().zip(coordinates) {
                *sum += (x - y) * (x - y);
            }
        }
        if !operator.squared {
            for distance in distances {
                *distance = distance.sqrt();
            }
        }
    }
    call.make_output(distances)
}

pub(crate) fn run_murmur_hash(_: &CpuContext, operator: &MurmurHash3, call: &KernelContext<'_>) -> Result<Tensor> {
    let input = call.tensor(0)?;
    let hash_bytes = |bytes: &[u8]| mur3::murmurhash3_x86_32(bytes, operator.seed);
    let hashes = match Text::downcast_slice(input.data()) {
        Some(texts) => texts.iter().map(|text| hash_bytes(text.as_bytes())).collect(),
        None => {
            let bytes = input.bytes().unwrap_or_default();
            bytes.chunks_exact(bytes.len() / input.len()).map(hash_bytes).collect()
        }
    };
    cast_to_output_type(call, call.make_output::<u32>(hashes)?)
}
