//! Converts two values to pairs of tensors whose elements correspond.

use veronnx_onnx_ir::{ElementType, Fact, Sequence, Tensor, Text, Value};

/// Two tensors with the same number of elements.
pub(super) struct TensorPair {
    /// The indices of the tensors in nested sequences, such as `[2][0]`.
    pub path: String,
    pub expected: Tensor,
    pub actual: Tensor,
    /// The keys of the columns, if a value consists of maps.
    pub keys: Option<Tensor>,
}

/// Descriptions of two values whose types, shapes or keys do not match.
pub(super) struct ShapeMismatch {
    pub expected: String,
    pub actual: String,
}

impl ShapeMismatch {
    fn from_values(expected: &Value, actual: &Value) -> Self {
        Self { expected: describe_type(expected), actual: describe_type(actual) }
    }
}

/// A tensor, or a matrix with one row for each of several maps that have the same keys.
struct KeyedTensor {
    keys: Option<Tensor>,
    values: Tensor,
}

/// If `is_exact` is set, element types and shapes must be equal.
pub(super) fn align_values(expected: &Value, actual: &Value, is_exact: bool) -> Result<Vec<TensorPair>, ShapeMismatch> {
    if let Some(expected_tensor) = to_keyed_tensor(expected)
        && let Some(actual_tensor) = to_keyed_tensor(actual)
    {
        check_keys(&expected_tensor, &actual_tensor)?;
        let has_same_container = expected_tensor.keys.is_some() == actual_tensor.keys.is_some();
        let pair = TensorPair {
            path: String::new(),
            expected: expected_tensor.values,
            actual: actual_tensor.values,
            keys: actual_tensor.keys.or(expected_tensor.keys),
        };
        let is_comparable = if is_exact { has_same_container && pair.has_equal_types() } else { pair.is_compatible() };
        return if is_comparable { Ok(vec![pair]) } else { Err(ShapeMismatch::from_values(expected, actual)) };
    }

    match (expected, actual) {
        (Value::Optional(None), Value::Optional(None)) => Ok(Vec::new()),
        (Value::Optional(Some(expected)), Value::Optional(Some(actual))) => align_values(expected, actual, is_exact),
        (Value::Sequence(expected), Value::Sequence(actual)) if expected.len() == actual.len() => {
            align_sequences(expected, actual, is_exact)
        }
        (Value::Tensor(matrix), Value::Sequence(maps)) if !is_exact && matrix.is_empty() && maps.is_empty() => {
            Ok(Vec::new())
        }
        _ => Err(ShapeMismatch::from_values(expected, actual)),
    }
}

fn align_sequences(expected: &Sequence, actual: &Sequence, is_exact: bool) -> Result<Vec<TensorPair>, ShapeMismatch> {
    let mut pairs = Vec::new();
    for (index, (expected_item, actual_item)) in expected.iter().zip(actual.iter()).enumerate() {
        for pair in align_values(&expected_item, &actual_item, is_exact)? {
            pairs.push(TensorPair { path: format!("[{index}]{}", pair.path), ..pair });
        }
    }
    Ok(pairs)
}

/// Fails if both tensors have keys and the keys differ.
fn check_keys(expected: &KeyedTensor, actual: &KeyedTensor) -> Result<(), ShapeMismatch> {
    let (Some(expected_keys), Some(actual_keys)) = (&expected.keys, &actual.keys) else { return Ok(()) };
    let expected = describe_keys(expected_keys);
    let actual = describe_keys(actual_keys);
    if expected == actual { Ok(()) } else { Err(ShapeMismatch { expected, actual }) }
}

impl TensorPair {
    fn has_equal_types(&self) -> bool {
        self.expected.element_type() == self.actual.element_type() && self.expected.shape() == self.actual.shape()
    }

    /// Any two numeric types are compatible, and so are the shapes `[n]` and `[n, 1]`.
    fn is_compatible(&self) -> bool {
        let is_text = |tensor: &Tensor| tensor.element_type() == ElementType::String;
        let has_compatible_shapes = match (self.expected.shape(), self.actual.shape()) {
            ([expected_count], [actual_count, 1]) | ([expected_count, 1], [actual_count]) => {
                expected_count == actual_count
            }
            (expected_shape, actual_shape) => expected_shape == actual_shape,
        };
        has_compatible_shapes && is_text(&self.expected) == is_text(&self.actual)
    }
}

/// Returns the tensor in `value`, or a matrix with one row per map if `value` is a map or a sequence of maps.
pub(crate) fn to_matrix(value: &Value) -> Option<Tensor> {
    to_keyed_tensor(value).map(|tensor| tensor.values)
}

/// The columns of maps are sorted by key, which is also the order of a classifier's classes.
fn to_keyed_tensor(value: &Value) -> Option<KeyedTensor> {
    match value {
        Value::Tensor(tensor) => Some(KeyedTensor { keys: None, values: tensor.clone() }),
        Value::Map(map) => sort_columns_by_key(map.keys(), &map.values().reshape(&[1, map.keys().len()]).ok()?),
        Value::Sequence(items) => stack_maps(items),
        Value::Optional(_) => None,
    }
}

/// Returns `None` unless `items` is a non-empty sequence of maps with the same keys.
fn stack_maps(items: &Sequence) -> Option<KeyedTensor> {
    if let Some((keys, matrix)) = items.as_table()
        && !items.is_empty()
    {
        return sort_columns_by_key(keys, matrix);
    }

    let mut rows = Vec::new();
    for item in items.iter() {
        if item.map().is_err() {
            return None;
        }
        rows.push(to_keyed_tensor(&item)?);
    }
    let keys = rows.first()?.keys.clone();
    if rows.iter().any(|row| row.keys != keys) {
        return None;
    }
    let row_values: Vec<_> = rows.iter().map(|row| &row.values).collect();
    Some(KeyedTensor { keys, values: Tensor::concat(&row_values, 0).ok()? })
}

fn sort_columns_by_key(keys: &Tensor, matrix: &Tensor) -> Option<KeyedTensor> {
    let mut column_order: Vec<usize> = (0..keys.len()).collect();
    if let Ok(string_keys) = keys.values::<Text>() {
        column_order.sort_by_key(|&column| &string_keys[column]);
    } else {
        let integer_keys = keys.to_numbers::<i64>().ok()?;
        column_order.sort_by_key(|&column| integer_keys[column]);
    }
    Some(KeyedTensor { keys: Some(keys.take(0, &column_order).ok()?), values: matrix.take(1, &column_order).ok()? })
}

fn describe_keys(keys: &Tensor) -> String {
    let quote = if keys.element_type() == ElementType::String { "'" } else { "" };
    let keys: Vec<_> = (0..keys.len()).map(|index| format!("{quote}{}{quote}", keys.format_element(index))).collect();
    format!("maps with the keys {}", keys.join(", "))
}

fn describe_type(value: &Value) -> String {
    match value {
        Value::Sequence(items) => {
            let mut description = format!("{} of length {}", Fact::from_value(value), items.len());
            if let Some(first_item) = items.get(0)
                && let Ok(map) = first_item.map()
            {
                description += &format!(" with {} keys", map.keys().len());
            }
            description
        }
        Value::Optional(None) => "no value".to_owned(),
        _ => Fact::from_value(value).to_string(),
    }
}
