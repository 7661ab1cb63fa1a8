//! Padding and cropping.

use smallvec::{SmallVec, smallvec};

use super::batch_axis::is_leading_batch;
use super::prelude::*;
use super::shape_inference::resolve_axes_or_all;

/// How an axis is extended beyond its bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PadMode {
    /// With a constant value.
    Constant,
    /// With the nearest element.
    Edge,
    /// By mirroring the axis, without repeating the edge element.
    Reflect,
    /// By repeating the axis periodically.
    Wrap,
}

impl PadMode {
    /// Maps a possibly out-of-bounds `index` to an index on an axis of `size`. Returns `None` for constant padding.
    pub fn resolve_index(self, index: i64, size: usize) -> Option<usize> {
        let last_index = size.checked_sub(1)? as i64;
        let source_index = match self {
            Self::Constant if (0..=last_index).contains(&index) => index,
            Self::Constant => return None,
            Self::Edge => index.clamp(0, last_index),
            Self::Reflect => last_index - (index.rem_euclid((2 * last_index).max(1)) - last_index).abs(),
            Self::Wrap => index.rem_euclid(last_index + 1),
        };
        Some(source_index as usize)
    }
}

/// The number of elements to add before and after each axis. A negative number crops.
pub type Pads = SmallVec<[[i64; 2]; 4]>;

/// Pads or crops axes. Inputs: data, pads, and optionally the constant value and the axes.
#[derive(Debug, PartialEq)]
pub struct Pad(pub PadMode);

impl Pad {
    pub(super) fn parse(node: &mut NodeAttributes<'_>) -> ParseResult {
        node.lift_attribute(if node.version < 2 { "paddings" } else { "pads" }, 1)?;
        node.lift_attribute("value", 2)?;
        let modes = [
            ("constant", PadMode::Constant),
            ("reflect", PadMode::Reflect),
            ("edge", PadMode::Edge),
            ("wrap", PadMode::Wrap),
        ];
        wrap_operator(Self(node.get_choice("mode", &modes)?))
    }

    /// Returns the padding of every axis, or `None` if the rank, the pads or the axes are unknown.
    pub fn resolve_pads(&self, inputs: Facts<'_>) -> Result<Option<Pads>> {
        let rank = inputs.tensor(0)?.rank();
        let (Some(rank), IntsInput::Known(flat_pads)) = (rank, inputs.read_ints(1)?) else { return Ok(None) };
        let axes = match inputs.read_ints(3)? {
            IntsInput::Dynamic => return Ok(None),
            IntsInput::Known(axes) if axes.is_empty() && flat_pads.is_empty() => Shape::new(),
            IntsInput::Known(axes) => resolve_axes_or_all(&axes, rank)?,
            IntsInput::Omitted => (0..rank).collect(),
        };
        expect_eq("length of pads", 2 * axes.len(), flat_pads.len())?;

        let mut pads: Pads = smallvec![[0; 2]; rank];
        for (index, &axis) in axes.iter().enumerate() {
            pads[axis] = [flat_pads[index], flat_pads[axes.len() + index]];
        }
        Ok(Some(pads))
    }
}

impl Operator for Pad {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, inputs: Facts<'_>, batch_axes: BatchAxes<'_>) -> bool {
        let Ok(Some(pads)) = self.resolve_pads(inputs) else { return false };
        is_leading_batch(batch_axes) && pads.first() == Some(&[0, 0])
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let pads = self.resolve_pads(inputs)?;
        let output = inputs.tensor(0)?.with_dims(|dims| {
            let Some(pads) = pads else {
                dims.fill(Dim::Unknown);
                return Ok(());
            };
            for (dim, [pad_begin, pad_end]) in dims.iter_mut().zip(pads) {
                // An unpadded axis keeps its symbolic name.
                if pad_begin != 0 || pad_end != 0 {
                    let total_padding = pad_begin.saturating_add(pad_end);
                    *dim = dim.map(|size| expect_axis_size(total_padding.saturating_add_unsigned(size as u64)))?;
                }
            }
            Ok(())
        })?;
        single_output(output)
    }
}

/// Crops or zero-pads input 0 symmetrically to the sizes in input 1.
#[derive(Debug, PartialEq)]
pub struct CenterCropPad {
    pub(super) axes: Vec<i64>,
}

impl CenterCropPad {
    /// Returns the padding that turns `input_shape` into `output_shape`.
    pub fn compute_pads(input_shape: &[usize], output_shape: &[usize]) -> Pads {
        let split_difference = |(&input_size, &output_size): (&usize, &usize)| {
            let difference = output_size as i64 - input_size as i64;
            [difference / 2, difference - difference / 2]
        };
        input_shape.iter().zip(output_shape).map(split_difference).collect()
    }
}

impl Operator for CenterCropPad {
    fn kind(&self) -> OperatorKind {
        OperatorKind::Other
    }

    fn is_batch_separable(&self, _: Facts<'_>, _: BatchAxes<'_>) -> bool {
        false
    }

    fn data_input_count(&self) -> usize {
        1
    }

    fn infer(&self, inputs: Facts<'_>) -> Result<OutputFacts> {
        let output = inputs.tensor(0)?.with_dims(|dims| {
            let axes = resolve_axes_or_all(&self.axes, dims.len())?;
            let target_dims = inputs.read_shape(1)?.unwrap_or_else(|| smallvec![Dim::Unknown; axes.len()]);
            expect_eq("length of shape", axes.len(), target_dims.len())?;
            for (axis, target_dim) in axes.into_iter().zip(target_dims) {
                dims[axis] = target_dim;
            }
            Ok(())
        })?;
        single_output(output)
    }
}

#[cfg(test)]
mod tests {
    use crate::ops::test_support::{assert_inferred_outputs, assert_rejected};

    #[test]
    fn pad_with_valid_inputs_infers_outputs() {
        assert_inferred_outputs(&[
            ("Pad float[N, 3]; [0 1 0 2]", "float[N, 6]"),
            ("Pad float[4, 3]; [-1 -1]; _; [0]", "float[2, 3]"),
            ("Pad float[4, 3]; int64[4]", "float[?, ?]"),
            ("CenterCropPad(axes=[1]) float[N, 3]; [8]", "float[N, 8]"),
        ]);
    }

    #[test]
    fn pad_with_invalid_inputs_is_rejected() {
        assert_rejected(&[("Pad float[2, 3]; [1 1]", "length of pads"), ("Pad float[2]; [-2 -1]", "0 or more")]);
    }
}
