//! Declares the inputs of a model, and encodes categories.

use std::collections::HashSet;

use serde_json::{Value as Json, json};
use veronnx_onnx_ir::{ElementType, Error, Result, Tensor, Text};

use crate::graph::{Graph, Value};
use crate::options::{Categories, Options};

/// The name of the input if all columns are numbers.
pub(crate) const MATRIX_NAME: &str = "X";

/// A column of the training table.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Column {
    pub name: Option<String>,
    pub kind: ColumnKind,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum ColumnKind {
    #[default]
    Number,
    /// The trees read the code of a category, and NaN for a missing or unknown one.
    Categorical(Categories),
    /// An input of this type, which the scorer encodes.
    Raw(ElementType),
}

/// A graph input, which holds adjacent columns.
struct Input {
    name: String,
    value: Value,
    first_column: usize,
    width: usize,
}

/// The inputs of a graph.
pub(crate) struct Inputs {
    element_type: ElementType,
    columns: Vec<Column>,
    inputs: Vec<Input>,
    /// The text of missing values in all string columns, if the options fix it.
    missing_text: Option<String>,
}

impl Inputs {
    /// Adds one matrix input to `graph` if all `columns` are numbers, and otherwise one input per column.
    pub fn declare(
        graph: &mut Graph,
        column_count: usize,
        columns: Vec<Column>,
        element_type: ElementType,
        options: &Options,
    ) -> Result<Self> {
        check_unique_names(&columns)?;
        let missing_text = options.missing_text.clone();
        if columns.iter().all(Column::is_number) {
            let value = graph.add_input(MATRIX_NAME, element_type, column_count);
            let matrix = Input { name: MATRIX_NAME.to_owned(), value, first_column: 0, width: column_count };
            return Ok(Self { element_type, columns, inputs: vec![matrix], missing_text });
        }

        let has_names = columns.iter().all(|column| column.name.as_ref().is_some_and(|name| !name.is_empty()));
        let mut inputs = Vec::new();
        let mut first_column = 0;
        for group in columns.chunk_by(|left, right| options.embedded && left.is_number() && right.is_number()) {
            let name = group[0].name.clone().filter(|_| has_names).unwrap_or_else(|| format!("column_{first_column}"));
            let value = graph.add_input(&name, group[0].get_input_type(element_type), group.len());
            inputs.push(Input { name, value, first_column, width: group.len() });
            first_column += group.len();
        }
        Ok(Self { element_type, columns, inputs, missing_text })
    }

    /// Returns the type of the numeric inputs.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// Returns all columns except the raw ones as one matrix of `element_type`, with codes in place of categories.
    pub fn build_matrix(&self, graph: &mut Graph, element_type: ElementType) -> Result<Value> {
        let mut blocks = Vec::new();
        for input in &self.inputs {
            match self.get_kind(input) {
                ColumnKind::Number => blocks.push(input.value),
                ColumnKind::Categorical(categories) => {
                    let missing_text =
                        self.columns[input.first_column].select_missing_text(self.missing_text.as_deref());
                    blocks.push(encode_categories(graph, input.value, categories, &missing_text, self.element_type)?);
                }
                ColumnKind::Raw(_) => {}
            }
        }
        if blocks.is_empty() {
            return Err(Error::invalid("the model has no numeric columns"));
        }
        let matrix = graph.concatenate(&blocks);
        Ok(graph.cast(matrix, element_type))
    }

    /// Returns the input of the column at `column_index`, if its kind is [`ColumnKind::Raw`].
    pub fn get_raw_column(&self, column_index: usize) -> Option<Value> {
        let input = &self.inputs[self.inputs.binary_search_by_key(&column_index, |input| input.first_column).ok()?];
        matches!(self.get_kind(input), ColumnKind::Raw(_)).then_some(input.value)
    }

    /// Returns whether the column at `column_index` has a category list, so that its codes are integers or NaN.
    pub fn is_encoded(&self, column_index: usize) -> bool {
        self.columns.get(column_index).is_some_and(|column| matches!(column.kind, ColumnKind::Categorical(_)))
    }

