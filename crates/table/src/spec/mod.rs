//! Describes the columns that a model's inputs or outputs require of a table.

mod categories;
mod lineage;

use std::fmt::{self, Display};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use veronnx_onnx_ir::{Dim, ElementType, Error, Fact, Model, Result, Text, ValueSpec};

pub(crate) use self::categories::{CategoryCodes, CategoryKey, Vocabulary, read_class_labels};
use self::lineage::ColumnUsage;
pub use self::lineage::{find_consumers, list_encoder_keys};
use crate::schema::{ColumnSchema, InputSchema, SCHEMA_KEY};

/// Wider inputs, such as images, are not described column by column.
const MAX_DESCRIBED_WIDTH: usize = 1 << 17;

/// What a table is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Input,
    /// Expected outputs, some of which may be absent.
    Output,
}

impl Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Input { "input" } else { "output" })
    }
}

/// The columns that some tensors of a model require.
#[derive(Clone, Debug)]
pub struct TableSpec {
    pub(crate) role: Role,
    pub(crate) tensors: Vec<TensorSpec>,
    /// For expected outputs, the class labels in the order of the scores.
    pub(crate) class_labels: Vec<String>,
    /// For expected outputs, the names of the columns that hold inputs instead.
    pub(crate) feature_names: HashSet<String>,
}

/// One input or output.
#[derive(Clone, Debug)]
pub(crate) struct TensorSpec {
    pub name: String,
    pub element: ElementType,
    /// The shape of one row, if the model fixes it.
    pub row_shape: Option<Vec<usize>>,
    /// The type of the keys, if each row is a map.
    pub key_type: Option<ElementType>,
    /// One entry per column, or none if `default_column` describes all columns.
    pub columns: Vec<ColumnSpec>,
    default_column: ColumnSpec,
}

/// One column of an input or output.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnSpec {
    /// The name in the input schema.
    pub name: Option<String>,
    /// Whether no output depends on the column.
    pub is_dropped: bool,
    pub encoding: CategoryEncoding,
    /// The categories that the graph's encoders know.
    pub vocabulary: Option<Arc<Vocabulary>>,
    /// The text that represents a missing value in a string input.
    pub missing_category: Option<Text>,
    /// Whether the schema states `missing_category`, so that the model tells a null from a text such as `NA`.
    pub distinguishes_nulls: bool,
}

/// How a numeric input represents a categorical column.
#[derive(Clone, Debug, Default)]
pub(crate) enum CategoryEncoding {
    /// The model has no schema, so a categorical column is ambiguous.
    #[default]
    Unknown,
    Values,
    Codes(Arc<CategoryCodes>),
}

impl TableSpec {
    /// Describes the required inputs of `model`.
    pub fn from_model(model: &Model) -> Result<Self> {
        Self::from_inputs(model, model.signature()?.required_inputs())
    }

    /// Describes some `inputs` of `model`.
    pub fn from_inputs(model: &Model, inputs: &[ValueSpec]) -> Result<Self> {
        let mut spec = Self::from_value_specs(inputs)?;
        if let Some(schema) = InputSchema::from_model(model)? {
            spec.apply_schema(&schema).map_err(|error| {
                model.add_file_to_error(error.with_context(format_args!("metadata '{SCHEMA_KEY}'")))
            })?;
        }
        let all_usage = lineage::trace_columns(model, &spec.tensors);
        for (tensor, usage) in spec.tensors.iter_mut().zip(all_usage) {
            tensor.apply_usage(usage);
        }
        Ok(spec)
    }

    /// Describes each input of `model` on its own, including those that have a default.
    pub fn from_each_input(model: &Model) -> Result<Vec<Result<Self>>> {
        let value_specs = model.signature()?.inputs;
        let tensor_specs: Vec<_> =
            value_specs.iter().filter(|value_spec| value_spec.fact.tensor().is_ok()).cloned().collect();
        let mut tensors = Self::from_inputs(model, &tensor_specs)?.tensors.into_iter();
        let describe_value = |value_spec: &ValueSpec| {
            let mut spec = Self::from_value_specs(std::slice::from_ref(value_spec))?;
            spec.tensors = tensors.next().into_iter().collect();
            Ok(spec)
        };
        Ok(value_specs.iter().map(describe_value).collect())
    }

