//! Typed access to the attributes of a node.

use std::borrow::Cow;

use bytes::Bytes;

use crate::element::{ElementType, Text};
use crate::error::{Error, Result};
use crate::fact::Fact;
use crate::proto::{AttributeProto, GraphProto, NodeProto};
use crate::value::{Shape, Tensor, decode_utf8};

/// The attributes of a node that conforms to its schema, so that each attribute has the declared type.
pub(crate) struct NodeAttributes<'a> {
    pub proto: &'a NodeProto,
    /// The operator version, which is the opset that last changed the operator.
    pub version: i64,
    /// Attributes that were converted to constant inputs, each with its input index.
    pub lifted_inputs: Vec<(usize, Tensor)>,
}

impl<'a> NodeAttributes<'a> {
    pub fn new(proto: &'a NodeProto, version: i64) -> Self {
        Self { proto, version, lifted_inputs: Vec::new() }
    }

    pub fn op_type(&self) -> &'a str {
        self.proto.op_type()
    }

    pub fn has_input(&self, index: usize) -> bool {
        self.proto.input.get(index).is_some_and(|name| !name.is_empty())
    }

    pub fn input_count(&self) -> usize {
        self.proto.input.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    fn get(&self, name: &str) -> Option<&'a AttributeProto> {
        self.proto.find_attribute(name)
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn get_int(&self, name: &str, default: i64) -> i64 {
        self.get(name).map_or(default, AttributeProto::i)
    }

    pub fn get_optional_int(&self, name: &str) -> Option<i64> {
        self.get(name).map(AttributeProto::i)
    }

    pub fn get_bool(&self, name: &str, default: bool) -> bool {
        self.get_int(name, default.into()) != 0
    }

    /// Returns an integer attribute that must be at least `min_count`.
    pub fn get_count(&self, name: &str, default: i64, min_count: usize) -> Result<usize> {
        let value = self.get_int(name, default);
        match u32::try_from(value) {
            Ok(count) if count as usize >= min_count => Ok(count as usize),
            _ => Err(Error::mismatch(name, format_args!("a count of {min_count} or more"), value)),
        }
    }

    /// Returns a non-negative integer attribute, or `None` if it is absent or 0.
    pub fn get_nonzero_count(&self, name: &str) -> Result<Option<usize>> {
        let count = self.get_count(name, 0, 0)?;
        Ok((count > 0).then_some(count))
    }

    /// Returns a list of integers that must each be at least `min_count`.
    pub fn get_counts(&self, name: &str, min_count: i32) -> Result<Shape> {
        let convert_count = |&value: &i64| match i32::try_from(value) {
            Ok(count) if count >= min_count => Ok(count as usize),
            _ => Err(Error::mismatch(name, format_args!("counts of {min_count} or more"), value)),
        };
        self.get_ints(name).iter().map(convert_count).collect()
    }

    /// Returns the element type whose code the attribute holds, or `None` if it is absent or 0 (`UNDEFINED`).
    pub fn get_element_type(&self, name: &str) -> Result<Option<ElementType>> {
        let code = self.get_optional_int(name).filter(|&code| code != 0);
        code.map(|code| ElementType::from_code(code).map_err(|error| error.with_context(name))).transpose()
    }

    pub fn get_type(&self, name: &str) -> Result<Fact> {
        Fact::from_proto(self.get(name).and_then(|attribute| attribute.tp.as_deref()))
    }

    pub fn get_float(&self, name: &str, default: f32) -> f32 {
        self.get(name).map_or(default, AttributeProto::f)
    }

    pub fn get_optional_float(&self, name: &str) -> Option<f32> {
        self.get(name).map(AttributeProto::f)
    }

    pub fn get_string(&self, name: &str, default: &'a str) -> Result<&'a str> {
        self.get(name)
            .map_or(Ok(default), |attribute| decode_utf8(attribute.s()).map_err(|error| error.with_context(name)))
    }

    pub fn get_ints(&self, name: &str) -> &'a [i64] {
        self.get(name).map_or(&[], |attribute| &attribute.ints)
    }

    pub fn get_floats(&self, name: &str) -> &'a [f32] {
        self.get(name).map_or(&[], |attribute| &attribute.floats)
    }

    pub fn get_byte_strings(&self, name: &str) -> &'a [Bytes] {
        self.get(name).map_or(&[], |attribute| &attribute.strings)
    }

    pub fn get_strings(&self, name: &str) -> Result<Vec<Text>> {
        let strings = self.get_byte_strings(name).iter().map(|bytes| decode_utf8(bytes).map(Text::from));
        strings.collect::<Result<_>>().map_err(|error| error.with_context(name))
    }

    pub fn get_graph(&self, name: &str) -> Result<&'a GraphProto> {
        let graph = self.get(name).and_then(|attribute| attribute.g.as_deref());
        graph.ok_or_else(|| Error::invalid(format_args!("attribute '{name}' does not contain a graph")))
    }

    /// Converts a numeric, string or tensor attribute to a tensor. An empty list is treated as absent.
    pub fn get_tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let Some(attribute) = self.get(name) else { return Ok(None) };
        let tensor = match attribute {
            AttributeProto { t: Some(proto), .. } => {
                Tensor::from_proto(proto).map_err(|error| error.with_context(name))?
            }
            AttributeProto { sparse_tensor: Some(proto), .. } => {
                Tensor::from_sparse(proto).map_err(|error| error.with_context(name))?
            }
            AttributeProto { i: Some(value), .. } => Tensor::scalar(*value),
            AttributeProto { f: Some(value), .. } => Tensor::scalar(*value),
            AttributeProto { s: Some(_), .. } => Tensor::scalar(Text::from(self.get_string(name, "")?)),
            AttributeProto { ints, .. } if !ints.is_empty() => Tensor::vector(ints.clone()),
            AttributeProto { floats, .. } if !floats.is_empty() => Tensor::vector(floats.clone()),
            AttributeProto { strings, .. } if !strings.is_empty() => Tensor::vector(self.get_strings(name)?),
            _ => return Ok(None),
        };
        Ok(Some(tensor))
    }

    /// Returns the one attribute among the mutually exclusive `names` that is set, as a vector.
    pub fn get_one_of(&self, names: &[&str]) -> Result<Tensor> {
        let tensors = names.iter().filter_map(|name| self.get_tensor(name).transpose()).collect::<Result<Vec<_>>>()?;
        match tensors.as_slice() {
            [tensor] => tensor.reshape(&[tensor.len()]),
            _ => Err(Error::mismatch(names.join(", "), "exactly one to be set", tensors.len())),
        }
    }

    /// Returns `{name}_as_tensor` if that attribute is set, and `name` otherwise.
    pub fn resolve_attribute_name(&self, name: &str) -> String {
        let tensor_name = format!("{name}_as_tensor");
        if self.has_attribute(&tensor_name) { tensor_name } else { name.to_owned() }
    }

    /// Returns the values of the list or tensor attribute `name`, or of its alternative `{name}_as_tensor`.
    pub fn get_doubles(&self, name: &str) -> Result<Vec<f64>> {
        match (self.get_tensor(name)?, self.get_tensor(&format!("{name}_as_tensor"))?) {
            (Some(_), Some(_)) => Err(Error::invalid(format_args!("{name} and {name}_as_tensor are both set"))),
            (Some(tensor), None) | (None, Some(tensor)) => {
                tensor.to_numbers().map(Cow::into_owned).map_err(|error| error.with_context(name))
            }
            (None, None) => Ok(Vec::new()),
        }
    }

    /// Maps a string attribute to its value in `choices`. The first choice is the default.
    pub fn get_choice<T: Copy>(&self, name: &str, choices: &[(&'a str, T)]) -> Result<T> {
        let (default, _) = choices[0];
        Self::parse_choice(name, self.get_string(name, default)?.as_bytes(), choices)
    }

    /// Maps `key` to its value in `choices`. An error names `subject` and lists the valid keys.
    pub fn parse_choice<T: Copy>(subject: &str, key: &[u8], choices: &[(&str, T)]) -> Result<T> {
        if let Some(&(_, value)) = choices.iter().find(|(name, _)| name.as_bytes() == key) {
            return Ok(value);
        }
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        Err(Error::mismatch(subject, format_args!("one of {}", names.join(", ")), key.escape_ascii()))
    }

    /// Converts an attribute of an old opset, if it is set, to the input that replaced it.
    pub fn lift_attribute(&mut self, name: &str, input_index: usize) -> Result<()> {
        if let Some(tensor) = self.get_tensor(name)? {
            self.lifted_inputs.push((input_index, tensor));
        }
        Ok(())
    }
}