    /// Returns the JSON of the input schema, unless the inputs bind by position and hold only numbers.
    pub fn format_schema(&self, options: &Options) -> Option<String> {
        if self.columns.iter().all(|column| column.is_number() && column.name.is_none()) {
            return None;
        }
        let describe_input = |input: &Input| {
            let columns = self.columns[input.first_column..][..input.width].iter();
            let columns: Vec<_> = columns.map(|column| column.describe(input.value.element_type, options)).collect();
            json!({ "name": input.name, "columns": columns })
        };
        Some(json!({ "format": 1, "inputs": self.inputs.iter().map(describe_input).collect::<Vec<_>>() }).to_string())
    }

    fn get_kind(&self, input: &Input) -> &ColumnKind {
        self.columns.get(input.first_column).map_or(&ColumnKind::Number, |column| &column.kind)
    }
}

impl Column {
    fn is_number(&self) -> bool {
        self.kind == ColumnKind::Number
    }

    fn get_input_type(&self, number_type: ElementType) -> ElementType {
        match self.kind {
            ColumnKind::Number => number_type,
            ColumnKind::Categorical(Categories::Strings(_)) => ElementType::String,
            ColumnKind::Categorical(Categories::Numbers(_)) => ElementType::F64,
            ColumnKind::Raw(element_type) => element_type,
        }
    }

    /// Returns the entry of this column in the input schema.
    fn describe(&self, input_type: ElementType, options: &Options) -> Json {
        let type_name = match (&self.kind, input_type) {
            (ColumnKind::Categorical(_), _) => "category",
            (_, ElementType::F32) => "float32",
            (_, ElementType::F64) => "float64",
            _ => input_type.name(),
        };
        let mut description = json!({ "type": type_name });
        if let Some(name) = &self.name {
            description["name"] = json!(name);
        }
        // With a missing text, binding would also replace texts such as "NA", which a raw column must keep.
        if matches!(self.kind, ColumnKind::Categorical(Categories::Strings(_))) {
            description["missing"] = json!(self.select_missing_text(options.missing_text.as_deref()));
        }
        description
    }

    /// Returns `fixed_text`, or else a text for missing values that is not a category.
    fn select_missing_text(&self, fixed_text: Option<&str>) -> String {
        if let Some(text) = fixed_text {
            return text.to_owned();
        }
        let mut missing_text = "nan".to_owned();
        if let ColumnKind::Categorical(Categories::Strings(categories)) = &self.kind {
            let categories: HashSet<_> = categories.iter().collect();
            while categories.contains(&missing_text) {
                missing_text = format!("<{missing_text}>");
            }
        }
        missing_text
    }
}

fn check_unique_names(columns: &[Column]) -> Result<()> {
    let mut names = HashSet::new();
    match columns.iter().filter_map(|column| column.name.as_ref()).find(|&name| !names.insert(name)) {
        Some(name) => Err(Error::invalid(format_args!("two columns are named '{name}'"))),
        None => Ok(()),
    }
}

/// Maps each element of `column` to its index in `categories`, or to NaN.
fn encode_categories(
    graph: &mut Graph,
    column: Value,
    categories: &Categories,
    missing_text: &str,
    element_type: ElementType,
) -> Result<Value> {
    // LabelEncoder requires a key, so an empty list gets one that maps to NaN. onnxruntime has no kernel from
    // float64 keys to float32 values.
    let (keys, category_count, code_type) = match categories {
        Categories::Strings(strings) => {
            if strings.iter().any(|category| category == missing_text) {
                return Err(Error::unsupported(format_args!(
                    "the category '{missing_text}' is also the text for missing values: pass rows that contain it"
                )));
            }
            // As a key, the missing text is not reported as an unknown category.
            let keys: Vec<_> = strings.iter().map(Text::new).chain([Text::new(missing_text)]).collect();
            (Tensor::vector(keys), strings.len(), element_type)
        }
        Categories::Numbers(numbers) => {
            let mut keys = numbers.clone();
            keys.resize(numbers.len().max(1), 0.0);
            (Tensor::vector(keys), numbers.len(), ElementType::F64)
        }
    };
    let mut codes: Vec<_> = (0..category_count).map(|code| code as f64).collect();
    codes.resize(keys.len(), f64::NAN);

    let unknown_code = Tensor::vector(vec![f64::NAN]).cast(code_type)?;
    let encoded_column = graph.add_lookup(column, keys, Tensor::vector(codes).cast(code_type)?, unknown_code);
    Ok(graph.cast(encoded_column, element_type))
}