    /// Describes `inputs` that belong to no model, by their names, types and shapes.
    pub fn from_value_specs(inputs: &[ValueSpec]) -> Result<Self> {
        Self::new(inputs, Role::Input)
    }

    /// Describes the expected values of some `outputs` of `model`.
    pub(crate) fn from_outputs(
        model: Option<&Model>,
        outputs: &[ValueSpec],
        feature_names: HashSet<String>,
    ) -> Result<Self> {
        let class_labels = model.map(read_class_labels).unwrap_or_default();
        Ok(Self { class_labels, feature_names, ..Self::new(outputs, Role::Output)? })
    }

    fn new(value_specs: &[ValueSpec], role: Role) -> Result<Self> {
        let tensors = value_specs.iter().map(|value_spec| TensorSpec::new(value_spec, role)).collect::<Result<_>>()?;
        Ok(Self { role, tensors, class_labels: Vec::new(), feature_names: HashSet::default() })
    }

    /// Requires the columns that the model drops too.
    pub(crate) fn require_all_columns(&mut self) {
        for tensor in &mut self.tensors {
            tensor.default_column.is_dropped = false;
            tensor.columns.iter_mut().for_each(|column| column.is_dropped = false);
        }
    }

    fn apply_schema(&mut self, schema: &InputSchema) -> Result<()> {
        let by_name: HashMap<_, _> = schema.inputs.iter().map(|input| (&input.name, &input.columns)).collect();
        for tensor in &mut self.tensors {
            if let Some(columns) = by_name.get(&tensor.name) {
                tensor
                    .apply_schema(columns)
                    .map_err(|error| error.with_context(format_args!("input '{}'", tensor.name)))?;
            }
        }
        Ok(())
    }

    /// The index of the expected output that holds a classifier's scores.
    pub(crate) fn score_output(&self) -> Option<usize> {
        let class_count = self.class_labels.len();
        let floats: Vec<_> =
            (0..self.tensors.len()).filter(|&output| self.tensors[output].element.is_float()).collect();
        // With one output per class, none holds all scores.
        floats.first().copied().filter(|_| floats.len() < class_count)
    }

    /// The total number of columns, if the model fixes it.
    pub(crate) fn width(&self) -> Option<usize> {
        if self.role == Role::Output {
            return None;
        }
        self.tensors.iter().try_fold(0usize, |total, tensor| total.checked_add(tensor.width()?))
    }

    /// The number of columns that may hold text. A tensor of unknown width counts once.
    pub(crate) fn text_column_count(&self) -> usize {
        let count_text_columns = |tensor: &TensorSpec| {
            if tensor.element == ElementType::String {
                tensor.width().unwrap_or(1)
            } else {
                (0..tensor.columns.len()).filter(|&offset| tensor.reads_text(offset)).count()
            }
        };
        self.tensors.iter().map(count_text_columns).fold(0, usize::saturating_add)
    }

    /// Whether every column may hold text.
    pub(crate) fn is_all_text(&self) -> bool {
        self.tensors.iter().all(|tensor| (0..tensor.columns.len().max(1)).all(|offset| tensor.reads_text(offset)))
    }
}

