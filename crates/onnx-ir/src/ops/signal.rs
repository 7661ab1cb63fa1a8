//! Signal processing. The last axis of a signal has size 1 for real values and size 2 for complex values.

use super::batch_axis::{is_batch_axis, is_leading_batch};
use super::prelude::*;

fn parse_output_type(node: &NodeAttributes<'_>) -> Result<ElementType> {
    Ok(node.get_element_type("output_datatype")?.unwrap_or(ElementType::F32))
}

/// Returns the number of non-redundant frequency bins of a real signal of `signal_length`.
fn count_one_sided_bins(signal_length: &Dim) -> Result<Dim> {
    signal_length.map(|length| Ok(length / 2 + 1))
}

fn check_component_count(component_count: &Dim, allowed_counts: &[usize]) -> Result<()> {
    match component_count.size() {
        Some(count) if !allowed_counts.contains(&count) => {
            Err(Error::mismatch("size of the signal's last axis", format_args!("one of {allowed_counts:?}"), count))
        }
        _ => Ok(()),
    }
}

fn require_positive(dim: Dim, subject: &str) -> Result<Dim> {
    if dim == Dim::Known(0) { Err(Error::mismatch(subject, "1 or more", 0)) } else { Ok(dim) }
}

/// HannWindow, HammingWindow and BlackmanWindow. Input 0 is the window length.
#[derive(Debug, PartialEq)]
pub struct CosineWindow {
    /// The coefficients of the cosine terms with 0, 1 and 2 cycles per period.
    pub weights: [f64; 3],
    /// Whether the period is the window length. Otherwise it is the length minus 1, and the window is symmetric.
    pub periodic: bool,
    output_type: ElementType,
}

impl CosineWindow {
    pub(super) fn parse(node: &NodeAttributes<'_>, weights: [f64; 3]) -> ParseResult {
        wrap_operator(Self {
            weights,
            periodic: node.get_bool("periodic", true),
            output_type: parse_output_type(node)?,
        })
    }

    pub(super) fn parse_hamming(node: &mut NodeAttributes<'_>) -> ParseResult {
        let (alpha, beta) = if node.version < 29 {
            (25.0 / 46.0, 21.0 / 46.0)
        } else {
            (f64::from(node.get_float("alpha", 0.54)), f64::from(node.get_float("beta", 0.46)))
        };
        Self::parse(node, [alpha, -beta, 0.0])
    }
}

impl Operator for CosineWindow {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Generator
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        single_output(TensorFact::from_dims(self.output_type, [inputs.read_size(0, ANY_DIM)?]))
    }
}

/// The discrete Fourier transform. Inputs: signal, and optionally the transform length and the axis.
#[derive(Debug, PartialEq)]
pub struct Dft {
    /// Whether this is the inverse transform.
    pub inverse: bool,
    /// Whether the time-domain signal is real, and the spectrum has only the non-redundant frequencies.
    pub one_sided: bool,
}

impl Dft {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        if node.version < 20 {
            node.lifted_inputs.push((2, Tensor::scalar(node.get_int("axis", 1))));
        }
        wrap_operator(Self { inverse: node.get_bool("inverse", false), one_sided: node.get_bool("onesided", false) })
    }

    /// Returns the transformed axis and the transform length, or `None` if the rank or the axis is unknown.
    pub fn resolve_axis_and_length(&self, inputs: Facts<'_>) -> Result<Option<(usize, Dim)>> {
        let axis = if inputs.is_present(2) { inputs.read_scalar_int(2)? } else { Some(-2) };
        let (Some(dims), Some(axis)) = (inputs.require_min_rank(0, 2)?, axis) else { return Ok(None) };
        let axis = resolve_index("axis", axis, dims.len())?;
        if axis == dims.len() - 1 {
            return Err(Error::mismatch("axis", "an axis before the last, which holds the complex components", axis));
        }

        let default_length = if self.inverse && self.one_sided {
            dims[axis].map(|bin_count| Ok(bin_count.saturating_sub(1).saturating_mul(2)))?
        } else {
            dims[axis].clone()
        };
        let length = require_positive(inputs.read_size(1, &default_length)?, "length of the transform")?;
        Ok(Some((axis, length)))
    }
}

