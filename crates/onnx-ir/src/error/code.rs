//! The checker's problem codes. Their names are a stable interface.

use std::fmt::{self, Display};

use serde::{Serialize, Serializer};

macro_rules! define_codes {
    ($($variant:ident $name:literal $help:literal,)*) => {
        /// Identifies the rule that a problem violates.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = concat!("`", $name, "`: ", $help)] $variant,)*
        }

        impl Code {
            /// All codes.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Returns the stable name, which scripts can match.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Returns the suggested fix for a problem with this code.
            pub fn help(self) -> &'static str {
                match self {
                    $(Self::$variant => $help,)*
                }
            }
        }
    };
}

define_codes! {
    NotAModel "not-a-model" "Download or export the file again.",
    IrVersion "ir-version" "Set ir_version to one from 1 to 14.",
    OpsetImport "opset-import" "Import an opset of every domain that a node uses. Imports require IR 3 or later.",
    MetadataDuplicate "metadata-duplicate" "Keep one entry for each key.",
    NameMissing "name-missing" "Set a non-empty name.",
    NameDuplicate "name-duplicate" "Rename one of the two definitions.",
    NameUndefined "name-undefined" "Define the value, or move the node that produces it before its consumers.",
    OutputNotLocal "output-not-local" "Pass the value through an Identity node in this graph.",
    InitializerNotInput "initializer-not-input" "List the initializer as an input too, or raise ir_version to 4.",
    ValueType "value-type" "Declare the complete type. A tensor requires an element type and a shape, whose dimensions may be dynamic.",
    TypeNeedsIr "type-needs-ir" "Raise ir_version, or use another element type.",
    NodeEmpty "node-empty" "Set the node's op_type and at least one input or output, or remove the node.",
    OperatorUnknown "operator-unknown" "Check the operator's spelling and domain, or import an opset that defines it.",
    OperatorDeprecated "operator-deprecated" "Use the replacement operator, or import an earlier opset.",
    OperatorExperimental "operator-experimental" "Export the model again with a newer converter.",
    Arity "arity" "Match the node's inputs and outputs to the operator's schema at this opset.",
    AttributeUnknown "attribute-unknown" "Remove the attribute, or import an opset that defines it.",
    AttributeMissing "attribute-missing" "Set the required attribute.",
    AttributeDuplicate "attribute-duplicate" "Remove the duplicate attribute.",
    AttributeType "attribute-type" "Declare the attribute type that the operator requires, and set only the field of that type.",
    AttributeReference "attribute-reference" "Replace the reference with a value, or declare the attribute on the function.",
    AttributeValue "attribute-value" "Set the attribute to a value that the operator allows.",
    MlConsistency "ml-consistency" "Export the model again. If the error persists, report it to the converter's maintainers.",
    OperandType "operand-type" "Add a Cast, or import an opset in which the operator accepts this type.",
    Shape "shape" "Correct the inputs' shapes, or the node's axes and sizes.",
    DeclaredType "declared-type" "Declare the inferred type of the value, or add a Cast.",
    DeclaredShape "declared-shape" "Declare the inferred shape of the value, or use dynamic dimensions.",
    Subgraph "subgraph" "Match the subgraph's inputs and outputs to those that its node passes and expects.",
    TensorData "tensor-data" "Store as many elements as the shape has, in the one field for their type.",
    SparseTensor "sparse-tensor" "Store a vector of values, and int64 indices that ascend within the dense shape.",
    ExternalData "external-data" "Keep the data in a regular file inside the model's directory, and refer to it by a relative location.",
    Container "container" "Set only the fields that match the container's declared types, with one value for each key.",
    FunctionDuplicate "function-duplicate" "Keep one function for each domain, name and overload.",
    FunctionCycle "function-cycle" "Replace the recursion with a Loop.",
    FunctionOpset "function-opset" "Import the same opsets in the function and in the model.",
    FunctionCall "function-call" "Pass at most the inputs and outputs that the function declares.",
    Limit "limit" "Reduce the size of the model.",
    NotChecked "not-checked" "Check this part of the model with a runtime that supports it.",
}

impl Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