impl TensorSpec {
    fn new(value_spec: &ValueSpec, role: Role) -> Result<Self> {
        let mut row_shape = None;
        let mut key_type = None;
        let declared = match &value_spec.fact {
            Fact::Tensor(tensor) => {
                row_shape = tensor.dims.as_ref().and_then(|dims| dims.iter().skip(1).map(Dim::size).collect());
                tensor.element_type
            }
            Fact::Sequence(item) if let (Role::Output, Fact::Map(key, value)) = (role, &**item) => {
                key_type = Some(*key);
                *value
            }
            Fact::Unknown => ElementType::F64,
            other => {
                return Err(Error::input(format_args!(
                    "{role} '{}' has type {other}, which a table cannot hold: pass the value itself or a .pb file",
                    value_spec.name
                )));
            }
        };
        // The training library's predictions may have more precision than the model's outputs.
        let element = if role == Role::Output && declared.is_float() { ElementType::F64 } else { declared };
        let encoding = if role == Role::Output { CategoryEncoding::Values } else { CategoryEncoding::Unknown };
        let default_column = ColumnSpec { encoding, ..ColumnSpec::default() };
        Ok(Self { name: value_spec.name.clone(), element, row_shape, key_type, columns: Vec::new(), default_column })
    }

    fn apply_schema(&mut self, columns: &[ColumnSchema]) -> Result<()> {
        if let Some(width) = self.width().filter(|&width| width != columns.len()) {
            return Err(Error::mismatch("number of columns", width, columns.len()));
        }
        self.row_shape.get_or_insert_with(|| vec![columns.len()]);
        let describe_column = |column: &ColumnSchema| {
            let encoding = match &column.categories {
                Some(categories) if self.element != ElementType::String => {
                    CategoryEncoding::Codes(Arc::new(CategoryCodes::new(categories)?))
                }
                _ => CategoryEncoding::Values,
            };
            Ok(ColumnSpec {
                name: column.name.clone(),
                encoding,
                missing_category: column.missing.as_deref().map(Text::from),
                distinguishes_nulls: column.missing.is_some(),
                ..ColumnSpec::default()
            })
        };
        self.columns = columns.iter().map(describe_column).collect::<Result<_>>()?;
        Ok(())
    }

    /// Applies one entry of `usage` per column, or one entry to all columns.
    fn apply_usage(&mut self, usage: Vec<ColumnUsage>) {
        if let [shared] = &usage[..] {
            self.columns.iter_mut().chain([&mut self.default_column]).for_each(|column| column.apply_usage(shared));
        } else {
            self.columns.resize(usage.len(), self.default_column.clone());
            self.columns.iter_mut().zip(&usage).for_each(|(column, usage)| column.apply_usage(usage));
        }
    }

    /// The number of columns, if the model fixes it.
    pub fn width(&self) -> Option<usize> {
        self.row_shape.as_ref().map(|shape| shape.iter().fold(1usize, |width, &size| width.saturating_mul(size)))
    }

    /// The number of columns, if the tensor is a matrix whose columns can be traced through the graph.
    fn traceable_width(&self) -> Option<usize> {
        match self.row_shape.as_deref()? {
            &[width] if width <= MAX_DESCRIBED_WIDTH => Some(width),
            _ => None,
        }
    }

    /// The column at `offset` in a row.
    pub fn column(&self, offset: usize) -> &ColumnSpec {
        self.columns.get(offset).unwrap_or(&self.default_column)
    }

    /// Whether the input schema names every column.
    pub fn has_column_names(&self) -> bool {
        !self.columns.is_empty() && self.columns.iter().all(|column| column.name.is_some())
    }

    /// Whether the column at `offset` may hold text.
    pub fn reads_text(&self, offset: usize) -> bool {
        match &self.column(offset).encoding {
            CategoryEncoding::Codes(codes) => codes.has_text(),
            _ => self.element == ElementType::String,
        }
    }
}

impl ColumnSpec {
    fn apply_usage(&mut self, usage: &ColumnUsage) {
        self.is_dropped = !usage.is_read;
        self.vocabulary.clone_from(&usage.vocabulary);
        if self.missing_category.is_none() {
            self.missing_category = usage.vocabulary.as_ref().and_then(|vocabulary| vocabulary.missing_category());
        }
    }
}
