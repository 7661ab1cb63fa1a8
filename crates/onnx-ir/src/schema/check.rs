//! Validates a node against its schema.

use super::{Multiplicity, ParameterList, Schema};
use crate::error::{Code, Error, Result};
use crate::fact::Fact;
use crate::proto::{AttributeProto, AttributeType, NodeProto};

impl Schema {
    /// Returns all errors in the input and output counts of `node`, and in the names and types of its attributes.
    pub(crate) fn collect_errors(&self, node: &NodeProto) -> Vec<Error> {
        let mut errors = Vec::new();
        for result in [self.inputs.check_arity("input", &node.input), self.outputs.check_arity("output", &node.output)]
        {
            if let Err(error) = result {
                errors.push(error.with_code(Code::Arity));
            }
        }

        for (index, attribute) in node.attribute.iter().enumerate() {
            let name = attribute.name();
            let is_duplicate = node.attribute[..index].iter().any(|earlier_attribute| earlier_attribute.name() == name);
            let result = if is_duplicate {
                Err(Error::invalid("the attribute is set twice").with_code(Code::AttributeDuplicate))
            } else {
                self.check_attribute(attribute)
            };
            if let Err(error) = result {
                errors.push(error.with_context(format_args!("attribute '{name}'")));
            }
        }

        for declaration in &self.attributes {
            let name = declaration.name;
            if declaration.is_required && !node.attribute.iter().any(|attribute| attribute.name() == name) {
                errors.push(
                    Error::invalid(format_args!("attribute '{name}' is required")).with_code(Code::AttributeMissing),
                );
            }
        }
        errors
    }

    /// Returns the names of the operator's attributes.
    pub(crate) fn attribute_names(&self) -> impl Iterator<Item = &'static str> {
        self.attributes.iter().map(|attribute| attribute.name)
    }

    fn check_attribute(&self, attribute: &AttributeProto) -> Result<()> {
        if let Some(declaration) = self.attributes.iter().find(|declaration| declaration.name == attribute.name()) {
            return attribute.check_type(declaration.attribute_type);
        }
        // Tools store their own annotations under the prefix `__`.
        if self.allows_unknown_attributes || attribute.name().starts_with("__") {
            return Ok(());
        }
        Err(Error::invalid("the operator has no such attribute").with_code(Code::AttributeUnknown))
    }

    /// Checks that each input and output has an allowed type, and that each type variable is bound to a single type.
    pub(crate) fn check_types(&self, inputs: &[Option<Fact>], outputs: &[Option<Fact>]) -> Result<()> {
        let mut bindings: Vec<(&str, String)> = Vec::new();
        for (role, parameters, facts) in [("input", &self.inputs, inputs), ("output", &self.outputs, outputs)] {
            for (index, fact) in facts.iter().enumerate() {
                let Some(fact) = fact.as_ref().filter(|fact| fact.is_typed()) else { continue };
                let Some(parameter) = parameters.get(index) else { continue };
                let actual_type = fact.to_type_only().to_string();
                let create_error = |expected: &str| {
                    Error::mismatch(format_args!("type of {role} {index}"), expected, &actual_type)
                        .with_code(Code::OperandType)
                };

                let allowed_types = self.get_allowed_types(parameter.type_name);
                if !allowed_types.split('|').any(|allowed_type| allowed_type == actual_type) {
                    return Err(create_error(&allowed_types.replace('|', " or ")));
                }
                if parameter.multiplicity == Multiplicity::HeterogeneousVariadic {
                    continue;
                }
                match bindings.iter().find(|(variable, _)| *variable == parameter.type_name) {
                    Some((_, bound_type)) if *bound_type != actual_type => return Err(create_error(bound_type)),
                    Some(_) => {}
                    None => bindings.push((parameter.type_name, actual_type)),
                }
            }
        }
        Ok(())
    }

    /// Returns the `|`-separated types that the type variable or concrete type `type_name` allows.
    fn get_allowed_types(&self, type_name: &'static str) -> &'static str {
        let constraint = self.type_constraints.iter().find(|constraint| constraint.variable == type_name);
        constraint.map_or(type_name, |constraint| constraint.allowed_types)
    }
}

impl ParameterList {
    /// Checks the number of `value_names`, and that no required one is empty. `role` is `"input"` or `"output"`.
    fn check_arity(&self, role: &str, value_names: &[String]) -> Result<()> {
        let create_error =
            |expected: String| Error::mismatch(format_args!("number of {role}s"), expected, value_names.len());
        if value_names.len() < self.min_count {
            return Err(create_error(format!("at least {}", self.min_count)));
        }
        for (index, name) in value_names.iter().enumerate() {
            let Some(parameter) = self.get(index) else {
                return Err(create_error(format!("at most {}", self.parameters.len())));
            };
            let is_required =
                parameter.multiplicity == Multiplicity::Single || (role == "input" && parameter.is_variadic());
            if name.is_empty() && is_required {
                return Err(Error::invalid(format_args!("{role} {index} is required")));
            }
        }
        Ok(())
    }
}

impl AttributeProto {
    /// Checks that the declared type, and the type of every populated value field, is `expected`.
    pub(crate) fn check_type(&self, expected: AttributeType) -> Result<()> {
        // IR version 1 has no `type` field, and writers may omit a value field that holds its default.
        let mut actual_types = self.declared_type().into_iter().chain(self.populated_types());
        let Some(actual) = actual_types.find(|&actual| actual != expected) else { return Ok(()) };
        Err(Error::mismatch("type", format_args!("{expected:?}"), format_args!("{actual:?}"))
            .with_code(Code::AttributeType))
    }

    /// Returns the type in the `type` field, if it is set.
    pub(crate) fn declared_type(&self) -> Option<AttributeType> {
        self.r#type.map(|code| AttributeType::try_from(code).unwrap_or_default())
    }

    /// Returns the type of each value field that is populated.
    pub(crate) fn populated_types(&self) -> impl Iterator<Item = AttributeType> + use<> {
        let fields = [
            (AttributeType::Float, self.f.is_some()),
            (AttributeType::Int, self.i.is_some()),
            (AttributeType::String, self.s.is_some()),
            (AttributeType::Tensor, self.t.is_some()),
            (AttributeType::Graph, self.g.is_some()),
            (AttributeType::SparseTensor, self.sparse_tensor.is_some()),
            (AttributeType::TypeProto, self.tp.is_some()),
            (AttributeType::Floats, !self.floats.is_empty()),
            (AttributeType::Ints, !self.ints.is_empty()),
            (AttributeType::Strings, !self.strings.is_empty()),
            (AttributeType::Tensors, !self.tensors.is_empty()),
            (AttributeType::Graphs, !self.graphs.is_empty()),
            (AttributeType::SparseTensors, !self.sparse_tensors.is_empty()),
            (AttributeType::TypeProtos, !self.type_protos.is_empty()),
        ];
        fields.into_iter().filter_map(|(attribute_type, is_populated)| is_populated.then_some(attribute_type))
    }
}
