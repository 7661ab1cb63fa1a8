//! Random operators. With a seed, a session generates the same sequence as NumPy's `RandomState`.

use std::f64::consts::TAU;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use fearless_simd::Level;
use rand_mt::Mt;
use veronnx_onnx_ir::ops::{Distribution, Dropout, Facts, Random};
use veronnx_onnx_ir::{Error, Result, Tensor};
use veronnx_runtime::{make_kernel, single_output};

use crate::context::{CpuContext, KernelContext, KernelResult};
use crate::operands::{build_output, read_reals, read_scalar};
use crate::softmax::apply_softmax;

/// The random number generator of one node. Without a seed, it is reseeded for every call, so forked processes differ.
struct NodeRng(Option<Mutex<Mt>>);

impl NodeRng {
    fn new(seed: Option<u32>) -> Self {
        Self(seed.map(|seed| Mutex::new(Mt::new(seed))))
    }

    /// Returns `sample_count` uniform samples from `[0, 1)`.
    fn sample_uniform(&self, sample_count: usize) -> Vec<f64> {
        let generate_samples = |generator: &mut Mt| {
            let mut next_bits = |bit_count: u32| u64::from(generator.next_u32() >> (32 - bit_count));
            (0..sample_count).map(|_| (next_bits(27) << 26 | next_bits(26)) as f64 / (1u64 << 53) as f64).collect()
        };
        match &self.0 {
            Some(generator) => generate_samples(&mut generator.lock().unwrap_or_else(PoisonError::into_inner)),
            None => {
                let entropy = RandomState::new().hash_one((SystemTime::now(), std::process::id()));
                generate_samples(&mut Mt::new_with_key([entropy as u32, (entropy >> 32) as u32]))
            }
        }
    }
}

pub(crate) fn build_random_kernel(cpu: &CpuContext, operator: Arc<Random>, _: Facts<'_>) -> KernelResult {
    let rng = NodeRng::new(operator.seed);
    let level = cpu.level();
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let mut samples = rng.sample_uniform(call.output_shape(0)?.iter().product());
        match operator.distribution {
            Distribution::Uniform(low, high) => {
                for sample in &mut samples {
                    *sample = f64::from(low) + *sample * (f64::from(high) - f64::from(low));
                }
            }
            Distribution::Normal(mean, std_dev) => {
                // The Box-Muller transform.
                let phases = rng.sample_uniform(samples.len());
                for (sample, phase) in samples.iter_mut().zip(phases) {
                    let radius = (-2.0 * (1.0 - *sample).ln()).sqrt();
                    *sample = f64::from(mean) + f64::from(std_dev) * radius * (TAU * phase).cos();
                }
            }
            Distribution::Bernoulli => {
                for (sample, probability) in samples.iter_mut().zip(&*read_reals::<f64>(call, 0)?) {
                    *sample = f64::from(*sample < *probability);
                }
            }
            Distribution::Multinomial(samples_per_row) => sample_classes(level, call, samples_per_row, &mut samples)?,
        }
        single_output(build_output(call, 0, samples)?)
    }))
}

/// Replaces uniform `samples` by class indices, by inverting the cumulative distribution of the logits in input 0.
fn sample_classes(level: Level, call: &KernelContext<'_>, samples_per_row: usize, samples: &mut [f64]) -> Result<()> {
    let class_count = call.tensor(0)?.shape()[1];
    if class_count == 0 {
        return Err(Error::input("Multinomial requires at least 1 class, but input 0 has 0 columns"));
    }
    let mut probabilities = read_reals::<f64>(call, 0)?.into_owned();
    apply_softmax(level, probabilities.as_mut_slice().into(), class_count);

    for (samples, cumulative) in
        samples.chunks_exact_mut(samples_per_row).zip(probabilities.chunks_exact_mut(class_count))
    {
        for class in 1..class_count {
            cumulative[class] += cumulative[class - 1];
        }
        for sample in samples {
            let threshold = *sample * cumulative[class_count - 1];
            *sample = cumulative[..class_count - 1].partition_point(|&total| total <= threshold) as f64;
        }
    }
    Ok(())
}

pub(crate) fn build_dropout_kernel(_: &CpuContext, operator: Arc<Dropout>, _: Facts<'_>) -> KernelResult {
    let rng = NodeRng::new(operator.seed);
    Ok(make_kernel(move |call: &KernelContext<'_>| {
        let data = call.tensor(0)?;
        let is_training = read_scalar(call, 2)? == Some(1.0);
        let ratio = if is_training { read_scalar(call, 1)?.unwrap_or(0.5) } else { 0.0 };
        if !(0.0..1.0).contains(&ratio) {
            return Err(Error::input(format_args!("ratio {ratio} is outside the range [0, 1)")));
        }

        let (result, mask): (Tensor, Vec<bool>) = if ratio == 0.0 {
            (data.clone(), vec![true; data.len() * (call.outputs.len() - 1)])
        } else {
            let mask: Vec<_> = rng.sample_uniform(data.len()).into_iter().map(|sample| sample >= ratio).collect();
            let values = data.to_numbers::<f64>()?;
            let scaled = values.iter().zip(&mask).map(|(x, &is_kept)| x * f64::from(is_kept) / (1.0 - ratio)).collect();
            (build_output(call, 0, scaled)?, mask)
        };
        let mask = (call.outputs.len() > 1).then(|| build_output(call, 1, mask)).transpose()?;
        Ok([result].into_iter().chain(mask).map(Into::into).collect())
    }))
}
