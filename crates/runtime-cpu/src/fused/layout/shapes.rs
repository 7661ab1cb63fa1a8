//! Shape inference for tensors in the channels-last layout.

use veronnx_onnx_ir::ops::{Facts, OutputFacts, single_output};
use veronnx_onnx_ir::{Dims, Fact, Operator, Result, Shape, TensorFact};

use crate::ops::convolution::{build_channels_first_permutation, build_channels_last_permutation};

/// Permutes the dimensions of `fact`. `get_permutation` returns the permutation for a rank.
pub(super) fn permute_fact(fact: &TensorFact, get_permutation: fn(usize) -> Shape) -> Fact {
    let dims = fact.dims.as_ref();
    let dims = dims.map(|dims| get_permutation(dims.len()).iter().map(|&axis| dims[axis].clone()).collect::<Dims>());
    TensorFact::new(fact.element_type, dims).into()
}

/// Infers the channels-last output of the channels-first `operator`, for channels-last `data` and `other_inputs`.
pub(super) fn infer_channels_last(
    operator: &dyn Operator,
    data: &TensorFact,
    other_inputs: &[Fact],
) -> Result<OutputFacts> {
    let mut inputs = vec![Some(permute_fact(data, build_channels_first_permutation))];
    inputs.extend(other_inputs.iter().cloned().map(Some));
    single_output(permute_fact(operator.infer(Facts(&inputs))?[0].tensor()?, build_channels_last_permutation))
}
