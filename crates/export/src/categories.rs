//! The categories of an encoder, or the classes of a classifier.

use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use veronnx_onnx_ir::proto::AttributeProto;
use veronnx_onnx_ir::{Tensor, Text};

use crate::onnx::{Graph, Variable};
use crate::pfa::Document;
use crate::pfa::expression::{array_of, avro_type, select_element};
use crate::{Column, DataType, Error, Result};

/// An ordered list of distinct integers or strings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Categories {
    /// The categories of an `i64` column.
    Integers(Vec<i64>),
    /// The categories of a string column.
    Texts(Vec<String>),
}

impl Categories {
    /// Returns the distinct values of `column`, sorted.
    pub fn from_column(column: &Column) -> Result<Self> {
        match column.column_type().data_type {
            DataType::I64 => Ok(Self::Integers(sort_distinct(column.values::<i64>()?).copied().collect())),
            DataType::Text => Ok(Self::Texts(sort_distinct(column.values::<Text>()?).map(Text::to_string).collect())),
            _ => Err(Error::mismatch("type of the categories", "integers or text", column.column_type())),
        }
    }

    /// The element type of the categories.
    pub fn data_type(&self) -> DataType {
        match self {
            Self::Integers(_) => DataType::I64,
            Self::Texts(_) => DataType::Text,
        }
    }

    /// The number of categories.
    pub fn count(&self) -> usize {
        match self {
            Self::Integers(values) => values.len(),
            Self::Texts(values) => values.len(),
        }
    }

    /// Fails if the list is empty or has a duplicate.
    pub(crate) fn validate(&self) -> Result<()> {
        let duplicate = match self {
            Self::Integers(values) => find_duplicate(values).map(i64::to_string),
            Self::Texts(values) => find_duplicate(values).cloned(),
        };
        match duplicate {
            Some(value) => Err(Error::invalid(format_args!("the category '{value}' is duplicated"))),
            None if self.count() == 0 => Err(Error::invalid("there are no categories")),
            None => Ok(()),
        }
    }

    /// Returns the category index of each element of `column`, or `None` for an unknown value.
    pub(crate) fn find_indices(&self, column: &Column) -> Result<Vec<Option<usize>>> {
        Ok(match self {
            Self::Integers(values) => find_indices(values.iter(), column.values::<i64>()?.iter()),
            Self::Texts(values) => {
                find_indices(values.iter().map(String::as_str), column.values::<Text>()?.iter().map(Text::as_str))
            }
        })
    }

    /// Returns a column of the categories at `indices`.
    pub(crate) fn gather(&self, indices: &[usize]) -> Result<Column> {
        Column::from_tensor(self.to_tensor().take(0, indices)?.reshape(&[indices.len(), 1])?)
    }

    pub(crate) fn gather_in_onnx(&self, graph: &mut Graph, indices: Variable) -> Variable {
        let categories = graph.add_constant(self.to_tensor());
        graph.add_node("Gather", &[categories, indices])
    }

    pub(crate) fn gather_in_pfa(&self, document: &mut Document, index: Json) -> Json {
        select_element(self.data_type(), self.to_pfa(document), index)
    }

    fn to_tensor(&self) -> Tensor {
        match self {
            Self::Integers(values) => Tensor::vector(values.clone()),
            Self::Texts(values) => Tensor::vector(values.iter().map(Text::from).collect()),
        }
    }

    /// Returns an ONNX attribute that lists the categories, named `integer_name` or `string_name` by their type.
    pub(crate) fn to_attribute<'a>(&self, integer_name: &'a str, string_name: &'a str) -> (&'a str, AttributeProto) {
        match self {
            Self::Integers(values) => (integer_name, values.clone().into()),
            Self::Texts(values) => (string_name, values.iter().map(String::as_str).collect::<Vec<_>>().into()),
        }
    }

    /// Adds the categories to `document` as a constant array.
    pub(crate) fn to_pfa(&self, document: &mut Document) -> Json {
        let values = match self {
            Self::Integers(values) => json!(values),
            Self::Texts(values) => json!(values),
        };
        document.add_constant(array_of(avro_type(self.data_type())), values)
    }
}

fn sort_distinct<T: Ord>(values: &[T]) -> impl Iterator<Item = &T> {
    values.iter().collect::<BTreeSet<_>>().into_iter()
}

fn find_duplicate<T: Eq + Hash>(values: &[T]) -> Option<&T> {
    let mut seen = HashSet::new();
    values.iter().find(|&value| !seen.insert(value))
}

fn find_indices<T: Eq + Hash>(
    categories: impl Iterator<Item = T>,
    values: impl Iterator<Item = T>,
) -> Vec<Option<usize>> {
    let index_by_category: HashMap<_, _> = categories.zip(0..).collect();
    values.map(|value| index_by_category.get(&value).copied()).collect()
}
