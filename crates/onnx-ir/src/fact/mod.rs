//! Facts: the known type, shape and constant value of a graph value, at load time or during a run.

mod dim;
#[cfg(test)]
mod tests;
mod type_proto;

use std::borrow::Cow;
use std::fmt::{self, Display};

pub use dim::{Dim, Dims};

use crate::element::ElementType;
use crate::error::{Error, Result};
use crate::value::{Shape, Tensor, Value};

/// The element type of a tensor, with its dimensions and value where they are known.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorFact {
    /// The type of the elements.
    pub element_type: ElementType,
    /// The dimensions, or `None` if the rank is unknown.
    pub dims: Option<Dims>,
    /// The constant value, if it is known.
    pub value: Option<Tensor>,
}

impl TensorFact {
    /// Creates a fact with `dims`, or of unknown rank if `dims` is `None`.
    pub fn new(element_type: ElementType, dims: impl Into<Option<Dims>>) -> Self {
        Self { element_type, dims: dims.into(), value: None }
    }

    /// Creates a fact with a fully known `shape`.
    pub fn from_shape(element_type: ElementType, shape: &[usize]) -> Self {
        Self::from_dims(element_type, shape.iter().copied())
    }

    /// Creates a fact from an iterator of `dims`.
    pub fn from_dims<D: Into<Dim>>(element_type: ElementType, dims: impl IntoIterator<Item = D>) -> Self {
        Self::new(element_type, dims.into_iter().map(D::into).collect::<Dims>())
    }

    /// Creates a fact whose value is the constant `tensor`.
    pub fn constant(tensor: Tensor) -> Self {
        let fact = Self::from_shape(tensor.element_type(), tensor.shape());
        Self { value: Some(tensor), ..fact }
    }

    /// Returns a fact with `element_type`, the same dimensions, and no constant value.
    pub fn with_element_type(&self, element_type: ElementType) -> Self {
        Self::new(element_type, self.dims.clone())
    }

    /// Returns the number of axes, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.dims.as_ref().map(Dims::len)
    }

    /// Returns the shape, if every dimension is known.
    #[inline]
    pub fn shape(&self) -> Option<Shape> {
        let mut shape = Shape::new();
        for dim in self.dims.as_ref()? {
            shape.push(dim.size()?);
        }
        Some(shape)
    }

    /// Returns the constant value cast to `i64`, if it is known and numeric.
    pub fn constant_ints(&self) -> Option<Cow<'_, [i64]>> {
        self.value.as_ref()?.to_numbers().ok()
    }
}

/// The type of a value, with its shape and constant value where they are known.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// A tensor.
    Tensor(TensorFact),
    /// A sequence, with the fact of its items.
    Sequence(Box<Fact>),
    /// A map, with the types of its keys and of its values.
    Map(ElementType, ElementType),
    /// An optional, with the fact of its item.
    Optional(Box<Fact>),
    /// The item of an empty container, or a value that is declared without a type.
    Unknown,
}

impl From<TensorFact> for Fact {
    fn from(tensor: TensorFact) -> Self {
        Self::Tensor(tensor)
    }
}

impl Fact {
    /// Returns the type and shape of `value`. Integer scalars and vectors are included as constants,
    /// because shape inference reads them.
    pub fn from_value(value: &Value) -> Self {
        let infer_item =
            |item: Option<&Value>| Box::new(item.map_or(Self::Unknown, |item| Self::from_value(item).to_type_only()));
        match value {
            Value::Tensor(tensor) if tensor.rank() <= 1 && tensor.element_type().is_integer() => {
                TensorFact::constant(tensor.clone()).into()
            }
            Value::Tensor(tensor) => TensorFact::from_shape(tensor.element_type(), tensor.shape()).into(),
            Value::Sequence(sequence) => Self::Sequence(infer_item(sequence.get(0).as_ref())),
            Value::Map(map) => Self::Map(map.keys().element_type(), map.values().element_type()),
            Value::Optional(item) => Self::Optional(infer_item(item.as_deref())),
        }
    }

    /// Returns the tensor fact. Fails for any other variant.
    pub fn tensor(&self) -> Result<&TensorFact> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(Error::mismatch("type", "a tensor", self)),
        }
    }

    /// Returns the constant value, if it is known.
    pub fn constant(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => tensor.value.as_ref(),
            _ => None,
        }
    }

    /// Returns the type, without shapes or constant values.
    pub fn to_type_only(&self) -> Self {
        match self {
            Self::Tensor(tensor) => TensorFact::new(tensor.element_type, None).into(),
            Self::Sequence(item) => Self::Sequence(Box::new(item.to_type_only())),
            Self::Optional(item) => Self::Optional(Box::new(item.to_type_only())),
            Self::Map(..) | Self::Unknown => self.clone(),
        }
    }

    /// Returns whether the type is fully known, including the item types of containers.
    pub(crate) fn is_typed(&self) -> bool {
        match self {
            Self::Sequence(item) | Self::Optional(item) => item.is_typed(),
            _ => *self != Self::Unknown,
        }
    }

    /// Returns the item fact of an optional, or `self` for any other variant.
    pub(crate) fn strip_optional(&self) -> &Self {
        if let Self::Optional(item) = self { item } else { self }
    }

    /// Returns whether the two types are equal wherever both are known. Shapes are ignored.
    pub fn has_compatible_type(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => true,
            (Self::Tensor(left), Self::Tensor(right)) => left.element_type == right.element_type,
            (Self::Sequence(left), Self::Sequence(right)) | (Self::Optional(left), Self::Optional(right)) => {
                left.has_compatible_type(right)
            }
            _ => self == other,
        }
    }
}

impl Display for TensorFact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.element_type.fmt(f)?;
        let Some(dims) = &self.dims else { return Ok(()) };
        write!(f, "[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.fmt(f),
            Self::Sequence(item) => write!(f, "seq({item})"),
            Self::Map(key_type, value_type) => write!(f, "map({key_type},{value_type})"),
            Self::Optional(item) => write!(f, "optional({item})"),
            Self::Unknown => f.write_str("?"),
        }
    }
}
