//! Formats the values of a kept column as text.

use arrow_array::cast::AsArray;
use arrow_array::{Array, make_array};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::DataType;
use veronnx_onnx_ir::{Error, Result, Text};

use crate::convert::{TableColumn, visit_texts};

/// Returns the text of each value, or `None` for a null.
pub(super) fn format_values(name: &str, column: &TableColumn) -> Result<Vec<Option<Text>>> {
    let describe_error = |cause: &dyn std::fmt::Display| {
        Error::input(format_args!("kept column '{name}' cannot be written as text: {cause}"))
    };
    let mut texts = Vec::with_capacity(column.array.len());
    let visited = visit_texts(column, &mut |text| {
        texts.push(text.map(Text::from));
        Ok(())
    });
    match (visited, &column.opaque_type) {
        (Ok(()), _) => return Ok(texts),
        (Err(_), Some(type_name)) if type_name != "arrow.uuid" => {
            return Err(describe_error(&format_args!("its type is {type_name}")));
        }
        _ => {}
    }
    let mut array = column.array.clone();
    // A timestamp with a zone is stored in UTC, and formatting it in that zone would need the time zone database.
    if let DataType::Timestamp(unit, Some(_)) = array.data_type() {
        let in_utc = array.to_data().into_builder().data_type(DataType::Timestamp(*unit, Some("+00:00".into())));
        array = make_array(in_utc.build().map_err(|error| describe_error(&error))?);
    }
    let formatter = ArrayFormatter::try_new(&array, &FormatOptions::new()).map_err(|error| describe_error(&error))?;
    let format_value =
        |index| array.is_valid(index).then(|| formatter.value(index).try_to_string().map(Text::from)).transpose();
    (0..array.len()).map(format_value).collect::<Result<_, _>>().map_err(|error| describe_error(&error))
}

/// Returns each value as a JSON token.
pub(super) fn format_json_tokens(name: &str, column: &TableColumn) -> Result<Vec<Text>> {
    let flags = column.array.as_boolean_opt();
    let is_numeric = column.array.data_type().is_numeric();
    let format_token = |(index, text): (usize, Option<Text>)| match (text, flags) {
        (None, _) => "null".into(),
        (_, Some(flags)) => flags.value(index).to_string().into(),
        (Some(text), _) if is_numeric && !text.ends_with("inf") && text != "NaN" => text,
        (Some(text), _) => serde_json::Value::from(text.as_str()).to_string().into(),
    };
    Ok(format_values(name, column)?.into_iter().enumerate().map(format_token).collect())
}