impl Operator for Dft {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let Ok(Some((axis, _))) = self.resolve_axis_and_length(inputs) else { return false };
        !is_batch_axis(batch_axes, axis) && is_leading_batch(batch_axes)
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let axis_and_length = self.resolve_axis_and_length(inputs)?;
        let (allowed_component_counts, output_component_count): (&[usize], usize) = match (self.one_sided, self.inverse)
        {
            (false, _) => (&[1, 2], 2),
            (true, false) => (&[1], 2),
            (true, true) => (&[2], 1),
        };
        let output = inputs.tensor(0)?.with_dims(|dims| {
            if let Some(component_count) = dims.pop() {
                check_component_count(&component_count, allowed_component_counts)?;
            }
            match axis_and_length {
                Some((axis, length)) if self.one_sided && !self.inverse => dims[axis] = count_one_sided_bins(&length)?,
                Some((axis, length)) => dims[axis] = length,
                None => dims.fill(Dim::Unknown),
            }
            dims.push(output_component_count.into());
            Ok(())
        })?;
        single_output(output)
    }
}

/// The short-time Fourier transform. Inputs: signal, frame step, and optionally the window and the frame length.
#[derive(Debug, PartialEq)]
pub struct Stft {
    /// Whether the spectrum has only the non-redundant frequencies of a real signal.
    pub one_sided: bool,
}

impl Stft {
    /// Returns `[batch, samples, components]`. PyTorch omits the last axis of a real signal.
    fn get_signal_dims(inputs: Facts<'_>) -> Result<[Dim; 3]> {
        if inputs.tensor(0)?.rank() == Some(2) {
            let [batch, sample_count] = inputs.unify_dims(0, [ANY_DIM; 2])?;
            return Ok([batch, sample_count, 1.into()]);
        }
        inputs.unify_dims(0, [ANY_DIM; 3])
    }

    /// Returns the frame step and the frame length.
    pub fn resolve_step_and_length(&self, inputs: Facts<'_>) -> Result<(Dim, Dim)> {
        let [_, sample_count, _] = Self::get_signal_dims(inputs)?;
        let default_length = if inputs.is_present(2) { ANY_DIM } else { &sample_count };
        let [frame_length] = inputs.unify_dims(2, [&inputs.read_size(3, default_length)?])?;
        let frame_step = inputs.read_size(1, ANY_DIM)?;
        Ok((require_positive(frame_step, "frame_step")?, require_positive(frame_length, "frame_length")?))
    }
}

impl Operator for Stft {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        is_leading_batch(batch_axes)
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let [batch, sample_count, component_count] = Self::get_signal_dims(inputs)?;
        let (frame_step, frame_length) = self.resolve_step_and_length(inputs)?;
        check_component_count(&component_count, if self.one_sided { &[1] } else { &[1, 2] })?;

        let frame_count = match (sample_count.size(), frame_step.size(), frame_length.size()) {
            (Some(sample_count), Some(step), Some(length)) => {
                if length > sample_count {
                    return Err(Error::mismatch("frame_length", format_args!("at most {sample_count}"), length));
                }
                Dim::Known((sample_count - length) / step + 1)
            }
            _ => Dim::Unknown,
        };
        let bin_count = if self.one_sided { count_one_sided_bins(&frame_length)? } else { frame_length };
        single_output(TensorFact::from_dims(inputs.element_type(0)?, [batch, frame_count, bin_count, 2.into()]))
    }
}

/// The mel filter bank. Inputs: number of mel bins, DFT length, sample rate, and the lower and upper edge frequencies.
#[derive(Debug, PartialEq)]
pub struct MelWeightMatrix(ElementType);

impl MelWeightMatrix {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        wrap_operator(Self(parse_output_type(node)?))
    }
}

impl Operator for MelWeightMatrix {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Generator
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        for input_index in 2..5 {
            inputs.check_single_element(input_index)?;
        }
        let frequency_bin_count = count_one_sided_bins(&inputs.read_size(1, ANY_DIM)?)?;
        let mel_bin_count = inputs.read_size(0, ANY_DIM)?;
        single_output(TensorFact::from_dims(self.0, [frequency_bin_count, mel_bin_count]))
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn signal_operator_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("HannWindow 8", "float[8]"),
            ("DFT(onesided=1) float[N, 8, 1]", "float[N, 5, 2]"),
            ("DFT(onesided=1, inverse=1) float[1, 5, 2]", "float[1, 8, 1]"),
            ("STFT float[N, 16, 1]; 4; float[8]", "float[N, 3, 5, 2]"),
            ("MelWeightMatrix 4; 16; 8000; float[]; float[]", "float[9, 4]"),
        ]);
    }

    #[test]
    fn signal_operator_with_invalid_inputs_is_rejected() {
        assert_rejected(&[
            ("DFT float[1, 8, 3]", "size of the signal's last axis"),
            ("DFT float[1, 8, 1]; _; -1", "an axis before the last"),
            ("STFT float[1, 4, 1]; 1; float[8]", "at most 4"),
        ]);
    }
}
