//! The inputs, outputs and attributes of each version of each operator.
//!
//! The schemas are the rows of three tables. `scripts/write_schemas.py` generates `standard.tsv`, `microsoft.tsv`
//! lists the onnxruntime operators that converters emit, and `veronnx.tsv` lists veronnx's own. The columns are:
//!
//! | Column | Format |
//! |---|---|
//! | domain, name, version | The version is the opset that introduced this schema |
//! | status | `deprecated`, `permissive` if the operator accepts unlisted attributes, or empty |
//! | inputs, outputs | The minimum count, then a type or type variable for each parameter. `?` marks it optional, `*` variadic with one type, `~` variadic with mixed types |
//! | attributes | `name=code` with an [`AttributeType`] code. `!` marks a required attribute |
//! | type constraints | `T=float\|double` |

mod check;

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;

use crate::proto::AttributeType;

/// The domain of the classical machine learning operators.
pub const ML_DOMAIN: &str = "ai.onnx.ml";

/// The domain of operators that are not yet standard.
pub const PREVIEW_DOMAIN: &str = "ai.onnx.preview";

/// The domain of gradients and optimizers.
pub const TRAINING_DOMAIN: &str = "ai.onnx.preview.training";

/// The domain of onnxruntime's contrib operators.
pub const MICROSOFT_DOMAIN: &str = "com.microsoft";

/// The domain of the operators that veronnx's converters emit where no standard operator can express a model.
pub const VERONNX_DOMAIN: &str = "ai.veronnx";

/// Maps the alias `ai.onnx` to the empty name of the standard domain. Other domains are unchanged.
pub fn normalize_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// Returns the latest opset of `domain`, or `None` unless all operators of the domain have schemas.
pub fn get_latest_opset(domain: &str) -> Option<i64> {
    if domain == MICROSOFT_DOMAIN {
        return None;
    }
    DOMAINS.get(domain).map(|schemas| schemas.latest_opset)
}

/// The signature of one version of an operator.
#[derive(Debug)]
pub struct Schema {
    /// The opset that introduced this version.
    pub since_version: i64,
    /// Whether the operator is deprecated from that opset on.
    pub deprecated: bool,
    allows_unknown_attributes: bool,
    inputs: ParameterList,
    outputs: ParameterList,
    attributes: Vec<AttributeSchema>,
    type_constraints: Vec<TypeConstraint>,
}

/// The formal inputs or outputs of an operator.
#[derive(Debug)]
struct ParameterList {
    min_count: usize,
    parameters: Vec<Parameter>,
}

#[derive(Clone, Copy, Debug)]
struct Parameter {
    /// A type variable, or the name of a concrete type.
    type_name: &'static str,
    multiplicity: Multiplicity,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Multiplicity {
    Single,
    Optional,
    /// Any number of values of the same type.
    Variadic,
    /// Any number of values, whose types may differ.
    HeterogeneousVariadic,
}

#[derive(Debug)]
struct AttributeSchema {
    name: &'static str,
    attribute_type: AttributeType,
    is_required: bool,
}

#[derive(Debug)]
struct TypeConstraint {
    variable: &'static str,
    /// Type names separated by `|`.
    allowed_types: &'static str,
}

/// A table row. It is parsed on first use, since a model needs few schemas.
struct SchemaRow {
    since_version: i64,
    unparsed_columns: &'static str,
    schema: OnceLock<Schema>,
}

#[derive(Default)]
struct DomainSchemas {
    latest_opset: i64,
    rows_by_operator: HashMap<&'static str, Vec<SchemaRow>>,
}

const TABLE_INVARIANT: &str = "the embedded schema tables are well formed";

static DOMAINS: LazyLock<HashMap<&str, DomainSchemas>> = LazyLock::new(|| {
    let mut domains = HashMap::<&str, DomainSchemas>::default();
    let tables = [include_str!("standard.tsv"), include_str!("microsoft.tsv"), include_str!("veronnx.tsv")];
    for line in tables.into_iter().flat_map(str::lines) {
        let [domain, op_type, version, unparsed_columns] = split_columns(line);
        let since_version = version.parse().expect(TABLE_INVARIANT);
        let row = SchemaRow { since_version, unparsed_columns, schema: OnceLock::new() };

        let schemas = domains.entry(domain).or_default();
        schemas.rows_by_operator.entry(op_type).or_default().push(row);
        schemas.latest_opset = schemas.latest_opset.max(since_version);
    }
    domains
});

fn split_columns<const N: usize>(line: &str) -> [&str; N] {
    let mut columns = line.splitn(N, '\t');
    std::array::from_fn(|_| columns.next().expect(TABLE_INVARIANT))
}

fn split_key_value_pairs(column: &str) -> impl Iterator<Item = (&str, &str)> {
    column.split_whitespace().map(|pair| pair.split_once('=').expect(TABLE_INVARIANT))
}

impl Schema {
    /// Returns the latest version of the operator `op_type` that is not newer than `opset`.
    pub fn find(domain: &str, op_type: &str, opset: i64) -> Option<&'static Self> {
        let rows = DOMAINS.get(domain)?.rows_by_operator.get(op_type)?;
        let row = rows.iter().rfind(|row| row.since_version <= opset)?;
        Some(row.schema.get_or_init(|| Self::parse(row)))
    }

