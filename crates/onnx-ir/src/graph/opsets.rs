//! Resolves the operator of a node to a schema, through the model's opset imports.

use crate::error::{Code, Error, Result};
use crate::proto::{ModelProto, NodeProto, OperatorSetIdProto};
use crate::schema::{Schema, get_latest_opset, normalize_domain};

/// The newest IR version whose fields are all supported.
const MAX_IR_VERSION: i64 = 14;

/// Returns whether the operator of `node` is one of the experimental operators that were removed from early opsets.
pub(super) fn is_experimental(node: &NodeProto) -> bool {
    const EXPERIMENTAL_OPERATORS: [&str; 11] = [
        "ATen",
        "Affine",
        "ConstantFill",
        "Crop",
        "DynamicSlice",
        "GRUUnit",
        "GivenTensorFill",
        "ImageScaler",
        "ParametricSoftplus",
        "Scale",
        "ScaledTanh",
    ];
    normalize_domain(node.domain()).is_empty() && EXPERIMENTAL_OPERATORS.contains(&node.op_type())
}

/// The imported version of each domain.
pub(super) struct Opsets<'a>(Vec<(&'a str, i64)>);

impl<'a> Opsets<'a> {
    /// Returns the imports of `model`. Fails if they are inconsistent with its IR version, or that is unsupported.
    pub fn from_model(model: &'a ModelProto) -> Result<Self> {
        let make_import_error = |message| Error::invalid(message).with_code(Code::OpsetImport);
        let has_imports = !model.opset_import.is_empty();
        match model.ir_version() {
            ..=0 => Err(Error::invalid("the model has no ir_version").with_code(Code::IrVersion)),
            1..=2 if has_imports => Err(make_import_error("a model before IR 3 cannot import opsets")),
            1..=2 => Ok(Self(vec![("", 1)])),
            _ if !has_imports => Err(make_import_error("the model imports no opset, or its file is truncated")),
            3..=MAX_IR_VERSION => Ok(Self::from_imports(&model.opset_import)),
            ir_version => {
                let message = format_args!("ir_version {ir_version} is newer than {MAX_IR_VERSION}");
                Err(Error::unsupported(message).with_code(Code::IrVersion))
            }
        }
    }

    pub fn from_imports(imports: &'a [OperatorSetIdProto]) -> Self {
        Self(imports.iter().map(|import| (normalize_domain(import.domain()), import.version())).collect())
    }

    /// Returns the schema of `node`, or `None` for an experimental operator or one of a domain outside ONNX.
    pub fn find_schema(&self, node: &NodeProto) -> Result<Option<&'static Schema>> {
        let domain = normalize_domain(node.domain());
        let domain_name = if domain.is_empty() { "ai.onnx" } else { domain };
        let imports = self.0.iter().filter(|(imported_domain, _)| *imported_domain == domain);
        let Some(opset) = imports.map(|&(_, version)| version).max() else {
            let message = format_args!("no opset of the domain {domain_name} is imported");
            return Err(Error::invalid(message).with_code(Code::OpsetImport));
        };

        let max_opset = get_latest_opset(domain);
        if let Some(max_opset) = max_opset
            && opset > max_opset
        {
            return Err(Error::unsupported(format_args!("opset {opset} of {domain_name} is newer than {max_opset}")));
        }

        let op_type = node.op_type();
        let schema = Schema::find(domain, op_type, opset);
        if schema.is_none() && max_opset.is_some() && !is_experimental(node) {
            let message = format_args!("unknown operator: opset {opset} of {domain_name} has no '{op_type}'");
            return Err(Error::invalid(message).with_code(Code::OperatorUnknown));
        }
        Ok(schema)
    }
}
