//! Reads NumPy's archive of named arrays.

use std::fs::File;
use std::io::BufReader;

use veronnx_onnx_ir::{Error, Result, Value, ValueSpec};
use zip::ZipArchive;
use zip::result::ZipError;

use super::npy::NpyReader;
use crate::spec::Role;
use crate::text::quote_names;

fn describe_error(error: ZipError) -> Error {
    Error::input(format_args!("not a NumPy archive, or a truncated one ({error})"))
}

/// Returns the array of each of `value_specs` that has one.
pub(super) fn read_arrays(
    file: File,
    value_specs: &[ValueSpec],
    role: Role,
    notes: &mut Vec<String>,
) -> Result<Vec<Option<Value>>> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(describe_error)?;
    let names =
        (0..archive.len()).map(|index| Ok(archive.by_index_raw(index)?.name()?.trim_end_matches(".npy").to_owned()));
    let names = names.collect::<Result<Vec<_>, _>>().map_err(describe_error)?;
    let members = assign_members(&names, value_specs, role, notes)?;
    let unused: Vec<_> =
        (0..names.len()).filter(|&index| !members.contains(&Some(index))).map(|index| &names[index]).collect();
    if !unused.is_empty() {
        notes.push(format!("not used: array {}", quote_names(&unused)));
    }

    let mut read_member = |index: usize, value_spec| {
        let member = archive.by_index(index).map_err(describe_error)?;
        let size = Some(member.size());
        let tensor = NpyReader::open(BufReader::new(member), size, value_spec, role, notes)
            .and_then(|mut array| array.read_rows(true));
        Ok(tensor.map_err(|error| error.with_context(format_args!("array '{}'", names[index])))?.map(Value::from))
    };
    members
        .into_iter()
        .zip(value_specs)
        .map(|(index, value_spec)| index.map_or(Ok(None), |index| read_member(index, value_spec)))
        .collect()
}

/// Returns for each of `value_specs` the index of its array among `names`.
fn assign_members(
    names: &[String],
    value_specs: &[ValueSpec],
    role: Role,
    notes: &mut Vec<String>,
) -> Result<Vec<Option<usize>>> {
    let find_member = |name: &str| {
        let find_in_any_case = || names.iter().position(|member| member.to_lowercase() == name.to_lowercase());
        names.iter().position(|member| member == name).or_else(find_in_any_case)
    };
    let by_name: Vec<_> = value_specs.iter().map(|value_spec| find_member(&value_spec.name)).collect();
    let found_count = by_name.iter().flatten().count();
    if found_count == value_specs.len() || (role == Role::Output && found_count > 0) {
        notes.push("the arrays are bound by name".to_owned());
        return Ok(by_name);
    }
    // NumPy numbers the arrays that are saved without a name.
    let only_member = (value_specs.len() == 1).then_some(0);
    let by_position: Vec<_> =
        (0..value_specs.len()).map(|index| find_member(&format!("arr_{index}")).or(only_member)).collect();
    if names.len() != value_specs.len() || by_position.contains(&None) {
        let port_names = ValueSpec::format_names(value_specs);
        return Err(Error::input(format_args!(
            "the arrays are {}, but the {role}s are {port_names}",
            quote_names(names)
        )));
    }
    notes.push("the arrays are bound by position".to_owned());
    Ok(by_position)
}
