//! The tree of values that both JSON and UBJSON are parsed into.
//!
//! XGBoost's JSON has the literals `NaN` and `Infinity`, which `serde_json` rejects. Arrays of numbers are decoded
//! only on demand, since most of a model file is training statistics.

mod json;
mod numbers;
mod ubjson;

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use numbers::{Number, NumberArray};
use veronnx_onnx_ir::{Error, Result};

/// The maximum nesting of arrays and objects, which bounds the recursion of the parsers.
const MAX_DEPTH: usize = 64;

/// A value of a document.
#[derive(Debug)]
pub(super) enum Node<'a> {
    Null,
    /// A number, or a boolean as 0 or 1.
    Number(f64),
    String(Cow<'a, str>),
    Numbers(NumberArray<'a>),
    Array(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
}

/// Parses an object in JSON or UBJSON.
pub(super) fn parse_document(content: &[u8]) -> Result<Node<'_>> {
    if ubjson::starts_with_object(content) { ubjson::parse_ubjson(content) } else { json::parse_json(content) }
}

/// Returns the first key of the object that `content` starts with.
pub(super) fn read_first_key(content: &[u8]) -> Option<Cow<'_, str>> {
    if ubjson::starts_with_object(content) { ubjson::read_first_key(content) } else { json::read_first_key(content) }
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Error::invalid(format_args!("values are nested more than {MAX_DEPTH} levels deep")));
    }
    Ok(())
}

/// A value with its path from the root of the document, which every error names.
pub(super) struct Field<'a> {
    node: &'a Node<'a>,
    path: String,
}

impl<'a> Field<'a> {
    /// Wraps the `root` of a document, which errors call `name`.
    pub fn from_root(root: &'a Node<'a>, name: &str) -> Self {
        Self { node: root, path: name.to_owned() }
    }

    /// Returns the member `key`, unless this is not an object or the member is absent or null.
    pub fn find_member(&self, key: &str) -> Option<Self> {
        let Node::Object(members) = self.node else { return None };
        let (_, node) = members.iter().rfind(|(name, _)| name == key)?;
        (!matches!(node, Node::Null)).then(|| Self { node, path: format!("{}.{key}", self.path) })
    }

    pub fn get_member(&self, key: &str) -> Result<Self> {
        self.find_member(key).ok_or_else(|| self.create_error(format_args!("expected an object with the key '{key}'")))
    }

    /// Returns the elements of an array of objects or strings.
    pub fn list_elements(&self) -> Result<Vec<Self>> {
        let Node::Array(nodes) = self.node else {
            return Err(self.create_error("expected an array of objects or strings"));
        };
        let to_field = |(index, node)| Self { node, path: format!("{}[{index}]", self.path) };
        Ok(nodes.iter().enumerate().map(to_field).collect())
    }

    pub fn read_string(&self) -> Result<&'a str> {
        match self.node {
            Node::String(text) => Ok(text),
            _ => Err(self.create_error("expected a string")),
        }
    }

    pub fn read_strings(&self) -> Result<Vec<&'a str>> {
        self.list_elements()?.iter().map(Self::read_string).collect()
    }

    pub fn read_number<T: Number>(&self) -> Result<T> {
        match self.node {
            Node::Number(value) => T::from_f64(*value),
            _ => None,
        }
        .ok_or_else(|| self.create_error(format_args!("expected {}", T::DESCRIPTION)))
    }

    /// Reads an array of numbers or booleans.
    pub fn read_numbers<T: Number>(&self) -> Result<Vec<T>> {
        let numbers = match self.node {
            Node::Numbers(array) => array.decode(),
            Node::Array(nodes) => numbers::collect_numbers(nodes.iter().map(|node| match node {
                Node::Number(value) => T::from_f64(*value),
                _ => None,
            })),
            _ => return Err(self.create_error("expected an array")),
        };
        numbers.map_err(|error| self.add_path(error))
    }

    /// Like [`Self::read_numbers`], for an array that must have `length` elements.
    pub fn read_exact_numbers<T: Number>(&self, length: usize) -> Result<Vec<T>> {
        let numbers = self.read_numbers()?;
        self.check_length(length, numbers.len())?;
        Ok(numbers)
    }

    /// Reads a parameter, which XGBoost stores as a string.
    pub fn parse_parameter<T: FromStr>(&self) -> Result<T> {
        let text = self.read_string()?;
        text.parse().map_err(|_| self.create_error(format_args!("'{text}' is not a valid value")))
    }

    /// Reads the parameter `key` of this object, if it has one.
    pub fn find_parameter<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.find_member(key).map(|field| field.parse_parameter()).transpose()
    }

    pub fn check_length(&self, expected: usize, actual: usize) -> Result<()> {
        if expected == actual { Ok(()) } else { Err(self.add_path(Error::mismatch("length", expected, actual))) }
    }

    /// Returns an error of an invalid model at this value.
    pub fn create_error(&self, message: impl Display) -> Error {
        self.add_path(Error::invalid(message))
    }

    pub fn add_path(&self, error: Error) -> Error {
        error.with_context(&self.path)
    }
}
