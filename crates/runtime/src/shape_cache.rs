//! Caches the latest result of a node's shape inference, which takes longer than most kernels on a few rows.

use smallvec::SmallVec;
use veronnx_onnx_ir::ops::{Facts, OutputFacts};
use veronnx_onnx_ir::{Dim, Fact, Operator, Result, Tensor, TensorFact, Value};

/// One optional item for each input of a node.
pub(crate) type Inputs<T> = SmallVec<[Option<T>; 3]>;

/// The maximum length of an integer vector whose contents are cached.
const MAX_CACHED_INTEGERS: usize = 16;

pub(crate) struct ShapeCache {
    pub inputs: Inputs<Fact>,
    pub outputs: OutputFacts,
}

impl ShapeCache {
    /// Runs shape inference. Returns `None` unless all `inputs` are tensors whose facts are small enough to cache.
    pub fn new(operator: &dyn Operator, inputs: &[Option<&Value>]) -> Result<Option<Self>> {
        let facts = inputs.iter().map(|input| match input {
            Some(value) => make_owned_fact(value).map(Some),
            None => Some(None),
        });
        let Some(inputs) = facts.collect::<Option<Inputs<_>>>() else { return Ok(None) };
        Ok(Some(Self { outputs: operator.infer(Facts(&inputs))?, inputs }))
    }

    /// Returns whether the cached result is valid for `inputs`.
    pub fn matches(&self, inputs: &[Option<&Value>]) -> bool {
        self.inputs.iter().zip(inputs).all(|pair| match pair {
            (Some(Fact::Tensor(fact)), Some(Value::Tensor(tensor))) => matches_tensor(fact, tensor),
            (fact, input) => fact.is_none() && input.is_none(),
        })
    }
}

/// Returns the fact of `value` with a copy of any integer contents, since the caller's memory may change between runs.
fn make_owned_fact(value: &Value) -> Option<Fact> {
    let Fact::Tensor(mut fact) = Fact::from_value(value) else { return None };
    if let Some(integers) = fact.value.take() {
        let row = integers.reshape(&[1, integers.len()]).ok().filter(|row| row.len() <= MAX_CACHED_INTEGERS)?;
        fact.value = Some(row.take(0, &[0]).ok()?.reshape(integers.shape()).ok()?);
    }
    Some(fact.into())
}

fn matches_tensor(fact: &TensorFact, tensor: &Tensor) -> bool {
    let dims = fact.dims.as_deref().unwrap_or_default();
    fact.element_type == tensor.element_type()
        && dims.len() == tensor.rank()
        && dims.iter().zip(tensor.shape()).all(|(dim, &size)| matches!(dim, &Dim::Known(known) if known == size))
        && fact.value.as_ref().is_none_or(|integers| integers.bytes() == tensor.bytes())
}
