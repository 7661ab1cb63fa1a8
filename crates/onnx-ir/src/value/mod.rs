//! Runtime values: tensors, sequences, maps and optionals.

mod allocation;
mod array;
mod layout;
mod strings;
mod tensor;
mod tensor_proto;

use std::sync::Arc;

pub use allocation::{MAX_ELEMENTS, check_allocation, check_buffer_allocation, count_elements};
pub(crate) use strings::{decode_strings, decode_utf8, encode_strings};
pub use tensor::{Shape, Tensor};

use crate::error::{Error, Result, expect_eq};

/// An input, output or intermediate result of a graph. Clones are cheap.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A dense array.
    Tensor(Tensor),
    /// A list of values of one type.
    Sequence(Sequence),
    /// A map from keys to numbers or strings.
    Map(Arc<Map>),
    /// A value that may be absent.
    Optional(Option<Arc<Value>>),
}

impl Value {
    /// Returns the tensor. Fails for any other variant.
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(self.make_variant_error("a tensor")),
        }
    }

    /// Returns the sequence. Fails for any other variant.
    pub fn sequence(&self) -> Result<&Sequence> {
        match self {
            Self::Sequence(sequence) => Ok(sequence),
            _ => Err(self.make_variant_error("a sequence")),
        }
    }

    /// Returns the map. Fails for any other variant.
    pub fn map(&self) -> Result<&Map> {
        match self {
            Self::Map(map) => Ok(map),
            _ => Err(self.make_variant_error("a map")),
        }
    }

    /// Returns the tensor, or the matrix of a [table](Sequence::as_table) of maps. Fails for any other value.
    pub fn dense_tensor(&self) -> Result<&Tensor> {
        match self.as_table() {
            Some((_, matrix)) => Ok(matrix),
            None => self.tensor(),
        }
    }

    /// Returns a value of the same variant whose [dense tensor](Self::cells) is `tensor`. A table keeps its keys.
    pub fn with_dense_tensor(&self, tensor: Tensor) -> Result<Self> {
        Ok(match self.as_table() {
            Some((keys, _)) => Sequence::from_table(keys.clone(), tensor)?.into(),
            None => tensor.into(),
        })
    }

    /// Concatenates the [dense tensors](Self::cells) of `values` along `axis`. A single value may be of any variant.
    pub fn concat(values: &[&Self], axis: usize) -> Result<Self> {
        if let [value] = values {
            return Ok((*value).clone());
        }
        let tensors = values.iter().map(|value| value.dense_tensor()).collect::<Result<Vec<_>>>()?;
        let result = Tensor::concat(&tensors, axis)?;
        values[0].with_dense_tensor(result)
    }

    fn as_table(&self) -> Option<(&Tensor, &Tensor)> {
        match self {
            Self::Sequence(sequence) => sequence.as_table(),
            _ => None,
        }
    }

    #[cold]
    fn make_variant_error(&self, expected: &str) -> Error {
        let mut actual = self.format_type();
        if let Self::Tensor(tensor) = self {
            actual += &format!("{:?}", tensor.shape());
        }
        Error::mismatch("value", expected, actual)
    }

    /// Formats the type without shapes, in the notation of [`Fact`](crate::Fact).
    fn format_type(&self) -> String {
        let format_item = |item: Option<&Self>| item.map_or_else(|| "?".to_owned(), Self::format_type);
        match self {
            Self::Tensor(tensor) => tensor.element_type().to_string(),
            Self::Sequence(sequence) => format!("seq({})", format_item(sequence.get(0).as_ref())),
            Self::Map(map) => format!("map({},{})", map.keys.element_type(), map.values.element_type()),
            Self::Optional(item) => format!("optional({})", format_item(item.as_deref())),
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

impl From<Sequence> for Value {
    fn from(sequence: Sequence) -> Self {
        Self::Sequence(sequence)
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self::Map(Arc::new(map))
    }
}

/// A map from integer or string keys to scalars.
#[derive(Clone, Debug, PartialEq)]
pub struct Map {
    keys: Tensor,
    values: Tensor,
}

impl Map {
    /// Creates a map from `keys` and `values` with equal element counts.
    pub fn new(keys: Tensor, values: Tensor) -> Result<Self> {
        keys.element_type().expect_map_key()?;
        expect_eq("number of a map's values", keys.len(), values.len())?;
        Ok(Self { keys: keys.reshape(&[keys.len()])?, values: values.reshape(&[values.len()])? })
    }

    /// Returns the keys as a vector.
    pub fn keys(&self) -> &Tensor {
        &self.keys
    }

    /// Returns the values as a vector, in the order of the keys.
    pub fn values(&self) -> &Tensor {
        &self.values
    }
}

/// A list of values of one type.
#[derive(Clone, Debug)]
pub struct Sequence(Arc<SequenceStorage>);

#[derive(Debug)]
enum SequenceStorage {
    Values(Vec<Value>),
    /// Maps with shared keys, one per row of `matrix`. This avoids a map allocation per row of a classifier's output.
    Table {
        keys: Tensor,
        matrix: Tensor,
    },
}

/// Converts `values` to a table. Returns `None` unless they are all maps with the same keys.
fn try_build_table(values: &[Value]) -> Option<SequenceStorage> {
    let Value::Map(first_map) = values.first()? else { return None };
    let rows = values.iter().map(|value| match value {
        Value::Map(map) if map.keys == first_map.keys => Some(map.values.clone()),
        _ => None,
    });
    let matrix = Tensor::stack(&rows.collect::<Option<Vec<_>>>()?, 0).ok()?;
    Some(SequenceStorage::Table { keys: first_map.keys.clone(), matrix })
}

impl Sequence {
    /// Creates a sequence of `values`. Maps that all have the same keys are stored as a table.
    pub fn new(values: Vec<Value>) -> Self {
        Self(Arc::new(try_build_table(&values).unwrap_or(SequenceStorage::Values(values))))
    }

    /// Creates a sequence with one map per row of `matrix`, from `keys` to the row's elements.
    pub fn from_table(keys: Tensor, matrix: Tensor) -> Result<Self> {
        expect_eq("rank of a table", 2, matrix.rank())?;
        expect_eq("number of columns", keys.len(), matrix.shape()[1])?;
        Ok(Self(Arc::new(SequenceStorage::Table { keys, matrix })))
    }

    /// Returns the keys and the matrix, if this sequence is stored as a table of maps.
    pub fn as_table(&self) -> Option<(&Tensor, &Tensor)> {
        match &*self.0 {
            SequenceStorage::Table { keys, matrix } => Some((keys, matrix)),
            SequenceStorage::Values(_) => None,
        }
    }

    /// Returns the number of values.
    pub fn len(&self) -> usize {
        match &*self.0 {
            SequenceStorage::Values(values) => values.len(),
            SequenceStorage::Table { matrix, .. } => matrix.shape()[0],
        }
    }

    /// Returns whether the sequence has no values.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the value at `index`, or `None` if `index` is out of range.
    pub fn get(&self, index: usize) -> Option<Value> {
        match &*self.0 {
            SequenceStorage::Values(values) => values.get(index).cloned(),
            SequenceStorage::Table { keys, matrix } => {
                Some(Map { keys: keys.clone(), values: matrix.index_axis(0, index).ok()? }.into())
            }
        }
    }

    /// Iterates over the values in order.
    pub fn iter(&self) -> impl Iterator<Item = Value> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

impl PartialEq for Sequence {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