    fn parse(row: &SchemaRow) -> Self {
        let [status, inputs, outputs, attributes, type_constraints] = split_columns(row.unparsed_columns);
        Self {
            since_version: row.since_version,
            deprecated: status == "deprecated",
            allows_unknown_attributes: status == "permissive",
            inputs: ParameterList::parse(inputs),
            outputs: ParameterList::parse(outputs),
            attributes: split_key_value_pairs(attributes)
                .map(|(name, code)| AttributeSchema::parse(name, code))
                .collect(),
            type_constraints: split_key_value_pairs(type_constraints)
                .map(|(variable, allowed_types)| TypeConstraint { variable, allowed_types })
                .collect(),
        }
    }
}

impl AttributeSchema {
    fn parse(name: &'static str, code: &str) -> Self {
        let type_code: i32 = code.trim_end_matches('!').parse().expect(TABLE_INVARIANT);
        Self { name, attribute_type: type_code.try_into().expect(TABLE_INVARIANT), is_required: code.ends_with('!') }
    }
}

impl ParameterList {
    fn parse(column: &'static str) -> Self {
        let mut tokens = column.split(' ');
        let min_count = tokens.next().and_then(|token| token.parse().ok()).expect(TABLE_INVARIANT);
        Self { min_count, parameters: tokens.map(Parameter::parse).collect() }
    }

    /// Returns the formal parameter of the input or output at `index`.
    fn get(&self, index: usize) -> Option<Parameter> {
        let variadic_parameter = self.parameters.last().filter(|parameter| parameter.is_variadic());
        self.parameters.get(index).or(variadic_parameter).copied()
    }
}

impl Parameter {
    fn parse(token: &'static str) -> Self {
        let suffixes =
            [('?', Multiplicity::Optional), ('*', Multiplicity::Variadic), ('~', Multiplicity::HeterogeneousVariadic)];
        for (suffix, multiplicity) in suffixes {
            if let Some(type_name) = token.strip_suffix(suffix) {
                return Self { type_name, multiplicity };
            }
        }
        Self { type_name: token, multiplicity: Multiplicity::Single }
    }

    fn is_variadic(&self) -> bool {
        matches!(self.multiplicity, Multiplicity::Variadic | Multiplicity::HeterogeneousVariadic)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schema_rows_parse_and_are_found_at_their_version() {
        let mut row_count = 0;
        for (domain, schemas) in &*DOMAINS {
            for (op_type, rows) in &schemas.rows_by_operator {
                for row in rows {
                    assert_eq!(
                        Schema::find(domain, op_type, row.since_version).unwrap().since_version,
                        row.since_version
                    );
                    row_count += 1;
                }
            }
        }
        assert!(row_count > 600);
    }

    #[test]
    fn schema_lookup_returns_latest_version_within_opset() {
        assert_eq!(Schema::find("", "Softmax", 12).unwrap().since_version, 11);
        assert!(Schema::find("", "Gelu", 19).is_none());
        assert_eq!(get_latest_opset(""), Some(29));
        assert_eq!(get_latest_opset(ML_DOMAIN), Some(5));
    }
}
