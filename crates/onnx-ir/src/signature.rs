//! The inputs and outputs of a model.

use foldhash::HashMap;

use crate::error::{Error, ErrorKind, Result};
use crate::fact::{Fact, TensorFact};
use crate::proto::{GraphProto, Initializer, ValueInfoProto};
use crate::value::{Tensor, Value};

/// The maximum number of inputs for which names are looked up by linear search.
const MAX_LINEAR_SEARCH_INPUTS: usize = 32;

/// The name and type of a model input or output.
#[derive(Clone, Debug, PartialEq)]
pub struct ValueSpec {
    /// The name in the graph.
    pub name: String,
    /// The declared type and shape.
    pub fact: Fact,
    /// The default value of an input, which is used if the caller provides none.
    pub default: Option<Tensor>,
}

/// The inputs and outputs of a model.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    /// The inputs, in the order of a run's arguments. Inputs with a default value come last.
    pub inputs: Vec<ValueSpec>,
    /// The outputs, in the order of a run's results.
    pub outputs: Vec<ValueSpec>,
}

impl ValueSpec {
    /// Decodes a declaration. `role` is `input` or `output`, for error messages.
    fn from_proto(info: &ValueInfoProto, role: &str) -> Result<Self> {
        if info.name().is_empty() {
            return Err(Error::invalid(format_args!("an {role} of the graph has no name")));
        }
        let fact = Fact::from_proto(info.r#type.as_ref())
            .map_err(|error| error.with_context(format_args!("{role} '{}'", info.name())))?;
        Ok(Self { name: info.name().to_owned(), fact, default: None })
    }

    /// Formats the names of `specs` as a quoted, comma-separated list.
    pub fn format_names(specs: &[Self]) -> String {
        specs.iter().map(|spec| format!("'{}'", spec.name)).collect::<Vec<_>>().join(", ")
    }

    /// Checks that `value` has the declared type, rank and fixed dimensions of this input.
    pub fn check(&self, value: &Value) -> Result<()> {
        if value_matches_fact(value, &self.fact) {
            return Ok(());
        }
        let error = Error::mismatch(format_args!("input '{}'", self.name), &self.fact, Fact::from_value(value));
        Err(error.with_kind(ErrorKind::Input))
    }
}

fn value_matches_fact(value: &Value, fact: &Fact) -> bool {
    match (value, fact) {
        (Value::Tensor(tensor), Fact::Tensor(fact)) => tensor_matches_fact(tensor, fact),
        (Value::Map(map), Fact::Map(key_type, value_type)) => {
            *key_type == map.keys().element_type() && *value_type == map.values().element_type()
        }
        (Value::Sequence(items), Fact::Sequence(fact)) => items.iter().all(|item| value_matches_fact(&item, fact)),
        (Value::Optional(item), Fact::Optional(fact)) => {
            item.as_ref().is_none_or(|item| value_matches_fact(item, fact))
        }
        _ => false,
    }
}

fn tensor_matches_fact(tensor: &Tensor, fact: &TensorFact) -> bool {
    if fact.element_type != tensor.element_type() {
        return false;
    }
    let Some(dims) = &fact.dims else { return true };
    dims.len() == tensor.rank()
        && dims.iter().zip(tensor.shape()).all(|(dim, &actual)| dim.size().is_none_or(|expected| expected == actual))
}

impl Signature {
    pub(crate) fn from_graph(graph: &GraphProto, ir_version: i64) -> Result<Self> {
        let initializers: HashMap<_, _> =
            graph.initializers().map(|initializer| (initializer.name(), initializer)).collect();

        let mut inputs = Vec::new();
        for info in &graph.input {
            let initializer = initializers.get(info.name());
            // Before IR 4, every initializer had to be listed as an input.
            if initializer.is_some() && ir_version < 4 {
                continue;
            }
            let spec = ValueSpec::from_proto(info, "input")?;
            if spec.fact == Fact::Unknown {
                return Err(Error::invalid(format_args!("input '{}' has no type", spec.name)));
            }
            inputs.push(ValueSpec { default: initializer.map(Initializer::to_tensor).transpose()?, ..spec });
        }
        inputs.sort_by_key(|spec| spec.default.is_some());

        let outputs = graph.output.iter().map(|info| ValueSpec::from_proto(info, "output")).collect::<Result<_>>()?;
        Ok(Self { inputs, outputs })
    }

    /// Returns the inputs that have no default value.
    pub fn required_inputs(&self) -> &[ValueSpec] {
        &self.inputs[..self.inputs.partition_point(|spec| spec.default.is_none())]
    }

    /// Returns the index of the input called `name`.
    pub fn input_index(&self, name: &str) -> Result<usize> {
        find_index(&self.inputs, "input", name)
    }

    /// Returns the index of the output called `name`.
    pub fn output_index(&self, name: &str) -> Result<usize> {
        find_index(&self.outputs, "output", name)
    }

    /// Arranges `named_values` in the order of [`inputs`](Self::inputs), with defaults for the omitted ones.
    pub fn bind<N: AsRef<str>>(&self, named_values: impl IntoIterator<Item = (N, Value)>) -> Result<Vec<Value>> {
        let mut provided_values = vec![None; self.inputs.len()];
        let mut indices_by_name = None;
        for (argument_index, (name, value)) in named_values.into_iter().enumerate() {
            let name = name.as_ref();
            // A linear search per name is quadratic, but for a few names it is faster than building a hash map.
            let input_index = if self.inputs.len() <= MAX_LINEAR_SEARCH_INPUTS {
                self.input_index(name)?
            } else if self.inputs.get(argument_index).is_some_and(|spec| spec.name == name) {
                argument_index
            } else {
                let build_map = || self.inputs.iter().map(|spec| &*spec.name).zip(0..).collect::<HashMap<_, _>>();
                match indices_by_name.get_or_insert_with(build_map).get(name) {
                    Some(&index) => index,
                    None => return Err(make_unknown_name_error(&self.inputs, "input", name)),
                }
            };
            if provided_values[input_index].replace(value).is_some() {
                return Err(Error::input(format_args!("input '{name}' is provided twice")));
            }
        }

        let apply_default = |(spec, value): (&ValueSpec, Option<Value>)| {
            value.or_else(|| spec.default.clone().map(Value::from)).ok_or_else(|| make_missing_input_error(spec))
        };
        self.inputs.iter().zip(provided_values).map(apply_default).collect()
    }

    /// Checks the input `values` of a run. Trailing inputs that have a default value may be omitted.
    pub fn check(&self, values: &[Value]) -> Result<()> {
        if values.len() > self.inputs.len() {
            let error = Error::mismatch("number of inputs", self.inputs.len(), values.len());
            return Err(error.with_kind(ErrorKind::Input));
        }
        if let Some(spec) = self.required_inputs().get(values.len()) {
            return Err(make_missing_input_error(spec));
        }
        self.inputs.iter().zip(values).try_for_each(|(spec, value)| spec.check(value))
    }
}

fn find_index(specs: &[ValueSpec], role: &str, name: &str) -> Result<usize> {
    specs.iter().position(|spec| spec.name == name).ok_or_else(|| make_unknown_name_error(specs, role, name))
}

fn make_unknown_name_error(specs: &[ValueSpec], role: &str, name: &str) -> Error {
    Error::input(format_args!("the model has no {role} '{name}'; its {role}s are {}", ValueSpec::format_names(specs)))
}

fn make_missing_input_error(spec: &ValueSpec) -> Error {
    Error::input(format_args!("input '{}' ({}) is missing", spec.name, spec.fact))
}
