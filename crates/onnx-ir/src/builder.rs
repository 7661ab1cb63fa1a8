//! Builds models programmatically.
//!
//! ```
//! use veronnx_onnx_ir::builder::{GraphBuilder, make_node, make_tensor_type};
//! use veronnx_onnx_ir::{ElementType, Tensor};
//!
//! let model = GraphBuilder::new("halve")
//!     .input("x", make_tensor_type(ElementType::F32, &[None, Some(3)]))
//!     .constant("two", Tensor::scalar(2f32))
//!     .node(make_node("Div", &["x", "two"], &["y"]))
//!     .outputs(&["y"])
//!     .build_model(&[("", 21)]);
//! let typed = model.to_typed()?;
//! assert_eq!(typed.values[typed.graph.outputs[0]].fact.to_string(), "float[?, 3]");
//! # Ok::<(), veronnx_onnx_ir::Error>(())
//! ```

use bytes::Bytes;

use crate::element::ElementType;
use crate::fact::{Fact, TensorFact};
use crate::model::Model;
use crate::proto::{
    AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto,
};
use crate::value::Tensor;

/// The IR version that built models declare. All recent runtimes support it.
const IR_VERSION: i64 = 10;

/// Returns the type of a tensor with the dimensions `sizes`, in which `None` is a dynamic dimension.
pub fn make_tensor_type(element_type: ElementType, sizes: &[Option<usize>]) -> Fact {
    TensorFact::from_dims(element_type, sizes.iter().copied()).into()
}

/// Creates a node. Outside the default domain, `operator` is a qualified name such as `ai.onnx.ml.Scaler`.
pub fn make_node(operator: &str, inputs: &[&str], outputs: &[&str]) -> NodeProto {
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", operator));
    NodeProto::new(domain, op_type, inputs, outputs)
}

impl NodeProto {
    /// Sets the attribute `name` to `value`, replacing any existing attribute of that name.
    #[must_use]
    pub fn with_attribute(mut self, name: &str, value: impl Into<AttributeProto>) -> Self {
        self.attribute.retain(|attribute| attribute.name() != name);
        self.attribute.push(AttributeProto { name: Some(name.to_owned()), ..value.into() });
        self
    }
}

macro_rules! impl_attribute_from {
    ($($type:ty => $kind:ident, $field:ident: |$value:ident| $field_value:expr;)*) => {$(
        impl From<$type> for AttributeProto {
            fn from($value: $type) -> Self {
                Self { r#type: Some(AttributeType::$kind.into()), $field: $field_value, ..Self::default() }
            }
        }
    )*};
}

impl_attribute_from! {
    i64 => Int, i: |value| Some(value);
    f32 => Float, f: |value| Some(value);
    &str => String, s: |value| Some(Bytes::copy_from_slice(value.as_bytes()));
    Tensor => Tensor, t: |value| Some(Box::new(value.to_proto("")));
    GraphBuilder => Graph, g: |value| Some(Box::new(value.0));
    Vec<i64> => Ints, ints: |values| values;
    Vec<f32> => Floats, floats: |values| values;
    Vec<&str> => Strings, strings: |values| values.iter().map(|value| Bytes::copy_from_slice(value.as_bytes())).collect();
}

/// Builds a graph, for a model or for an attribute of a node.
#[derive(Clone, Debug)]
#[must_use]
pub struct GraphBuilder(GraphProto);

impl GraphBuilder {
    /// Creates an empty graph.
    pub fn new(name: &str) -> Self {
        Self(GraphProto { name: Some(name.to_owned()), ..GraphProto::default() })
    }

    /// Adds an input.
    pub fn input(mut self, name: &str, fact: Fact) -> Self {
        self.0.input.push(ValueInfoProto::new(name, &fact));
        self
    }

    /// Adds an initializer.
    pub fn constant(mut self, name: &str, tensor: Tensor) -> Self {
        self.0.initializer.push(tensor.to_proto(name));
        self
    }

    /// Adds a node.
    pub fn node(mut self, node: NodeProto) -> Self {
        self.0.node.push(node);
        self
    }

    /// Adds an output of a declared type.
    pub fn output(mut self, name: &str, fact: Fact) -> Self {
        self.0.output.push(ValueInfoProto::new(name, &fact));
        self
    }

    /// Adds outputs without declared types.
    pub fn outputs(self, names: &[&str]) -> Self {
        names.iter().fold(self, |graph, name| graph.output(name, Fact::Unknown))
    }

    /// Builds a model of this graph that imports `opsets`, which are pairs of a domain and a version.
    pub fn build_model(self, opsets: &[(&str, i64)]) -> Model {
        let proto = ModelProto {
            ir_version: Some(IR_VERSION),
            opset_import: opsets.iter().map(|&(domain, version)| OperatorSetIdProto::new(domain, version)).collect(),
            graph: Some(self.0),
            ..ModelProto::default()
        };
        Model::from_proto(proto).expect("the model has a graph")
    }
}
